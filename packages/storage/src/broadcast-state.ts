import type { BroadcastId, Bytes, PieceHash, StorageLevel } from '#protocol'
import type { BroadcastEntry } from './entries.ts'
import type { PieceTable } from './piece-table.ts'
import type { Pin } from './types.ts'

/** The state of one broadcast that exists only in this tab's memory. */
export class BroadcastState {
  readonly id: BroadcastId
  readonly level: StorageLevel
  /** `null` until the publish commits. */
  record: Bytes | null = null
  epoch = 0
  /** Set while a `StoredBroadcast` is open. */
  pieceTable: PieceTable | undefined
  /** The pieces known to belong to the broadcast, whether or not they are stored. */
  readonly referencedHashes = new Set<PieceHash>()
  /** The pieces queued for the disk, with the bytes of memory that each occupies. */
  readonly unwrittenPieces = new Map<PieceHash, number>()
  /** The pins that are not on disk. */
  readonly memoryPins = new Set<Pin>()
  activeReadCount = 0
  /** Whether the next write must update `usedAt`. */
  isTouched = false
  /** Whether a queued piece could not be written. */
  hasFailedWrite = false

  constructor(id: BroadcastId, level: StorageLevel) {
    this.id = id
    this.level = level
  }

  get requiresDisk(): boolean {
    return this.level !== 'memory-only'
  }

  get isUncommitted(): boolean {
    return this.record === null
  }

  /** Whether a `StoredBroadcast` or a `PublishTransaction` uses this state. */
  get isOpen(): boolean {
    return this.pieceTable !== undefined || this.isUncommitted
  }

  /** Returns `storedEntry` merged with this state, with `usedAt` set to the current time. */
  mergeEntry(storedEntry: BroadcastEntry | undefined): BroadcastEntry {
    return {
      record: this.record ?? storedEntry?.record ?? null,
      level: this.level,
      epoch: Math.max(this.epoch, storedEntry?.epoch ?? 0),
      pins: [...new Set([...(storedEntry?.pins ?? []), ...this.memoryPins])],
      usedAt: Date.now(),
    }
  }
}
