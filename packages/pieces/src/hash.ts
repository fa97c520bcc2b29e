import { type Bytes, digestSha256, type PieceHash } from '#protocol'

type DigestFunction = (bytes: Bytes) => Uint8Array

let fallbackDigest: Promise<DigestFunction> | undefined

/** `crypto.subtle` is the fastest implementation, but a page on plain HTTP does not have it. */
export async function computeSha256(bytes: Bytes): Promise<PieceHash> {
  if (crypto.subtle) return (await digestSha256(bytes)).toHex()
  // A content security policy may forbid WebAssembly, and the page may be offline.
  fallbackDigest ??= loadWasmDigest().catch(async () => (await import('./portable-sha256.ts')).sha256)
  return (await fallbackDigest)(bytes).toHex()
}

async function loadWasmDigest(): Promise<DigestFunction> {
  const { createSHA256 } = await import('./wasm-sha256.ts')
  const hasher = await createSHA256()
  return (bytes) => hasher.init().update(bytes).digest('binary')
}
