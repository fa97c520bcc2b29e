import { xchacha20poly1305 } from '@noble/ciphers/chacha.js'
import { managedNonce } from '@noble/ciphers/utils.js'
import { encodeUtf8 } from '../bytes.ts'
import type { Bytes } from '../units.ts'

/** The bytes that encryption adds: a nonce and an authentication tag. */
export const AEAD_OVERHEAD_BYTES = 24 + 16

/**
 * Authenticated encryption with the room key, which the tracker does not have. `associatedData` identifies the
 * type and owner of the plaintext, so that the tracker cannot substitute one ciphertext for another.
 */
export interface Aead {
  encrypt(associatedData: string, plaintext: Uint8Array): Bytes
  /** Returns `undefined` unless `ciphertext` was encrypted with the same key and `associatedData`. */
  decrypt(associatedData: string, ciphertext: Uint8Array): Bytes | undefined
}

export function createAead(key: Uint8Array): Aead {
  const createCipher = (associatedData: string) =>
    managedNonce(xchacha20poly1305)(key, encodeUtf8(associatedData))
  return {
    encrypt: (associatedData, plaintext) => createCipher(associatedData).encrypt(plaintext),
    decrypt(associatedData, ciphertext) {
      try {
        return createCipher(associatedData).decrypt(ciphertext)
      } catch {
        return undefined
      }
    },
  }
}
