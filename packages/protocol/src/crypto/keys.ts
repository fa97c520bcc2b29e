/** The text format of keys, and what is derived from them. `native.ts` and `portable.ts` do the cryptography. */
import { concatBytes, encodeUtf8, fromBase64, toBase64 } from '../bytes.ts'
import { TabcastError } from '../errors.ts'
import type { RoomId } from '../ids.ts'
import type { Bytes } from '../units.ts'
import type { Aead } from './aead.ts'
import { type AsyncSigner, PUBLIC_KEY_BYTES, type Signer } from './signing.ts'

export const SECRET_BYTES = 32
// Without a checksum, a mistyped key would be the valid key of an empty room.
const CHECKSUM_BYTES = 4
const NAME_HASH_BYTES = 16

const KEY_FORMATS = {
  driver: { prefix: 'tcd1_', materialBytes: SECRET_BYTES },
  executor: { prefix: 'tce1_', materialBytes: PUBLIC_KEY_BYTES + SECRET_BYTES },
} as const

/** The keys and operations derived from a driver key or an executor key. */
export interface Keyring extends Aead {
  readonly room: RoomId
  readonly driverPublicKey: Bytes
  /** Signs records and removals. `undefined` for an executor key. */
  readonly driver: Signer | undefined
  /** Signs the proof of room membership that the tracker requires. */
  readonly member: AsyncSigner
  /** Returns the keyed hash that identifies `name` to the tracker. */
  hashName(name: string): string | Promise<string>
}

/** An X25519 key pair. */
export interface ExchangeKeyPair {
  readonly publicKey: Bytes
  /** Returns the cipher that only this key pair and the peer's can derive. Rejects if `peerKey` is invalid. */
  deriveCipher(peerKey: Bytes): Promise<Aead>
}

export interface KeyMaterial {
  readonly role: keyof typeof KEY_FORMATS
  /** A driver's seed, or for an executor the driver's public key followed by the room secret. */
  readonly material: Bytes
}

export type RoomSecrets = Pick<Keyring, 'driver' | 'driverPublicKey'> & { readonly secret: Bytes }

export type SubkeyLabel = 'room secret' | 'membership' | 'naming' | 'sealing' | 'link'

/** `digest` is the SHA-256 of `material`. */
export function encodeKey({ role, material }: KeyMaterial, digest: Uint8Array): string {
  return KEY_FORMATS[role].prefix + toBase64(concatBytes([material, digest.subarray(0, CHECKSUM_BYTES)]))
}

/** The caller must pass the result to `assertKeyChecksum`. */
export function parseKey(key: string): KeyMaterial {
  const text = typeof key === 'string' ? key.trim() : ''
  for (const role of ['driver', 'executor'] as const) {
    const { prefix, materialBytes } = KEY_FORMATS[role]
    if (!text.startsWith(prefix)) continue
    const material = new Uint8Array(materialBytes)
    material.set(fromBase64(text.slice(prefix.length)).subarray(0, materialBytes))
    return { role, material }
  }
  const [newerPrefix] = text.match(/^tc[de]\d{1,3}_/) ?? []
  throw new TabcastError(
    'bad-key',
    newerPrefix
      ? `Unsupported key format "${newerPrefix}": the key was created by a newer Tabcast. Upgrade to use it.`
      : `Invalid key: expected a string that starts with "${KEY_FORMATS.driver.prefix}" or "${KEY_FORMATS.executor.prefix}", as createRoom() returns.`,
  )
}

/** `digest` is the SHA-256 of `parsedKey.material`. */
export function assertKeyChecksum(key: string, parsedKey: KeyMaterial, digest: Uint8Array): void {
  const [received, expected] = [key.trim(), encodeKey(parsedKey, digest)]
  if (received === expected) return
  throw new TabcastError(
    'bad-key',
    `Invalid key: its checksum does not match, so it is truncated or mistyped (expected ${expected.length} characters, received ${received.length}). Copy it again.`,
  )
}

export function splitExecutorMaterial(material: Bytes): RoomSecrets {
  return {
    driver: undefined,
    driverPublicKey: material.slice(0, PUBLIC_KEY_BYTES),
    secret: material.slice(PUBLIC_KEY_BYTES),
  }
}

export function encodeHkdfInfo(label: SubkeyLabel): Bytes {
  return encodeUtf8(`tabcast ${label}`)
}

/** `mac` is the HMAC-SHA-256 of a name. */
export function formatNameHash(mac: Uint8Array): string {
  return toBase64(mac.subarray(0, NAME_HASH_BYTES))
}
