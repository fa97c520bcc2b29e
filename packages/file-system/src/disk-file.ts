import { type BigIntStats, closeSync, fstatSync, openSync, readSync } from 'node:fs'
import { basename } from 'node:path'
import { lookup } from 'mrmime'
import { type Bytes, MiB, TabcastError } from '#protocol'
import { hasErrno } from './errno.ts'

const CHUNK_BYTES = 1 * MiB
const OWNER_EXECUTE_BIT = 0o100n

/** Changes whenever the file may have been written or replaced. */
export function getFileFingerprint({ ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return `${ino} ${size} ${mtimeNs} ${ctimeNs}`
}

export class FileChangedError extends TabcastError {
  constructor(path: string) {
    super('unreadable', `${JSON.stringify(path)} was modified or deleted while it was being read.`)
  }
}

/** A `File` that reads the range from `start` to `end` of `path` on demand, as long as the file still matches `stats`. */
export class DiskFile extends File {
  readonly #path: string
  readonly #stats: BigIntStats
  readonly #start: number
  readonly #end: number

  constructor(path: string, stats: BigIntStats, start = 0, end = Number(stats.size), type = lookup(path)) {
    super([], basename(path), { type, lastModified: Number(stats.mtimeMs) })
    this.#path = path
    this.#stats = stats
    this.#start = start
    this.#end = end
  }

  override get size(): number {
    return this.#end - this.#start
  }

  get executable(): boolean {
    return (this.#stats.mode & OWNER_EXECUTE_BIT) !== 0n
  }

  override slice(start = 0, end = this.size, type = ''): DiskFile {
    const toFileOffset = (offset: number) =>
      offset < 0 ? Math.max(this.#end + offset, this.#start) : Math.min(this.#start + offset, this.#end)
    const sliceStart = toFileOffset(start)
    return new DiskFile(this.#path, this.#stats, sliceStart, Math.max(sliceStart, toFileOffset(end)), type)
  }

  override async arrayBuffer(): Promise<ArrayBuffer> {
    return (await this.bytes()).buffer
  }

  override async text(): Promise<string> {
    return new TextDecoder().decode(await this.bytes())
  }

  override stream(): ReadableStream<Bytes> {
    let offset = 0
    return new ReadableStream({
      pull: async (controller) => {
        if (offset >= this.size) return controller.close()
        controller.enqueue(await this.slice(offset, offset + CHUNK_BYTES).bytes())
        offset += CHUNK_BYTES
      },
    })
  }

  /** Reads synchronously: for a small file, four round trips through the thread pool take ten times as long. */
  override async bytes(): Promise<Bytes> {
    const bytes = new Uint8Array(this.size)
    let descriptor: number | undefined
    try {
      descriptor = openSync(this.#path, 'r')
      let offset = 0
      for (let readCount = -1; readCount !== 0 && offset < bytes.length; offset += readCount) {
        const length = Math.min(bytes.length - offset, CHUNK_BYTES)
        readCount = readSync(descriptor, bytes, offset, length, this.#start + offset)
      }
      const fingerprint = getFileFingerprint(fstatSync(descriptor, { bigint: true }))
      if (offset === bytes.length && fingerprint === getFileFingerprint(this.#stats)) return bytes
    } catch (error) {
      if (!hasErrno(error, 'ENOENT', 'ENOTDIR', 'EISDIR')) throw error
    } finally {
      if (descriptor !== undefined) closeSync(descriptor)
    }
    throw new FileChangedError(this.#path)
  }
}
