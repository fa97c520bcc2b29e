import { Bitfield, type BroadcastId, type PieceIndex, toBase64 } from '#protocol'
import type { ReplicaStorage } from '../replica/replica-storage.ts'
import type { StatementSync } from './statement-sync.ts'
import type { TrackerClient } from './tracker-client.ts'

/** Peers get a `have` at once, and query the tracker only for pieces that no peer has, so reports can be batched. */
const REPORT_INTERVAL_MS = 500
/** In JSON an index takes about four characters, and a bit of a bitfield a sixth of one. */
const BITS_PER_LIST_ENTRY = 24

/** Reports to the tracker which pieces of one broadcast this tab has. */
export class AvailabilityReporter {
  readonly #tracker: TrackerClient
  readonly #statements: StatementSync
  readonly #id: BroadcastId
  readonly #storage: ReplicaStorage
  /** The pieces gained or lost since the last report. */
  readonly #dirtyPieces = new Set<PieceIndex>()
  #lastSummaryJson = ''
  #isReading = false
  #flushTimer: ReturnType<typeof setTimeout> | undefined

  constructor(tracker: TrackerClient, statements: StatementSync, id: BroadcastId, storage: ReplicaStorage) {
    this.#tracker = tracker
    this.#statements = statements
    this.#id = id
    this.#storage = storage
    storage.events.on('gained', (pieces) => this.#markDirty(pieces))
    storage.events.on('lost', (pieces) => this.#markDirty(pieces))
    storage.events.on('moved', () => this.#markDirty([]))
  }

  set reading(isReading: boolean) {
    this.#isReading = isReading
    this.flush()
  }

  /** Reports every local piece, for a tracker that has no state for this tab. */
  sendFullReport(): void {
    this.#dirtyPieces.clear()
    this.#lastSummaryJson = ''
    for (const piece of this.#storage.localPieces) this.#dirtyPieces.add(piece)
    if (this.#dirtyPieces.size > 0 || this.#isReading) this.flush()
  }

  flush(): void {
    clearTimeout(this.#flushTimer)
    this.#flushTimer = undefined
    const { localPieces, isComplete, epoch } = this.#storage
    const summary = { reading: this.#isReading, complete: isComplete, epoch }
    const summaryJson = JSON.stringify(summary)
    const dirtyPieces = [...this.#dirtyPieces]
    const hasChanged = dirtyPieces.length > 0 || summaryJson !== this.#lastSummaryJson
    this.#dirtyPieces.clear()
    this.#lastSummaryJson = summaryJson
    if (!hasChanged || !this.#statements.isSynced) return
    this.#tracker.notify('report', {
      id: this.#id,
      gained: this.#encodePieceSet(dirtyPieces.filter((piece) => localPieces.has(piece))),
      lost: this.#encodePieceSet(dirtyPieces.filter((piece) => !localPieces.has(piece))),
      ...summary,
    })
  }

  #markDirty(pieces: PieceIndex[]): void {
    for (const piece of pieces) this.#dirtyPieces.add(piece)
    if (this.#storage.isComplete) this.flush()
    else this.#flushTimer ??= setTimeout(() => this.flush(), REPORT_INTERVAL_MS)
  }

  #encodePieceSet(pieces: PieceIndex[]): PieceIndex[] | string {
    const { capacity } = this.#storage.localPieces
    return pieces.length * BITS_PER_LIST_ENTRY < capacity || pieces.length === 0
      ? pieces
      : toBase64(new Bitfield(capacity, pieces).bytes)
  }
}
