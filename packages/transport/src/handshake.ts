/** Authenticates the two tabs of a link to each other, and derives the key that only they have. */
import {
  type Aead,
  type Bytes,
  computeStoreId,
  concatBytes,
  decodeMessagePack,
  type ExchangeKeyPair,
  encodeMessagePack,
  encodeUtf8,
  generateExchangeKeyPair,
  getStoreId,
  type HandshakeSignal,
  HandshakeSignalSchema,
  type KeyCertificate,
  type TabId,
  verifySignature,
} from '#protocol'
import type { TransportContext } from './link.ts'

type HandshakeContext = Pick<TransportContext, 'self' | 'signer' | 'keyring'>

/** A tab has one for its lifetime, so that a link costs no signature. */
export interface TabIdentity {
  readonly keyPair: ExchangeKeyPair
  readonly certificate: KeyCertificate
}

/** Encrypts for one pair of sessions, so that a ciphertext is invalid in any other link or direction. */
export interface SessionCipher {
  encrypt(messageType: 'signal' | 'relay', plaintext: Bytes): Bytes
  decrypt(messageType: 'signal' | 'relay', ciphertext: Uint8Array): Bytes | undefined
}

const encodeCertifiedKey = (tab: TabId, exchangeKey: Bytes): Bytes =>
  concatBytes([encodeUtf8(`key ${tab}`), exchangeKey])

export async function createTabIdentity({ self, signer }: HandshakeContext): Promise<TabIdentity> {
  const keyPair = await generateExchangeKeyPair()
  const signature = await signer.sign('signal', encodeCertifiedKey(self, keyPair.publicKey))
  return { keyPair, certificate: { exchangeKey: keyPair.publicKey, storeKey: signer.publicKey, signature } }
}

/** Returns the cipher shared with `peer`, or `undefined` unless the store key of `peer` signed `certificate`. */
export async function authenticatePeer(
  { keyPair }: TabIdentity,
  peer: TabId,
  { exchangeKey, storeKey, signature }: KeyCertificate,
): Promise<Aead | undefined> {
  if ((await computeStoreId(storeKey)) !== getStoreId(peer)) return undefined
  const [isAuthentic, cipher] = await Promise.all([
    verifySignature(storeKey, 'signal', encodeCertifiedKey(peer, exchangeKey), signature),
    keyPair.deriveCipher(exchangeKey).catch(() => undefined),
  ])
  return isAuthentic ? cipher : undefined
}

export function encryptHandshake(
  { self, keyring }: HandshakeContext,
  to: TabId,
  signal: HandshakeSignal,
): Bytes {
  return keyring.encrypt(`signal ${self} ${to}`, encodeMessagePack(signal))
}

/** Returns `undefined` unless `ciphertext` is a valid handshake signal from `from` to this tab. */
export function decryptHandshake(
  { self, keyring }: HandshakeContext,
  from: TabId,
  ciphertext: Bytes,
): HandshakeSignal | undefined {
  const plaintext = keyring.decrypt(`signal ${from} ${self}`, ciphertext)
  return plaintext && decodeMessagePack(HandshakeSignalSchema, plaintext)
}

/** `localName` and `remoteName` each identify a tab and its session. */
export function createSessionCipher(pairCipher: Aead, localName: string, remoteName: string): SessionCipher {
  return {
    encrypt: (messageType, plaintext) =>
      pairCipher.encrypt(`${messageType} ${localName} ${remoteName}`, plaintext),
    decrypt: (messageType, ciphertext) =>
      pairCipher.decrypt(`${messageType} ${remoteName} ${localName}`, ciphertext),
  }
}
