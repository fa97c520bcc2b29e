/**
 * Synchronous cryptography in JavaScript. A page loads this module only for a driver key, on plain HTTP, which has
 * no WebCrypto, or if it calls `createRoom` or `executorKeyOf`.
 */
import { ed25519, x25519 } from '@noble/curves/ed25519.js'
import { hkdf } from '@noble/hashes/hkdf.js'
import { hmac } from '@noble/hashes/hmac.js'
import { sha256 } from '@noble/hashes/sha2.js'
import { concatBytes, createRandomBytes, encodeUtf8 } from '../bytes.ts'
import { formatRoomId, formatStoreId, type RoomId, type StoreId } from '../ids.ts'
import type { Bytes } from '../units.ts'
import { createAead } from './aead.ts'
import {
  assertKeyChecksum,
  type ExchangeKeyPair,
  encodeHkdfInfo,
  encodeKey,
  formatNameHash,
  type Keyring,
  parseKey,
  type RoomSecrets,
  SECRET_BYTES,
  type SubkeyLabel,
  splitExecutorMaterial,
} from './keys.ts'
import { prefixDomain, type Signer } from './signing.ts'

// A tab signs a few dozen times, too few to amortize the 20 ms that the default precomputation takes.
ed25519.Point.BASE.precompute(4)

/**
 * Generates the two keys of a new room, without network access. The driver key publishes; the executor key reads.
 *
 * @example
 * const { driverKey, executorKey } = createRoom()
 */
export function createRoom(): { driverKey: string; executorKey: string } {
  const material = createRandomBytes(SECRET_BYTES)
  const driverKey = encodeKey({ role: 'driver', material }, sha256(material))
  return { driverKey, executorKey: executorKeyOf(driverKey) }
}

/**
 * Derives the key for readers from a driver key. Returns an executor key unchanged.
 *
 * @example
 * const link = `${location.origin}/#${executorKeyOf(driverKey)}`
 */
export function executorKeyOf(driverKey: string): string {
  const { driverPublicKey, secret } = deriveRoomSecrets(driverKey)
  const material = concatBytes([driverPublicKey, secret])
  return encodeKey({ role: 'executor', material }, sha256(material))
}

export function deriveRoomSecrets(key: string): RoomSecrets {
  const parsedKey = parseKey(key)
  const { role, material } = parsedKey
  assertKeyChecksum(key, parsedKey, sha256(material))
  if (role === 'executor') return splitExecutorMaterial(material)
  const driver = createSigner(material)
  return { driver, driverPublicKey: driver.publicKey, secret: deriveSubkey(material, 'room secret') }
}

export interface SyncKeyring extends Keyring {
  hashName(name: string): string
}

export function deriveKeyring(key: string): SyncKeyring {
  const { secret, ...driverKeys } = deriveRoomSecrets(key)
  const member = createSigner(deriveSubkey(secret, 'membership'))
  const namingKey = deriveSubkey(secret, 'naming')
  return {
    ...driverKeys,
    ...createAead(deriveSubkey(secret, 'sealing')),
    room: deriveRoomId(driverKeys.driverPublicKey, member.publicKey),
    member,
    hashName: (name) => formatNameHash(hmac(sha256, namingKey, encodeUtf8(name))),
  }
}

export function deriveRoomId(driverPublicKey: Uint8Array, memberPublicKey: Uint8Array): RoomId {
  return formatRoomId(sha256(concatBytes([driverPublicKey, memberPublicKey])))
}

export function deriveStoreId(storePublicKey: Uint8Array): StoreId {
  return formatStoreId(sha256(storePublicKey))
}

export function createSigner(seed: Uint8Array): Signer {
  return {
    publicKey: ed25519.getPublicKey(seed),
    sign: (domain, message) => ed25519.sign(prefixDomain(domain, message), seed),
  }
}

export function verifyEd25519(publicKey: Bytes, message: Bytes, signature: Bytes): boolean {
  return ed25519.verify(signature, message, publicKey, { zip215: false })
}

export function generateExchangeKeyPair(): ExchangeKeyPair {
  const { publicKey, secretKey } = x25519.keygen()
  return {
    publicKey,
    deriveCipher: async (peerKey) =>
      createAead(deriveSubkey(x25519.getSharedSecret(secretKey, peerKey), 'link')),
  }
}

function deriveSubkey(secret: Uint8Array, label: SubkeyLabel): Bytes {
  return hkdf(sha256, secret, undefined, encodeHkdfInfo(label), SECRET_BYTES)
}
