import { type Broadcast, TabcastError } from 'tabcast/node'
import { type Bytes, MiB } from '#protocol'

/** Across a larger gap, opening a new stream is cheaper than reading and discarding. */
const MAX_SKIP_BYTES = 4 * MiB

/** Reads mostly ascending ranges of a payload from one stream, because a stream per small file is far slower. */
export class PayloadRangeReader {
  readonly #broadcast: Broadcast
  #reader: ReadableStreamDefaultReader<Bytes> | undefined
  #chunk = new Uint8Array()
  #chunkOffset = 0

  constructor(broadcast: Broadcast) {
    this.#broadcast = broadcast
  }

  async *readRange(start: number, length: number): AsyncGenerator<Bytes> {
    const end = start + length
    for (let offset = start; offset < end;) {
      while (offset < this.#chunkOffset || offset >= this.#chunkOffset + this.#chunk.length) {
        await this.#readNextChunk(offset)
      }
      const bytes = this.#chunk.subarray(offset - this.#chunkOffset, end - this.#chunkOffset)
      offset += bytes.length
      yield bytes
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    // `cancel` rejects if the stream has errored, which `readRange` has already thrown.
    await this.#reader?.cancel().catch(() => {})
  }

  async #readNextChunk(requiredOffset: number): Promise<void> {
    this.#chunkOffset += this.#chunk.length
    const gapBytes = requiredOffset - this.#chunkOffset
    if (!this.#reader || gapBytes < 0 || gapBytes > MAX_SKIP_BYTES) {
      await this[Symbol.asyncDispose]()
      this.#reader = this.#broadcast.stream({ joined: true, start: requiredOffset }).getReader()
      this.#chunkOffset = requiredOffset
    }
    const { value } = await this.#reader.read()
    if (!value) {
      throw new TabcastError(
        'corrupt',
        `The payload of broadcast ${this.#broadcast.id} ends before offset ${requiredOffset}, which its manifest lists.`,
      )
    }
    this.#chunk = value
  }
}
