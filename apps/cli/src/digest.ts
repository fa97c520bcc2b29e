import { createHash } from 'node:crypto'
import { MiB } from '#protocol'
import { yieldToEventLoop } from './event-loop.ts'

const CHUNK_BYTES = 1 * MiB

/** Returns the SHA-256 of `chunks` in base64url. */
export async function computeDigest(
  chunks: AsyncIterable<Uint8Array>,
  onChunk?: (chunk: Uint8Array) => void,
): Promise<string> {
  const hash = createHash('sha256')
  for await (const chunk of chunks) {
    hash.update(chunk)
    onChunk?.(chunk)
    await yieldToEventLoop()
  }
  return hash.digest('base64url')
}

/** Like `blob.stream()`, but much cheaper for a small file. */
export async function* readChunks(blob: Blob): AsyncGenerator<Uint8Array> {
  for (let offset = 0; offset < blob.size; offset += CHUNK_BYTES) {
    yield await (blob.size > CHUNK_BYTES ? blob.slice(offset, offset + CHUNK_BYTES) : blob).bytes()
  }
}
