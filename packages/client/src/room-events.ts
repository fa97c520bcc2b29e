import type { BroadcastId, PieceIndex, TabId } from '#protocol'

/** Why a read is making no progress. */
export type Waiting = 'tracker' | 'holders' | 'links' | 'pieces' | 'mirror' | 'disk'

export type PieceState = 'missing' | 'in-flight' | 'memory' | 'disk' | 'rejected'

/** A tab's telemetry, sent while the room is observed. A new observer first receives each tab's current state. */
export type TabEvent =
  /** The tab is present, or changed its upload limit (`null` for none). Starts a snapshot when `snapshot` is set. */
  | { type: 'tab'; label: string; driver: boolean; uploadBytesPerSecond: number | null; snapshot: boolean }
  | { type: 'left' }
  | { type: 'link'; peer: TabId; state: 'direct' | 'relayed' | 'closed' }
  /** A read began, ended, or changed its stall reason (`null` while it makes progress). */
  | { type: 'read'; id: BroadcastId; reading: boolean; waiting: Waiting | null }
  /** Pieces changed state without a transfer: found in the store, written to disk, evicted. */
  | { type: 'pieces'; id: BroadcastId; pieces: PieceIndex[]; state: 'missing' | 'memory' | 'disk' }
  /** One piece's transfer from a tab or `'mirror'`. The sizes are 0 until it has arrived. */
  | {
      type: 'transfer'
      id: BroadcastId
      piece: PieceIndex
      from: TabId | 'mirror'
      state: 'in-flight' | 'verified' | 'rejected' | 'duplicate'
      wireBytes: number
      rawBytes: number
    }
  /** A read found this many of its bytes in the store already. */
  | { type: 'reuse'; id: BroadcastId; bytes: number }

/** `at` is in milliseconds on the tracker's clock, so the events of different machines are comparable. */
export type RoomEvent = TabEvent & { tab: TabId; at: number }
