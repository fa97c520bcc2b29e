/** Reads a payload in buffers of about `BUFFER_BYTES`, regardless of file boundaries. */
import { type Bytes, MiB, TabcastError } from '#protocol'
import type { BlobPart, Payload } from './payload.ts'

const BUFFER_BYTES = 2 * MiB
/** Concatenating Blobs blocks the thread, and larger groups are no faster. */
const MAX_FILES_PER_BUFFER = 100
const READ_AHEAD_BUFFERS = 3

/** Yields the payload's bytes in order, each time in a new buffer. */
export async function* readPayloadBuffers({ parts }: Payload): AsyncGenerator<Bytes> {
  for (const bytes of parts.filter((part) => part instanceof Uint8Array)) {
    for (let start = 0; start < bytes.length; start += BUFFER_BYTES)
      yield bytes.slice(start, start + BUFFER_BYTES)
  }
  const reads: Promise<Bytes>[] = []
  for (const slices of groupFileSlices(parts.filter((part) => 'blob' in part))) {
    const read = readFileSlices(slices)
    read.catch(() => {}) // The rejection is thrown when this read is yielded.
    reads.push(read)
    if (reads.length > READ_AHEAD_BUFFERS) yield* reads.splice(0, 1)
  }
  yield* reads
}

function* groupFileSlices(parts: readonly BlobPart[]): Generator<BlobPart[]> {
  let slices: BlobPart[] = []
  let freeBytes = BUFFER_BYTES
  for (const { path, blob } of parts) {
    for (let start = 0; start < blob.size;) {
      const length = Math.min(blob.size - start, freeBytes)
      slices.push({ path, blob: length === blob.size ? blob : blob.slice(start, start + length) })
      start += length
      freeBytes -= length
      if (freeBytes === 0 || slices.length === MAX_FILES_PER_BUFFER) {
        yield slices
        slices = []
        freeBytes = BUFFER_BYTES
      }
    }
  }
  if (slices.length > 0) yield slices
}

/** Each Blob read is a round trip to another process, so small files are concatenated and read together. */
async function readFileSlices(slices: BlobPart[]): Promise<Bytes> {
  const blobs = slices.map((part) => part.blob)
  const joined = blobs.every(isNativeBlob) && (await readBlob(new Blob(blobs)).catch(() => undefined))
  if (joined) return joined
  // Read separately, which also identifies the file that fails.
  const bytes = new Uint8Array(blobs.reduce((sum, blob) => sum + blob.size, 0))
  let offset = 0
  for (const { path, blob } of slices) {
    bytes.set(
      await readBlob(blob).catch((cause) => Promise.reject(createUnreadableError(path, cause))),
      offset,
    )
    offset += blob.size
  }
  return bytes
}

/** A subclass may store its bytes elsewhere, where the `Blob` constructor does not read them. */
function isNativeBlob(blob: Blob): boolean {
  return blob.arrayBuffer === Blob.prototype.arrayBuffer
}

async function readBlob(blob: Blob): Promise<Bytes> {
  const bytes = new Uint8Array(await blob.arrayBuffer())
  if (bytes.length !== blob.size) throw new RangeError(`Read ${bytes.length} of ${blob.size} bytes`)
  return bytes
}

function createUnreadableError(path: string, cause: unknown): TabcastError {
  return new TabcastError(
    'unreadable',
    `${path ? JSON.stringify(path) : 'The Blob'} cannot be read. If it was modified or moved after it was selected, select it again.`,
    { cause },
  )
}
