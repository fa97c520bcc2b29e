import type { Bytes } from './units.ts'

const textEncoder = /* @__PURE__ */ new TextEncoder()

export function encodeUtf8(text: string): Bytes {
  return textEncoder.encode(text)
}

/** Returns `length` cryptographically random bytes, up to 65,536. */
export function createRandomBytes(length: number): Bytes {
  return crypto.getRandomValues(new Uint8Array(length))
}

/** Copies `parts` into a new buffer. */
export function concatBytes(parts: readonly Uint8Array[]): Bytes {
  const bytes = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0))
  let offset = 0
  for (const part of parts) {
    bytes.set(part, offset)
    offset += part.length
  }
  return bytes
}

/** Encodes `bytes` as base64url without padding. */
export function toBase64(bytes: Uint8Array): string {
  return bytes.toBase64({ alphabet: 'base64url', omitPadding: true })
}

/** Decodes base64url. Malformed `text` gives an empty array, which then fails the caller's own validation. */
export function fromBase64(text: string): Bytes {
  try {
    return Uint8Array.fromBase64(text, { alphabet: 'base64url' })
  } catch {
    return new Uint8Array()
  }
}
