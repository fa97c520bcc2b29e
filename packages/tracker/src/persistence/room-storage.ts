import type { EventEmitter } from 'node:events'
import type { RoomId } from '#protocol'

export const DAY_MS = 24 * 60 * 60 * 1000

/** Entries to write. `null` deletes the key. */
export type RoomMutations = ReadonlyMap<string, string | null>

export interface RoomStorageEvents {
  /** The storage was unavailable, and may have lost entries. */
  reconnected: []
  /** Another process has opened the room. */
  openedElsewhere: [room: RoomId]
}

/** A persistent string map for each room. Calls for one room never overlap. */
export interface RoomStorage {
  readonly events?: EventEmitter<RoomStorageEvents>
  /** Returns the room's entries, which do not expire until `closeRoom`. */
  openRoom(room: RoomId): Promise<Map<string, string>>
  /** Resolves once `mutations` are durable. */
  writeEntries(room: RoomId, mutations: RoomMutations): Promise<void>
  /** Starts the room's time to live. */
  closeRoom(room: RoomId): Promise<void>
  /** Throws `'quota'` unless `bytes` more would fit. */
  assertQuota(bytes: number): void
  /** Rejects unless the storage is writable. */
  checkHealth(): Promise<void>
  close(): Promise<void>
}

/** For a tracker without persistence. */
export const NULL_ROOM_STORAGE: RoomStorage = {
  openRoom: async () => new Map(),
  writeEntries: async () => {},
  closeRoom: async () => {},
  assertQuota: () => {},
  checkHealth: async () => {},
  close: async () => {},
}
