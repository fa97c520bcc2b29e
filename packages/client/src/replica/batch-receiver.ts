import type { BatchEntry, BroadcastId, PieceIndex, RecordBody } from '#protocol'
import type { PieceSource, SchedulerCommand, SchedulerEvent } from '#scheduler'
import type { TransferCounters } from '../counters.ts'
import type { DeltaFailure, DeltaReceiver } from '../delta/delta-receiver.ts'
import type { TelemetryClient } from '../tracker/telemetry-client.ts'
import type { ReplicaStorage, VerifiedPiece } from './replica-storage.ts'

interface BatchReceiverContext {
  readonly id: BroadcastId
  readonly body: RecordBody
  readonly storage: ReplicaStorage
  readonly deltas: DeltaReceiver
  readonly telemetry: TelemetryClient
  readonly counters: TransferCounters
  readonly dispatch: (event: SchedulerEvent) => SchedulerCommand[]
}

type TransferState = 'in-flight' | 'verified' | 'rejected' | 'duplicate'

/** Verifies and stores the batches of one broadcast, and records what happens to each piece. */
export class BatchReceiver {
  readonly #context: BatchReceiverContext
  readonly #layoutLoaded = Promise.withResolvers<void>()

  constructor(context: BatchReceiverContext) {
    this.#context = context
    context.storage.events.on('layout', () => this.#layoutLoaded.resolve())
  }

  /** Resolves once the manifest is decoded, which gives the hashes of the payload's pieces. */
  waitForLayout(): Promise<void> {
    return this.#layoutLoaded.promise
  }

  /** Resolves with the pieces that failed verification. */
  async receiveBatch(from: PieceSource, entries: readonly BatchEntry[]): Promise<PieceIndex[]> {
    const { storage, dispatch } = this.#context
    const { generation } = storage
    // Checked before the manifest is known, so that the record's size bounds what waits for it.
    const oversized = entries.find(({ piece, bytes }) => bytes.length > this.#getMaxLength(piece))
    if (oversized) {
      this.rejectPiece(from, oversized.piece, oversized.bytes.length)
      return [oversized.piece]
    }
    const bytes = entries.reduce((sum, entry) => sum + entry.bytes.length, 0)
    const commands = dispatch({ type: 'arrived', from, pieces: entries.map(({ piece }) => piece), bytes })
    const discarded = new Set(commands.find((command) => command.type === 'discard')?.pieces)
    const verifiable: BatchEntry[] = []
    const deferred: BatchEntry[] = []
    for (const entry of entries) {
      if (discarded.has(entry.piece)) {
        this.recordTransfer(from, entry.piece, 'duplicate', entry.bytes.length)
      } else {
        const list = storage.layout || storage.getPieceRef(entry.piece) ? verifiable : deferred
        // A copy, since a stored view would keep the whole batch in memory.
        list.push({ ...entry, bytes: entry.bytes.slice() })
      }
    }
    if (deferred.length > 0)
      void this.waitForLayout().then(() => this.#storeEntries(from, deferred, generation))
    return this.#storeEntries(from, verifiable, generation)
  }

  rejectPiece(from: PieceSource, piece: PieceIndex, wireBytes: number): void {
    this.#context.counters.rejectedPieces++
    this.recordTransfer(from, piece, 'rejected', wireBytes)
    this.#context.dispatch({ type: 'rejected', from, piece })
  }

  recordTransfer(from: PieceSource, piece: PieceIndex, state: TransferState, wireBytes = 0): void {
    const { id, storage, telemetry } = this.#context
    const rawBytes = wireBytes && (storage.getPieceRef(piece)?.length ?? wireBytes)
    telemetry.recordEvent({ type: 'transfer', id, piece, from, state, wireBytes, rawBytes })
  }

  /** The chunker's longest piece is twice the mean. */
  #getMaxLength(piece: PieceIndex): number {
    const { storage, body } = this.#context
    return storage.getPieceRef(piece)?.length ?? 2 * body.pieceSize
  }

  async #verifyEntry(from: PieceSource, entry: BatchEntry): Promise<VerifiedPiece | DeltaFailure> {
    const { storage, deltas } = this.#context
    if (entry.isDelta) return deltas.receive(from, entry)
    const result = await storage.verifyPiece(entry.piece, entry.bytes, entry.deflated)
    return result ? { index: entry.piece, piece: result[0], raw: result[1] } : 'invalid'
  }

  async #storeEntries(from: PieceSource, entries: BatchEntry[], generation: number): Promise<PieceIndex[]> {
    const { storage, dispatch } = this.#context
    const results = await Promise.all(entries.map((entry) => this.#verifyEntry(from, entry)))
    const verified: VerifiedPiece[] = []
    const rejected: PieceIndex[] = []
    for (const [position, { piece: index, bytes }] of entries.entries()) {
      const result = results[position]
      if (!result || result === 'invalid') {
        rejected.push(index)
        this.rejectPiece(from, index, bytes.length)
      } else if (storage.localPieces.has(index)) {
        this.recordTransfer(from, index, 'duplicate', bytes.length)
      } else if (result !== 'base-missing' && generation === storage.generation) {
        this.recordTransfer(from, index, 'verified', bytes.length)
        verified.push(result)
      } else {
        // The base of a delta is missing, or the replica was cleared during verification. Neither is the sender's fault.
        dispatch({ type: 'lost', pieces: [index] })
      }
    }
    storage.putPieces(verified)
    return rejected
  }
}
