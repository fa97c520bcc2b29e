import { createLazyStream } from '#client/lazy-stream'
import { waitForNextTask } from '#client/time-slicing'
import { type Bytes, formatBytes, TabcastError } from '#protocol'

/** Returns a new buffer of `size` bytes with the content of `chunks`. */
export async function fillBuffer<Buffer extends ArrayBufferLike>(
  BufferClass: new (size: number) => Buffer,
  size: number,
  chunks: AsyncIterable<Bytes>,
): Promise<Buffer> {
  let bytes: Uint8Array<Buffer>
  try {
    bytes = new Uint8Array(new BufferClass(size))
  } catch (cause) {
    throw new TabcastError(
      'limit',
      `Cannot allocate ${formatBytes(size)} in one ${BufferClass.name}. Use stream().`,
      { cause },
    )
  }
  let offset = 0
  for await (const chunk of chunks) {
    bytes.set(chunk, offset)
    offset += chunk.length
    // A store in memory yields every chunk within one task, which would block the page for a large payload.
    await waitForNextTask()
  }
  return bytes.buffer
}

/** The browser keeps a Blob that is filled from a stream off the heap. */
export async function spoolBlob(size: number, chunks: AsyncIterable<Bytes>): Promise<Blob> {
  // `Response.blob()` would replace this error with a TypeError.
  let readError: unknown
  async function* readSource(): AsyncGenerator<Bytes> {
    try {
      for await (const chunk of chunks) {
        yield chunk
        await waitForNextTask()
      }
    } catch (error) {
      readError = error
      throw error
    }
  }
  return new Response(createLazyStream(readSource)).blob().catch((cause) => {
    throw (
      readError ??
      new TabcastError('quota', `A Blob of ${formatBytes(size)} cannot be stored. Use stream().`, { cause })
    )
  })
}

/** Safari cannot iterate a `ReadableStream`. */
export async function* readChunks(stream: ReadableStream<Bytes>): AsyncGenerator<Bytes, void> {
  const reader = stream.getReader()
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) yield chunk.value
}
