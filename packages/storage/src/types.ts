import type { BroadcastId, BroadcastRecord, Bytes, Piece, StorageLevel } from '#protocol'

/** Why a broadcast may not be evicted: this store published it, the app pinned it, or `watch` last yielded it. */
export type Pin = 'publisher' | 'app' | 'watch'

/** `'disk'` applies whether or not the piece is also in memory. */
export type StorageTier = 'memory' | 'disk' | 'missing'

/** The fields of a broadcast's record that storage uses. */
export type RecordSummary = Pick<BroadcastRecord, 'id' | 'signed' | 'pieceCount'>

export interface BroadcastListing {
  readonly id: BroadcastId
  /** The signed record. It is stored with the pieces, so that a pinned broadcast outlives its version's expiry. */
  readonly record: Bytes
  readonly level: StorageLevel
  /** The epoch of the last unpersist before these pieces were stored, or 0. */
  readonly epoch: number
  readonly pins: readonly Pin[]
}

export interface BroadcastUsage extends Pick<BroadcastRecord, 'id' | 'nameHash' | 'version'> {
  /** A piece that several broadcasts share counts for the newest of them. */
  readonly diskBytes: number
  readonly pins: readonly Pin[]
}

/** What a publish may use of one tier. */
export interface TierCapacity {
  /** The free bytes plus those that can be evicted. */
  readonly availableBytes: number
  /** Returns how much of `availableBytes` storing `piece` would use. */
  getRequiredBytes(piece: Piece): number
}

export interface LoadedPiece extends Piece {
  /** The inflated bytes. Present if the piece has just been verified, so that a reader need not inflate it again. */
  readonly raw?: Bytes
}

export interface StorageUsage {
  readonly memoryBytes: number
  readonly diskBytes: number
  /** Why pieces of a disk storage level are currently kept in memory, if they are. */
  readonly diskErrorMessage: string | undefined
}

export interface BlockManagerOptions {
  readonly memoryBytes: number
  readonly diskBytes: number
  /** Checks the hash of a piece read from disk. Returns its inflated bytes, or `undefined` on a mismatch. */
  readonly verifyPiece: (piece: Piece) => Promise<Bytes | undefined>
  /** Called when `diskErrorMessage` becomes set. */
  readonly onDiskError: (message: string) => void
}
