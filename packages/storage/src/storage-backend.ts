import type { Bytes } from '#protocol'

/** New values by key. `undefined` deletes the key. */
export type Mutations = ReadonlyMap<string, Bytes | undefined>

export interface WriteBatch {
  /** Small values. Every tab keeps all of them in memory. */
  readonly entries?: Mutations
  /** Large values, read on demand. Each key is written once. */
  readonly packs?: Mutations
  /** This batch and all earlier ones must survive a power failure. */
  readonly durable?: boolean
}

export interface StorageBackendListener {
  /** Another tab has committed, so the next transaction receives external changes. */
  onExternalChange(): void
  /** The backend is permanently unavailable. */
  onClosed(reason: string): void
}

/** The batch is committed and visible to other tabs, but might not survive a power failure. */
export class FlushError extends Error {
  constructor(cause: unknown) {
    super(`fsync failed: ${cause}`, { cause })
  }
}

/** Two tables of opaque bytes under one lock. */
export interface StorageBackend {
  /**
   * Under the lock, passes `plan` the entries that other tabs have changed since the previous call (all entries on the
   * first call), and commits the returned batch atomically. `plan` may be called again; its last result is committed.
   * Calls must not overlap. Rejects with `'quota'` if the disk is full, unless the batch only deletes.
   * After a rejection nothing is committed, unless the error is a `FlushError`.
   */
  transact(plan: (externalChanges: Mutations) => WriteBatch): Promise<void>
  /** Yields `undefined` for a missing or corrupt pack. Rejects only if a retry might succeed. */
  readPacks(keys: readonly string[]): Promise<(Bytes | undefined)[]>
  /** Returns how many more bytes the platform would accept, or `Infinity` if that is unknown. */
  estimateFreeBytes(): Promise<number>
  /** Asks the platform not to clear this backend under storage pressure. Does not wait for the answer. */
  requestPersistence?(): void
  listen(listener: StorageBackendListener): void
  close(): Promise<void>
}
