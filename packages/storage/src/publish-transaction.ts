import { type Bytes, formatBytes, type Piece, type PieceHash, TabcastError } from '#protocol'
import type { BroadcastState } from './broadcast-state.ts'
import { LEASE_MS } from './disk-store.ts'
import { StoredBroadcast } from './stored-broadcast.ts'
import type { TieredStore } from './tiered-store.ts'
import type { RecordSummary } from './types.ts'

export type PieceSink = Pick<PublishTransaction, 'put'>

/** A publish in progress. It is not listed until `commit`. After a crash, its pieces are deleted when its lease expires. */
export class PublishTransaction {
  readonly #store: TieredStore
  readonly #state: BroadcastState

  constructor(store: TieredStore, state: BroadcastState) {
    this.#store = store
    this.#state = state
    store.disk.clearReadCache()
  }

  /**
   * Returns a sink for a dry run, if a publish of up to `maxBytes` might evict other broadcasts and then still not
   * fit. The sink stores nothing, and rejects with `'quota'` once the distinct pieces put into it cannot fit.
   */
  async createDryRun(maxBytes: number): Promise<PieceSink | undefined> {
    const { disk, memory } = this.#store
    const { requiresDisk } = this.#state
    const capacity = requiresDisk ? await disk.measureCapacity() : memory.measureCapacity()
    if (!capacity || maxBytes <= capacity.availableBytes) return undefined
    const countedHashes = new Set<PieceHash>()
    let requiredBytes = 0
    const put = async (pieces: readonly Piece[]): Promise<void> => {
      for (const piece of pieces) {
        if (!countedHashes.has(piece.hash)) requiredBytes += capacity.getRequiredBytes(piece)
        countedHashes.add(piece.hash)
      }
      if (requiredBytes <= capacity.availableBytes) return
      if (!requiresDisk) throw this.#store.createQuotaError(this.#state.level)
      throw this.#createDiskError(
        `It needs more than the ${formatBytes(capacity.availableBytes)} that pinned broadcasts leave of the disk and of diskBytes.`,
      )
    }
    return { put }
  }

  /** Pending while the write queue is backlogged. Rejects with `'quota'` if the storage level cannot be met. */
  async put(pieces: readonly Piece[]): Promise<void> {
    this.#assertActive()
    const { requiresDisk, referencedHashes } = this.#state
    // A piece that is already stored is not written again, so the stored bytes must be intact.
    const newHashes = pieces.map(({ hash }) => hash).filter((hash) => !referencedHashes.has(hash))
    if (requiresDisk) await this.#store.disk.verifyPieces(newHashes)
    this.#assertActive()
    await this.#store.put(this.#state, pieces).finally(() => this.#assertActive())
  }

  /** Durably stores `record` with the `'publisher'` pin, and returns the open broadcast. */
  async commit(record: RecordSummary): Promise<StoredBroadcast> {
    const store = this.#store
    const state = this.#state
    await store.writeQueue.flush(state)
    this.#assertActive()
    if (state.requiresDisk) await this.#commitToDisk(record.signed)
    else if (this.#hasAllPiecesIn('memory')) state.memoryPins.add('publisher')
    else throw store.createQuotaError(state.level)
    this.#assertActive()
    state.record = record.signed
    return new StoredBroadcast(store, state, record.pieceCount)
  }

  /** Deletes the pieces. Does nothing after `commit`. */
  async abort(): Promise<void> {
    const store = this.#store
    const state = this.#state
    if (!state.isUncommitted) return
    store.clearState(state)
    store.states.delete(state.id)
    if (store.usesDisk(state)) await store.disk.deleteBroadcasts(() => [state.id])
  }

  async #commitToDisk(record: Bytes): Promise<void> {
    const state = this.#state
    let isComplete = false
    const isCommitted = await this.#store.disk.updateBroadcastEntry(state.id, (storedEntry) => {
      isComplete = this.#hasAllPiecesIn('disk')
      return isComplete ? { ...state.mergeEntry(storedEntry), record, pins: ['publisher'] } : undefined
    })
    if (!isCommitted) throw this.#createDiskError()
    if (isComplete) return
    throw new TabcastError(
      'unavailable',
      `The publish lease of broadcast ${state.id} expired after ${LEASE_MS} ms, and another tab deleted its ` +
        'uncommitted pieces. Call broadcast() again.',
    )
  }

  #hasAllPiecesIn(tier: 'memory' | 'disk'): boolean {
    return [...this.#state.referencedHashes].every(
      (hash) => this.#store.getStorageTier(this.#state, hash) === tier,
    )
  }

  #assertActive(): void {
    const state = this.#state
    if (state.isUncommitted && this.#store.states.get(state.id) !== state) {
      throw new TabcastError(
        'closed',
        `The publish of broadcast ${state.id} was aborted, or its store was closed.`,
      )
    }
    if (state.requiresDisk && (state.hasFailedWrite || !this.#store.disk.isOpen))
      throw this.#createDiskError()
  }

  #createDiskError(reason = this.#store.disk.errorMessage ?? 'This store has no disk.'): TabcastError {
    return new TabcastError(
      'quota',
      `The publisher's copy cannot be stored at storageLevel '${this.#state.level}'. ` +
        `${reason} ` +
        "Free disk space, raise diskBytes, or publish with storageLevel: 'memory-only'.",
    )
  }
}
