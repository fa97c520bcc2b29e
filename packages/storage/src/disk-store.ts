import pLimit from 'p-limit'
import {
  type BroadcastId,
  type Bytes,
  type ErrorCode,
  encodeMessagePack,
  formatBytes,
  MiB,
  type Piece,
  type PieceHash,
  TabcastError,
} from '#protocol'
import { DiskIndex, type Pack } from './disk-index.ts'
import {
  type BroadcastEntry,
  createSeed,
  decodeHeaderSeed,
  encodeHeader,
  getBroadcastEntryKey,
  HEADER_KEY,
  isStatementEntryKey,
} from './entries.ts'
import { PackReader } from './pack-reader.ts'
import { FlushError, type Mutations, type StorageBackend, type WriteBatch } from './storage-backend.ts'
import type { BlockManagerOptions, LoadedPiece, TierCapacity } from './types.ts'
import {
  getProtectedHashes,
  isPinnedOrUncommitted,
  MAX_PACK_BYTES,
  planWrites,
  selectEvictionVictims,
  WriteBatchBuilder,
  type WriteRequest,
} from './write-planner.ts'

/** The lease of an uncommitted publish. A hidden tab's timers can be a minute late, so it is several minutes. */
export const LEASE_MS = 5 * 60_000
/** A nearly full disk alternately accepts and refuses writes, so the same error is reported at most this often. */
const ERROR_REPORT_INTERVAL_MS = 60_000
/** A read can fail transiently, for example with EMFILE. */
const READ_RETRY_DELAYS_MS = [20, 100, 400, 1500]
const PACKS_PER_COMPACTION = (8 * MiB) / MAX_PACK_BYTES

export interface DiskStoreOwner {
  /** Pieces gained or lost a pack or a reference, through this tab or another. */
  onIndexChange(addedHashes: PieceHash[], removedHashes: PieceHash[]): void
  /** The backend is permanently unavailable. `broadcasts` is what it contained. */
  onBackendClosed(broadcasts: ReadonlyMap<BroadcastId, BroadcastEntry>): void
  isPinnedOrInUse(id: BroadcastId): boolean
}

/**
 * Broadcasts in a backend that other tabs may share. Jobs run serially, and each plans its batch inside the transaction
 * that commits it. A backend failure does not reject a job: it sets `errorMessage`.
 */
export class DiskStore {
  index = new DiskIndex()
  seed = createSeed()
  errorMessage: string | undefined
  onExternalStatements: ((statements: Bytes[]) => void) | undefined
  readonly #options: BlockManagerOptions
  readonly #owner: DiskStoreOwner
  readonly #enqueueJob = pLimit(1)
  #connection: { backend: StorageBackend; reader: PackReader } | undefined
  #pendingRefresh: Promise<unknown> = Promise.resolve()
  #isRefreshQueued = false
  #lastReport = { message: '', timestampMs: 0 }

  constructor(options: BlockManagerOptions, owner: DiskStoreOwner) {
    this.#options = options
    this.#owner = owner
  }

  get isOpen(): boolean {
    return this.#connection !== undefined
  }

  /** Rejects with `'format'` and `'refused'`, which the user must resolve. After any other failure it stays closed. */
  async open(openBackend: () => Promise<StorageBackend>): Promise<void> {
    try {
      const backend = await openBackend()
      this.#connection = { backend, reader: new PackReader(backend) }
      backend.listen({
        onExternalChange: () => this.#refreshIndex(),
        onClosed: (reason) => this.#handleBackendClosed(reason),
      })
      await this.#enqueueJob(() =>
        this.#transact((entries) => {
          const header = entries.get(HEADER_KEY)
          if (header) this.seed = decodeHeaderSeed(header)
          return header ? {} : { entries: new Map([[HEADER_KEY, encodeHeader(this.seed)]]) }
        }),
      )
    } catch (error) {
      await this.close()
      this.index = new DiskIndex()
      if (hasErrorCode(error, 'format') || hasErrorCode(error, 'refused')) throw error
      this.#reportError(`The disk could not be opened (${describeError(error)}).`)
    }
  }

  /** Resolves once `index` reflects the deletions requested so far and every known commit of other tabs. */
  waitUntilRefreshed(): Promise<unknown> {
    return this.#pendingRefresh
  }

  /** Stores as many of the pieces as fit, evicting other broadcasts. Afterwards `index` tells which were stored. */
  writePieces(requests: readonly WriteRequest[]): Promise<void> {
    const protectedIds = requests.map(({ id }) => id)
    return this.#enqueueJob(async () => {
      let shortfallBytes = 0
      let hasNewPacks = false
      const plan = (): WriteBatch => {
        const planned = planWrites(this.index, requests, this.#freeBytes)
        shortfallBytes = planned.shortfallBytes
        hasNewPacks ||= Boolean(planned.batch.packs?.size)
        return planned.batch
      }
      do if (!(await this.#tryCommit(plan, protectedIds))) return
      while (shortfallBytes > 0 && (await this.#evict(shortfallBytes, protectedIds)))
      if (shortfallBytes > 0) {
        this.#reportError(`The disk budget of ${formatBytes(this.#options.diskBytes)} is used up.`)
      } else if (hasNewPacks) {
        this.errorMessage = undefined
      }
    })
  }

  /** Durably replaces a broadcast's entry, unless `update` returns `undefined`. Returns false if the backend failed. */
  updateBroadcastEntry(
    id: BroadcastId,
    update: (storedEntry: BroadcastEntry | undefined) => BroadcastEntry | undefined,
  ): Promise<boolean> {
    const plan = (): WriteBatch => {
      const entry = update(this.index.broadcasts.get(id))
      if (!entry) return {}
      return { entries: new Map([[getBroadcastEntryKey(id), encodeMessagePack(entry)]]), durable: true }
    }
    // Firefox prompts the user, so this is deferred until the first pin. Unpinned pieces can be fetched again.
    this.#connection?.backend.requestPersistence?.()
    return this.#enqueueJob(() => this.#tryCommit(plan, [id]))
  }

  async writeEntries(entries: Mutations): Promise<void> {
    await this.#enqueueJob(() => this.#tryCommit(() => ({ entries }), []))
  }

  /** Deletes the broadcasts that `selectIds` returns under the lock, and the pieces that only they reference. */
  async deleteBroadcasts(selectIds: () => BroadcastId[]): Promise<void> {
    this.#pendingRefresh = this.#enqueueJob(() => this.#deleteBroadcasts(selectIds))
    await this.#pendingRefresh
  }

  /** Deletes what a crash left: publishes whose lease had expired at `timestampMs`, and unreferenced pieces. */
  async deleteOrphans(timestampMs: number): Promise<void> {
    const getExpiredIds = (): BroadcastId[] =>
      [...this.index.broadcasts]
        .filter(([, { record, usedAt }]) => record === null && usedAt + LEASE_MS < timestampMs)
        .map(([id]) => id)
    await this.#enqueueJob(async () => {
      if (getExpiredIds().length > 0) await this.#deleteBroadcasts(getExpiredIds)
      else await this.#collectGarbage()
    })
  }

  /**
   * Returns the verified piece. A piece whose hash does not match is deleted. If the backend fails on every retry,
   * rejects with `'unavailable'` and keeps the piece.
   */
  async readPiece(hash: PieceHash, retryCount = 0): Promise<LoadedPiece | undefined> {
    const location = this.index.getLocation(hash)
    if (!location || !this.#connection) return undefined
    let piece: Piece | undefined
    try {
      piece = await this.#connection.reader.readPiece(location)
    } catch (cause) {
      const delayMs = READ_RETRY_DELAYS_MS[retryCount]
      if (delayMs === undefined) {
        const message = `The disk could not be read in ${retryCount + 1} attempts (${describeError(cause)}). Piece ${hash} is still stored.`
        throw new TabcastError('unavailable', message, { cause })
      }
      await new Promise((resolve) => setTimeout(resolve, delayMs))
      return this.readPiece(hash, retryCount + 1)
    }
    const raw = piece && (await this.#options.verifyPiece(piece))
    if (piece && raw) return { ...piece, raw }
    // This tab or another may have compacted the pack since the lookup.
    await this.#refreshIndex()
    if (this.index.getLocation(hash) !== location) return this.readPiece(hash)
    this.index.markCorrupt(location)
    this.#owner.onIndexChange([], [hash])
    void this.#enqueueJob(() => this.#collectGarbage())
    return undefined
  }

  /** Deletes those of `hashes` that are stored but corrupt or missing, so that the next write replaces them. */
  async verifyPieces(hashes: readonly PieceHash[]): Promise<void> {
    await Promise.all(
      hashes.filter((hash) => this.index.getLocation(hash)).map((hash) => this.readPiece(hash)),
    )
  }

  clearReadCache(): void {
    this.#connection?.reader.clearCache()
  }

  /** Returns `undefined` if no broadcast can be evicted. */
  async measureCapacity(): Promise<TierCapacity | undefined> {
    const isProtected = (id: BroadcastId): boolean => this.#owner.isPinnedOrInUse(id)
    const isEvictable = ([id, entry]: [BroadcastId, BroadcastEntry]): boolean =>
      !isPinnedOrUncommitted(entry) && !isProtected(id)
    if (!this.#connection || ![...this.index.broadcasts].some(isEvictable)) return undefined
    const platformFreeBytes = await this.#connection.backend.estimateFreeBytes()
    const { index } = this
    const totalBytes = Math.min(this.#options.diskBytes, index.packBytes + platformFreeBytes)
    const protectedHashes = getProtectedHashes(index, isProtected)
    let protectedBytes = 0
    for (const hash of protectedHashes) protectedBytes += index.getLocation(hash)?.storedBytes ?? 0
    return {
      availableBytes: Math.max(0, totalBytes - protectedBytes),
      getRequiredBytes({ hash, bytes }) {
        const location = index.getLocation(hash)
        return location && protectedHashes.has(hash) ? 0 : (location?.storedBytes ?? bytes.length)
      },
    }
  }

  close(): Promise<void> {
    return this.#enqueueJob(async () => {
      const backend = this.#connection?.backend
      this.#connection = undefined
      await backend?.close()
    })
  }

  get #freeBytes(): number {
    return Math.max(0, this.#options.diskBytes - this.index.packBytes)
  }

  async #transact(plan: (externalChanges: Mutations) => WriteBatch): Promise<void> {
    let batch: WriteBatch = {}
    const transaction = this.#connection?.backend.transact((externalChanges) => {
      this.#applyToIndex(externalChanges)
      const statements = [...externalChanges].flatMap(([key, value]) =>
        value && isStatementEntryKey(key) ? [value] : [],
      )
      // Deferred, so that an exception in the listener cannot abort the transaction.
      if (statements.length > 0) queueMicrotask(() => this.onExternalStatements?.(statements))
      batch = plan(externalChanges)
      return batch
    })
    const flushError = await transaction?.catch((error: unknown) => {
      if (error instanceof FlushError) return error
      throw error
    })
    if (batch.entries) this.#applyToIndex(batch.entries)
    if (flushError) throw flushError
  }

  #applyToIndex(mutations: Mutations): void {
    if (!this.isOpen || mutations.size === 0) return
    const { addedHashes, removedHashes } = this.index.apply(mutations)
    this.#owner.onIndexChange(addedHashes, removedHashes)
  }

  /** Returns false if the commit or its flush failed. With `protectedIds`, evicts other broadcasts while the disk is full. */
  async #tryCommit(plan: () => WriteBatch, protectedIds?: readonly BroadcastId[]): Promise<boolean> {
    for (let evictionBytes = MAX_PACK_BYTES; ; evictionBytes *= 2) {
      try {
        await this.#transact(plan)
        return this.isOpen
      } catch (error) {
        if (protectedIds && hasErrorCode(error, 'quota') && (await this.#evict(evictionBytes, protectedIds)))
          continue
        this.#reportError(`The disk could not be written (${describeError(error)}).`)
        return false
      }
    }
  }

  /** Returns whether anything was deleted. */
  async #evict(requiredBytes: number, protectedIds: readonly BroadcastId[]): Promise<boolean> {
    const previousBytes = this.index.packBytes
    await this.#collectGarbage()
    if (this.index.packBytes < previousBytes) return true
    const isProtected = (id: BroadcastId): boolean =>
      protectedIds.includes(id) || this.#owner.isPinnedOrInUse(id)
    return this.#deleteBroadcasts(() => selectEvictionVictims(this.index, requiredBytes, isProtected))
  }

  async #deleteBroadcasts(selectIds: () => BroadcastId[]): Promise<boolean> {
    let ids: BroadcastId[] = []
    const isCommitted = await this.#tryCommit(() => {
      ids = selectIds()
      return new WriteBatchBuilder().deleteBroadcasts(this.index, ids)
    })
    await this.#collectGarbage()
    return isCommitted && ids.length > 0
  }

  /** Deletes the packs that have no live piece, then compacts those that have some dead ones. */
  async #collectGarbage(): Promise<void> {
    const { index } = this
    const candidates = index.compactionCandidates
    const isDead = (pack: Pack): boolean => !pack.locations.some((location) => index.isLive(location))
    const isFullyLive = (pack: Pack): boolean => pack.locations.every((location) => index.isLive(location))
    const getDeadPacks = (): Pack[] => [...candidates].filter(isDead)
    if (getDeadPacks().length > 0)
      await this.#tryCommit(() => new WriteBatchBuilder().deletePacks(getDeadPacks()))
    for (const pack of candidates) if (isFullyLive(pack) && !isDead(pack)) candidates.delete(pack)
    const sparsePacks = [...candidates]
    while (sparsePacks.length > 0) {
      if (!(await this.#compactPacks(sparsePacks.splice(0, PACKS_PER_COMPACTION)))) break
    }
    this.clearReadCache()
  }

  async #compactPacks(packs: readonly Pack[]): Promise<boolean> {
    const reader = this.#connection?.reader
    const reads = packs
      .flatMap((pack) => pack.locations)
      .map(async (location) => ({ location, piece: await reader?.readPiece(location) }))
    const results = await Promise.all(reads).catch(() => undefined)
    if (!results) return false
    return this.#tryCommit(() => {
      const livePieces = results.flatMap(({ location, piece }) =>
        piece && this.index.isLive(location) ? [piece] : [],
      )
      return { ...new WriteBatchBuilder().deletePacks(packs).addPieces(livePieces), durable: true }
    })
  }

  #refreshIndex(): Promise<unknown> {
    if (!this.#isRefreshQueued) {
      this.#isRefreshQueued = true
      this.#pendingRefresh = this.#enqueueJob(async () => {
        this.#isRefreshQueued = false
        await this.#tryCommit(() => ({}))
      })
    }
    return this.#pendingRefresh
  }

  #handleBackendClosed(reason: string): void {
    const { broadcasts } = this.index
    this.#connection = undefined
    this.index = new DiskIndex()
    this.#owner.onBackendClosed(broadcasts)
    this.errorMessage = undefined
    this.#reportError(reason)
  }

  #reportError(message: string): void {
    if (this.errorMessage !== undefined) return
    this.errorMessage = message
    const lastReport = this.#lastReport
    if (message === lastReport.message && Date.now() - lastReport.timestampMs < ERROR_REPORT_INTERVAL_MS)
      return
    this.#lastReport = { message, timestampMs: Date.now() }
    this.#options.onDiskError(message)
  }
}

function hasErrorCode(error: unknown, code: ErrorCode): boolean {
  return error instanceof TabcastError && error.code === code
}

function describeError(error: unknown): string {
  return error instanceof Error ? (error.message || error.name).replace(/\.$/, '') : String(error)
}
