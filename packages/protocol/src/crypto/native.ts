/**
 * Cryptography through WebCrypto, which needs no download and saves about 45 ms before the first link of a new tab.
 * Each function has the same result as its counterpart in `portable.ts`, and loads that where WebCrypto cannot do it.
 */
import { concatBytes, encodeUtf8, fromBase64 } from '../bytes.ts'
import { TabcastError } from '../errors.ts'
import { formatRoomId, formatStoreId, type StoreId } from '../ids.ts'
import type { Bytes } from '../units.ts'
import { createAead } from './aead.ts'
import {
  assertKeyChecksum,
  type ExchangeKeyPair,
  encodeHkdfInfo,
  formatNameHash,
  type Keyring,
  parseKey,
  type RoomSecrets,
  SECRET_BYTES,
  type SubkeyLabel,
  splitExecutorMaterial,
} from './keys.ts'
import {
  type AsyncSigner,
  PUBLIC_KEY_BYTES,
  prefixDomain,
  SIGNATURE_BYTES,
  type SignatureDomain,
} from './signing.ts'

/** The bytes before the seed in PKCS #8, the only format in which WebCrypto imports a seed without its public key. */
const PKCS8_HEADER_HEX = '302e020100300506032b657004220420'

export async function loadKeyring(key: string): Promise<Keyring> {
  const { subtle } = crypto
  if (!subtle) return (await importPortable()).deriveKeyring(key)
  const { secret, ...driverKeys } = await loadRoomSecrets(key)
  const [member, namingKey, aead] = await Promise.all([
    deriveSubkey(secret, 'membership').then(createWebCryptoSigner),
    deriveSubkey(secret, 'naming').then((bytes) =>
      subtle.importKey('raw', bytes, { name: 'HMAC', hash: 'SHA-256' }, false, ['sign']),
    ),
    deriveSubkey(secret, 'sealing').then(createAead),
  ])
  return {
    ...driverKeys,
    ...aead,
    room: formatRoomId(await digestSha256(concatBytes([driverKeys.driverPublicKey, member.publicKey]))),
    member,
    hashName: async (name) =>
      formatNameHash(new Uint8Array(await subtle.sign('HMAC', namingKey, encodeUtf8(name)))),
  }
}

export async function computeStoreId(storePublicKey: Bytes): Promise<StoreId> {
  if (!crypto.subtle) return (await importPortable()).deriveStoreId(storePublicKey)
  return formatStoreId(await digestSha256(storePublicKey))
}

export async function createWebCryptoSigner(seed: Uint8Array): Promise<AsyncSigner> {
  try {
    const { subtle } = crypto
    const pkcs8 = concatBytes([Uint8Array.fromHex(PKCS8_HEADER_HEX), seed])
    const key = await subtle.importKey('pkcs8', pkcs8, 'Ed25519', true, ['sign'])
    const { x = '' } = await subtle.exportKey('jwk', key)
    return {
      publicKey: fromBase64(x),
      sign: async (domain, message) =>
        new Uint8Array(await subtle.sign('Ed25519', key, prefixDomain(domain, message))),
    }
  } catch {
    return (await importPortable()).createSigner(seed)
  }
}

export async function verifySignature(
  publicKey: Bytes,
  domain: SignatureDomain,
  message: Uint8Array,
  signature: Bytes,
): Promise<boolean> {
  if (publicKey.length !== PUBLIC_KEY_BYTES || signature.length !== SIGNATURE_BYTES) return false
  const signed = prefixDomain(domain, message)
  try {
    const key = await crypto.subtle.importKey('raw', publicKey, 'Ed25519', false, ['verify'])
    return await crypto.subtle.verify('Ed25519', key, signature, signed)
  } catch {
    return (await importPortable()).verifyEd25519(publicKey, signed, signature)
  }
}

export async function generateExchangeKeyPair(): Promise<ExchangeKeyPair> {
  try {
    const { subtle } = crypto
    const { publicKey, privateKey } = (await subtle.generateKey('X25519', false, [
      'deriveBits',
    ])) as CryptoKeyPair
    return {
      publicKey: new Uint8Array(await subtle.exportKey('raw', publicKey)),
      async deriveCipher(peerKey) {
        const algorithm = {
          name: 'X25519',
          public: await subtle.importKey('raw', peerKey, 'X25519', true, []),
        }
        const sharedSecret = new Uint8Array(await subtle.deriveBits(algorithm, privateKey, 8 * SECRET_BYTES))
        return createAead(await deriveSubkey(sharedSecret, 'link'))
      },
    }
  } catch {
    return (await importPortable()).generateExchangeKeyPair()
  }
}

/** Requires `crypto.subtle`. */
export async function digestSha256(bytes: Bytes): Promise<Bytes> {
  return new Uint8Array(await crypto.subtle.digest('SHA-256', bytes))
}

async function deriveSubkey(secret: Bytes, label: SubkeyLabel): Promise<Bytes> {
  const key = await crypto.subtle.importKey('raw', secret, 'HKDF', false, ['deriveBits'])
  const algorithm = { name: 'HKDF', hash: 'SHA-256', salt: new Uint8Array(), info: encodeHkdfInfo(label) }
  return new Uint8Array(await crypto.subtle.deriveBits(algorithm, key, 8 * SECRET_BYTES))
}

async function loadRoomSecrets(key: string): Promise<RoomSecrets> {
  const parsedKey = parseKey(key)
  // A driver signs synchronously, which WebCrypto cannot.
  if (parsedKey.role === 'driver') return (await importPortable()).deriveRoomSecrets(key)
  assertKeyChecksum(key, parsedKey, await digestSha256(parsedKey.material))
  return splitExecutorMaterial(parsedKey.material)
}

function importPortable(): Promise<typeof import('./portable.ts')> {
  return import('./portable.ts').catch((cause) => Promise.reject(TabcastError.from(cause)))
}
