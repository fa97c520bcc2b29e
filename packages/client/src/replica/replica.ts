import {
  Bitfield,
  type BroadcastRecord,
  type Bytes,
  type PieceIndex,
  type RecordBody,
  type TabcastError,
} from '#protocol'
import type { TransferCounters } from '../counters.ts'
import { ConditionVariable, type Operation } from '../operation.ts'
import type { Waiting } from '../room-events.ts'
import type { AvailabilityReporter } from '../tracker/availability-reporter.ts'
import type { TelemetryClient } from '../tracker/telemetry-client.ts'
import { ValueCache } from '../value-cache.ts'
import type { PieceTransfer } from './piece-transfer.ts'
import type { ReplicaStorage } from './replica-storage.ts'

/** The pieces that one read needs. The scheduler fetches the union of a replica's want lists. */
export interface WantList {
  /** Replaces the requested pieces and, if given, the priority pieces. */
  request(pieces: PieceIndex[], priorityPieces?: PieceIndex[]): void
  /** Replaces the priority pieces: those of the requested pieces to fetch first, most urgent first. */
  prioritize(priorityPieces: PieceIndex[]): void
}

/** A piece that is in the store. `received` has its raw bytes if it has just been verified. */
interface AvailablePiece {
  readonly piece: PieceIndex
  readonly received?: Bytes
}

interface ActiveRead {
  readonly operation: Operation
  readonly onPiecesAdded: () => void
  pieces: PieceIndex[]
  priorityPieces: PieceIndex[]
}

interface ReplicaParts {
  readonly record: BroadcastRecord
  readonly body: RecordBody
  /** Whether this tab's store published the broadcast. */
  readonly isPublisher: boolean
  readonly storage: ReplicaStorage
  readonly transfer: PieceTransfer
  readonly reporter: AvailabilityReporter
  readonly telemetry: TelemetryClient
  readonly counters: TransferCounters
}

/** One broadcast in this tab: its stored pieces, its active reads, and the transfer that fetches what they need. */
export class Replica {
  readonly record: BroadcastRecord
  readonly body: RecordBody
  readonly isPublisher: boolean
  readonly storage: ReplicaStorage
  readonly transfer: PieceTransfer
  readonly reporter: AvailabilityReporter
  readonly values = new ValueCache()
  /** Notified when pieces are added or lost, and when the manifest has been decoded. */
  readonly changes = new ConditionVariable()
  readonly #telemetry: TelemetryClient
  readonly #counters: TransferCounters
  readonly #reads = new Set<ActiveRead>()
  #waiting: Waiting | null = null

  constructor({ record, body, isPublisher, storage, transfer, reporter, telemetry, counters }: ReplicaParts) {
    this.record = record
    this.body = body
    this.isPublisher = isPublisher
    this.storage = storage
    this.transfer = transfer
    this.reporter = reporter
    this.#telemetry = telemetry
    this.#counters = counters

    transfer.events.on('receiving', () => {
      for (const { operation } of this.#reads) operation.recordActivity()
      this.setWaiting(null)
    })
    storage.events.on('gained', () => {
      for (const { operation, onPiecesAdded } of this.#reads) {
        operation.recordProgress()
        onPiecesAdded()
      }
      this.setWaiting(null)
      this.changes.notify()
    })
    storage.events.on('lost', () => this.changes.notify())
    storage.events.on('layout', () => this.changes.notify())
    storage.events.on('moved', (pieces, state) =>
      telemetry.recordEvent({ type: 'pieces', id: record.id, pieces, state }),
    )
    storage.events.on('failed', (error) => this.failReads(error))
  }

  get isBeingRead(): boolean {
    return this.#reads.size > 0
  }

  /** Whether closing the replica would lose nothing: it has no piece to serve, no pin and no cached value. */
  get isEmpty(): boolean {
    return this.storage.localPieces.size === 0 && this.storage.pins.length === 0 && !this.values.hasValue
  }

  /** Registers a read until `operation` ends, and returns its want list, which is empty at first. */
  openWantList(operation: Operation, onPiecesAdded: () => void): WantList {
    const read: ActiveRead = { operation, onPiecesAdded, pieces: [], priorityPieces: [] }
    this.#reads.add(read)
    operation.defer(() => {
      this.#reads.delete(read)
      this.#dispatchRequestedPieces()
      if (this.isBeingRead) return
      this.transfer.deltaReceiver.reset()
      this.#waiting = null
      this.#reportReading()
    })
    if (this.#reads.size === 1) this.#reportReading()
    return {
      request: (pieces, priorityPieces = read.priorityPieces) => {
        Object.assign(read, { pieces, priorityPieces })
        this.#dispatchRequestedPieces()
      },
      prioritize: (priorityPieces) => {
        read.priorityPieces = priorityPieces
        this.#dispatchPriorityPieces()
      },
    }
  }

  /**
   * Opens a queue of the pieces that are local now or become so before `operation` ends. The returned function
   * waits until the queue is not empty and takes up to `maxCount`, newest first to release received bytes early.
   */
  openPieceQueue(operation: Operation): (maxCount: number) => Promise<AvailablePiece[]> {
    const queue: AvailablePiece[] = [...this.storage.localPieces].map((piece) => ({ piece }))
    operation.defer(
      this.storage.events.on('gained', (pieces, rawByIndex) => {
        for (const piece of pieces) queue.push({ piece, received: rawByIndex?.get(piece) })
      }),
    )
    return (maxCount) => operation.waitUntil(this.changes, () => queue.length > 0 && queue.splice(-maxCount))
  }

  /**
   * References those of `pieces` that the store has under any broadcast, so that they are not fetched. For the
   * others, offers the stored versions of the name as bases for deltas.
   */
  async reuseStoredPieces(pieces: readonly PieceIndex[]): Promise<void> {
    const bytes = await this.storage.referenceStoredPieces(pieces)
    this.#counters.reusedBytes += bytes
    if (bytes > 0) this.#telemetry.recordEvent({ type: 'reuse', id: this.record.id, bytes })
    if (!pieces.every((piece) => this.storage.localPieces.has(piece)))
      await this.transfer.deltaReceiver.prepareOffer()
  }

  setWaiting(waiting: Waiting | null): void {
    if (waiting === this.#waiting) return
    this.#waiting = waiting
    this.#recordReadEvent()
  }

  failReads(error: TabcastError): void {
    for (const { operation } of this.#reads) operation.fail(error)
  }

  /** Drops the pieces and the cached value. `epoch` identifies the unpersist, if any. Active reads fetch again. */
  async drop(epoch?: number): Promise<void> {
    this.values.clear()
    await this.storage.clear(epoch)
    this.reporter.flush()
  }

  /** Records the current state as telemetry events, for a new observer. */
  recordSnapshot(): void {
    const { localPieces, diskPieces } = this.storage
    const piecesByTier = {
      disk: [...diskPieces],
      memory: [...localPieces].filter((piece) => !diskPieces.has(piece)),
    }
    for (const state of ['disk', 'memory'] as const) {
      const pieces = piecesByTier[state]
      if (pieces.length > 0)
        this.#telemetry.recordEvent({ type: 'pieces', id: this.record.id, pieces, state })
    }
    if (this.isBeingRead) this.#recordReadEvent()
  }

  /** Keeps the stored pieces. */
  close(): void {
    this.transfer.close()
    this.storage.close()
    this.reporter.flush()
  }

  #dispatchRequestedPieces(): void {
    const requested = new Bitfield(this.record.pieceCount)
    for (const { pieces } of this.#reads) for (const piece of pieces) requested.add(piece)
    this.#dispatchPriorityPieces()
    this.transfer.dispatch({ type: 'require', pieces: requested })
  }

  /** Interleaves the reads' priority pieces by rank. */
  #dispatchPriorityPieces(): void {
    const ranked = [...this.#reads].flatMap((read) =>
      read.priorityPieces.map((piece, rank) => ({ piece, rank })),
    )
    const pieces = new Set(ranked.sort((a, b) => a.rank - b.rank).map(({ piece }) => piece))
    this.transfer.dispatch({ type: 'prioritize', pieces: [...pieces] })
  }

  #reportReading(): void {
    this.reporter.reading = this.isBeingRead
    this.#recordReadEvent()
  }

  #recordReadEvent(): void {
    const { id } = this.record
    this.#telemetry.recordEvent({ type: 'read', id, reading: this.isBeingRead, waiting: this.#waiting })
  }
}
