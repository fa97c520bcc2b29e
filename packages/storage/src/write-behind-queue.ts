import { MiB, type PieceHash } from '#protocol'
import type { BroadcastState } from './broadcast-state.ts'

/** A transaction costs as much as many pieces, so a small queue waits this long for more. */
const LINGER_MS = 1000
/** A queue of this size is written without waiting. */
const MIN_BATCH_BYTES = 2 * MiB
/** Keeps the main-thread task that copies a batch to the backend short. */
const MAX_BATCH_BYTES = 8 * MiB
/** One batch is written while the next accumulates. */
const MAX_BACKLOG_BYTES = 2 * MAX_BATCH_BYTES

export type PendingWrites = Map<BroadcastState, PieceHash[]>

interface WriteBehindTarget {
  write(batch: PendingWrites): Promise<void>
  /** Called after `batch` has left the queue, whether or not its pieces were stored. */
  onWritten(batch: PendingWrites): void
}

/** Decides when queued pieces are written to disk, and in which batches. */
export class WriteBehindQueue {
  readonly #dirtyStates = new Set<BroadcastState>()
  readonly #maxBacklogBytes: number
  readonly #target: WriteBehindTarget
  #queuedBytes = 0
  #lingerTimer: ReturnType<typeof setTimeout> | undefined
  #activeWrite: { batch: PendingWrites; done: Promise<void> } | undefined

  constructor(memoryBytes: number, target: WriteBehindTarget) {
    this.#maxBacklogBytes = Math.min(MAX_BACKLOG_BYTES, memoryBytes / 2)
    this.#target = target
  }

  get isIdle(): boolean {
    return this.#dirtyStates.size === 0 && !this.#activeWrite
  }

  get isBacklogged(): boolean {
    return this.#queuedBytes > this.#maxBacklogBytes
  }

  enqueue(state: BroadcastState, hash: PieceHash, bytes: number): void {
    this.#queuedBytes += bytes - (state.unwrittenPieces.get(hash) ?? 0)
    state.unwrittenPieces.set(hash, bytes)
    this.#dirtyStates.add(state)
    this.#scheduleWrite()
  }

  /** Queues an update of the broadcast's `usedAt`, which also renews the lease of an uncommitted publish. */
  touch(state: BroadcastState): void {
    state.isTouched = true
    this.#dirtyStates.add(state)
    this.#scheduleWrite()
  }

  cancel(state: BroadcastState): void {
    for (const bytes of state.unwrittenPieces.values()) this.#queuedBytes -= bytes
    state.unwrittenPieces.clear()
    this.#dirtyStates.delete(state)
    this.#activeWrite?.batch.get(state)?.splice(0)
  }

  /** Resolves when the active batch, or else a new one, has been written or has failed. */
  writeBatch(): Promise<void> {
    this.#activeWrite ??= this.#startWrite()
    return this.#activeWrite.done
  }

  /** Waits for the pieces of `state` that are queued now, but not for later ones. */
  async flush(state: BroadcastState): Promise<void> {
    const lastHash = [...state.unwrittenPieces.keys()].at(-1)
    while (lastHash !== undefined && state.unwrittenPieces.has(lastHash)) await this.writeBatch()
  }

  #scheduleWrite(): void {
    if (this.#activeWrite || this.#dirtyStates.size === 0) return
    if (this.#queuedBytes >= Math.min(MIN_BATCH_BYTES, this.#maxBacklogBytes / 2)) void this.writeBatch()
    else this.#lingerTimer ??= setTimeout(() => this.writeBatch(), LINGER_MS)
  }

  #startWrite(): { batch: PendingWrites; done: Promise<void> } {
    clearTimeout(this.#lingerTimer)
    this.#lingerTimer = undefined
    const batch: PendingWrites = new Map()
    // Deferred by a microtask, so that the pieces of one put() share a batch.
    const done = Promise.resolve()
      .then(() => this.#target.write(this.#fillBatch(batch)))
      .finally(() => this.#finishBatch(batch))
    return { batch, done }
  }

  #fillBatch(batch: PendingWrites): PendingWrites {
    let batchBytes = 0
    for (const state of this.#dirtyStates) {
      if (batchBytes >= MAX_BATCH_BYTES) break
      const hashes: PieceHash[] = []
      for (const [hash, bytes] of state.unwrittenPieces) {
        if (batchBytes >= MAX_BATCH_BYTES) break
        hashes.push(hash)
        batchBytes += bytes
      }
      batch.set(state, hashes)
      this.#dirtyStates.delete(state)
    }
    return batch
  }

  #finishBatch(batch: PendingWrites): void {
    for (const [state, hashes] of batch) {
      for (const hash of hashes) {
        this.#queuedBytes -= state.unwrittenPieces.get(hash) ?? 0
        state.unwrittenPieces.delete(hash)
      }
      if (state.unwrittenPieces.size > 0) this.#dirtyStates.add(state)
    }
    this.#activeWrite = undefined
    this.#target.onWritten(batch)
    this.#scheduleWrite()
  }
}
