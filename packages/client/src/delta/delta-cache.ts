import { type BroadcastId, type Bytes, MiB, type PieceIndex } from '#protocol'

/** A delta as it crosses a link, with the base pieces that its receiver must have. */
export interface Delta {
  readonly baseId: BroadcastId
  readonly basePieces: readonly PieceIndex[]
  readonly bytes: Bytes
  readonly deflated: boolean
}

const MAX_CACHED_BYTES = 8 * MiB
/** An estimate of the heap that an entry takes beside its bytes. */
const ENTRY_OVERHEAD_BYTES = 400

/** The deltas that a tab has most recently computed or received, to send to further peers. They are never stored. */
export class DeltaCache {
  readonly #deltas = new Map<string, Delta>()
  #cachedBytes = 0

  get(id: BroadcastId, piece: PieceIndex, baseId: BroadcastId): Delta | undefined {
    return this.#deltas.get(`${id} ${piece} ${baseId}`)
  }

  add(id: BroadcastId, piece: PieceIndex, delta: Delta): void {
    const key = `${id} ${piece} ${delta.baseId}`
    if (this.#deltas.has(key)) return
    this.#deltas.set(key, delta)
    this.#cachedBytes += delta.bytes.length + ENTRY_OVERHEAD_BYTES
    for (const [oldestKey, { bytes }] of this.#deltas) {
      if (this.#cachedBytes <= MAX_CACHED_BYTES) break
      this.#deltas.delete(oldestKey)
      this.#cachedBytes -= bytes.length + ENTRY_OVERHEAD_BYTES
    }
  }
}
