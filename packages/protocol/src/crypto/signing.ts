import { concatBytes, encodeUtf8 } from '../bytes.ts'
import type { Bytes } from '../units.ts'

export const PUBLIC_KEY_BYTES = 32
export const SIGNATURE_BYTES = 64

/** Prefixed to each signed message, so that a signature from one domain is invalid in another. */
export type SignatureDomain = 'statement' | 'join' | 'signal'

/** An Ed25519 key pair. */
export interface AsyncSigner {
  readonly publicKey: Bytes
  sign(domain: SignatureDomain, message: Uint8Array): Bytes | Promise<Bytes>
}

/** Signs synchronously, so that no other task can run between choosing a version and signing it. */
export interface Signer extends AsyncSigner {
  sign(domain: SignatureDomain, message: Uint8Array): Bytes
}

/** Returns the bytes that are actually signed. */
export function prefixDomain(domain: SignatureDomain, message: Uint8Array): Bytes {
  return concatBytes([encodeUtf8(`tabcast ${domain}\0`), message])
}
