import QuickLRU from 'quick-lru'
import type { Bytes, Piece } from '#protocol'
import type { Pack, PackLocation } from './disk-index.ts'
import type { StorageBackend } from './storage-backend.ts'

/** Adjacent pieces are usually read next. `QuickLRU` retains between this many packs and twice as many. */
const CACHED_PACK_COUNT = 3

interface ReadBatch {
  readonly packNames: string[]
  readonly contents: Promise<(Bytes | undefined)[]>
}

/** Coalesces the pack reads of one microtask into one backend call, and caches the most recently read packs. */
export class PackReader {
  readonly #backend: StorageBackend
  readonly #pendingReads = new Map<Pack, Promise<Bytes | undefined>>()
  readonly #cache = new QuickLRU<Pack, Bytes>({ maxSize: CACHED_PACK_COUNT })
  #batch: ReadBatch | undefined

  constructor(backend: StorageBackend) {
    this.#backend = backend
  }

  /** Returns the unverified piece in its own buffer, or `undefined` if its pack is missing or truncated. */
  async readPiece({
    hash,
    length,
    deflated,
    pack,
    offset,
    storedBytes,
  }: PackLocation): Promise<Piece | undefined> {
    const content = this.#cache.get(pack) ?? (await (this.#pendingReads.get(pack) ?? this.#readPack(pack)))
    if (!content || content.length < offset + storedBytes) return undefined
    return { hash, length, deflated, bytes: toExactBuffer(content.subarray(offset, offset + storedBytes)) }
  }

  clearCache(): void {
    this.#cache.clear()
  }

  #readPack(pack: Pack): Promise<Bytes | undefined> {
    this.#batch ??= this.#startBatch()
    const batchIndex = this.#batch.packNames.push(pack.name) - 1
    const read = this.#batch.contents
      .then((contents) => {
        const content = contents[batchIndex]
        if (content && pack.locations.length > 1) this.#cache.set(pack, content)
        return content
      })
      .finally(() => this.#pendingReads.delete(pack))
    this.#pendingReads.set(pack, read)
    return read
  }

  #startBatch(): ReadBatch {
    const packNames: string[] = []
    const contents = Promise.resolve().then(() => {
      this.#batch = undefined
      return this.#backend.readPacks(packNames)
    })
    return { packNames, contents }
  }
}

/** Copies `bytes` if it is a view of a larger buffer, which it would otherwise keep alive. */
export function toExactBuffer(bytes: Bytes): Bytes {
  return bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes)
}
