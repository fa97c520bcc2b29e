import { type BroadcastId, type Bytes, type PieceHash, parseStatement, type StorageLevel } from '#protocol'
import type { BroadcastState } from './broadcast-state.ts'
import { DiskIndex } from './disk-index.ts'
import { LEASE_MS } from './disk-store.ts'
import { decodeHeaderSeed, getStatementEntryKey, HEADER_KEY } from './entries.ts'
import { PublishTransaction } from './publish-transaction.ts'
import type { Mutations, StorageBackend } from './storage-backend.ts'
import { StoredBroadcast } from './stored-broadcast.ts'
import { TieredStore } from './tiered-store.ts'
import type {
  BlockManagerOptions,
  BroadcastListing,
  BroadcastUsage,
  RecordSummary,
  StorageUsage,
} from './types.ts'

const MAINTENANCE_INTERVAL_MS = LEASE_MS / 10

/** The entry to storage: the pieces, statements and identity that one tab stores for one room. */
export class BlockManager {
  readonly #store: TieredStore
  readonly #maintenanceTimer: ReturnType<typeof setInterval> | undefined
  #lastMaintenanceMs = Date.now()

  private constructor(store: TieredStore) {
    this.#store = store
    if (!store.disk.isOpen) return
    this.#maintenanceTimer = setInterval(() => this.#runMaintenance(), MAINTENANCE_INTERVAL_MS)
    this.#runMaintenance()
  }

  /**
   * Uses memory alone if `openBackend` is `undefined` or fails. Rejects with `'format'` if another version wrote the
   * backend, and with `'refused'` if another process has it open.
   */
  static async open(
    openBackend: (() => Promise<StorageBackend>) | undefined,
    options: BlockManagerOptions,
  ): Promise<BlockManager> {
    const store = new TieredStore(options)
    if (openBackend) await store.disk.open(openBackend)
    return new BlockManager(store)
  }

  /** Summarizes a store from its entries, without opening it. Throws `'format'` if this version cannot read it. */
  static inspect(entries: Mutations): { pieceBytes: number; broadcasts: BroadcastUsage[] } {
    const header = entries.get(HEADER_KEY)
    if (header) decodeHeaderSeed(header)
    const index = new DiskIndex()
    index.apply(entries)
    return { pieceBytes: index.packBytes, broadcasts: measureBroadcasts(index) }
  }

  /** The seed of the store's signing key. Every tab that opens the store gets the same one. */
  get seed(): Bytes {
    return this.#store.disk.seed
  }

  async readStatements(): Promise<Bytes[]> {
    const { disk } = this.#store
    await disk.waitUntilRefreshed()
    return [...disk.index.statements.values()]
  }

  /** Sets the listener for the statements that other tabs of this store write. */
  subscribeToStatements(listener: (statements: Bytes[]) => void): void {
    this.#store.disk.onExternalStatements = listener
  }

  /** Does nothing without a working disk. */
  async writeStatements(
    statements: ReadonlyMap<string, Bytes>,
    deletedKeys: readonly string[],
  ): Promise<void> {
    const mutations = new Map<string, Bytes | undefined>()
    for (const key of deletedKeys) mutations.set(getStatementEntryKey(key), undefined)
    for (const [key, statement] of statements)
      mutations.set(getStatementEntryKey(key), new Uint8Array(statement))
    if (mutations.size > 0) await this.#store.disk.writeEntries(mutations)
  }

  /** Lists the committed broadcasts that have pieces or pins in either tier. */
  async listBroadcasts(): Promise<BroadcastListing[]> {
    const { disk, memory, states } = this.#store
    await disk.waitUntilRefreshed()
    const listings = new Map<BroadcastId, BroadcastListing>()
    for (const [id, { record, level, epoch, pins }] of disk.index.broadcasts) {
      if (record) listings.set(id, { id, record, level, epoch, pins })
    }
    for (const state of states.values()) {
      const { id, record, level, referencedHashes } = state
      const { epoch, pins } = state.mergeEntry(disk.index.broadcasts.get(id))
      const isResident = pins.length > 0 || [...referencedHashes].some((hash) => memory.peek(hash))
      if (record && isResident) listings.set(id, { id, record, level, epoch, pins })
    }
    return [...listings.values()]
  }

  /** Writes nothing until a piece is put, referenced or pinned. Invalidates an earlier handle to the same broadcast. */
  openBroadcast(
    { id, signed, pieceCount }: RecordSummary,
    level: StorageLevel,
    epoch: number,
  ): StoredBroadcast {
    const state = Object.assign(this.#store.getOrCreateState(id, level), { record: signed, epoch })
    return new StoredBroadcast(this.#store, state, pieceCount)
  }

  beginPublish(id: BroadcastId, level: StorageLevel): PublishTransaction {
    return new PublishTransaction(this.#store, this.#store.getOrCreateState(id, level))
  }

  getUsage(): StorageUsage {
    const { memory, disk } = this.#store
    return {
      memoryBytes: memory.usedBytes,
      diskBytes: disk.index.packBytes,
      diskErrorMessage: disk.errorMessage,
    }
  }

  /** Aborts uncommitted publishes, drains the write queue and closes the backend. */
  async close(): Promise<void> {
    const store = this.#store
    clearInterval(this.#maintenanceTimer)
    store.disk.onExternalStatements = undefined
    await Promise.all(
      this.#getUncommittedStates().map((state) => new PublishTransaction(store, state).abort()),
    )
    while (!store.writeQueue.isIdle) await store.writeQueue.writeBatch()
    await store.disk.close()
    for (const state of store.states.values()) {
      state.pieceTable = undefined
      store.clearState(state)
    }
  }

  #getUncommittedStates(): BroadcastState[] {
    return [...this.#store.states.values()].filter((state) => state.isUncommitted)
  }

  /** Renews this tab's publish leases and deletes expired ones. */
  #runMaintenance(): void {
    const store = this.#store
    for (const state of this.#getUncommittedStates()) if (store.usesDisk(state)) store.writeQueue.touch(state)
    // Uses the time of the previous run, so that after a system sleep every tab has one interval to renew its leases.
    void store.disk.deleteOrphans(this.#lastMaintenanceMs)
    this.#lastMaintenanceMs = Date.now()
  }
}

/** Returns the committed broadcasts, newest first. */
function measureBroadcasts(index: DiskIndex): BroadcastUsage[] {
  const broadcasts = [...index.broadcasts].flatMap(([id, { record, pins }]) => {
    const statement = record && parseStatement(record)
    return statement
      ? [{ id, nameHash: statement.nameHash, version: statement.version, pins, diskBytes: 0 }]
      : []
  })
  const countedHashes = new Set<PieceHash>()
  for (const broadcast of broadcasts.sort((a, b) => b.version - a.version)) {
    for (const hash of index.getReferencedHashes(broadcast.id)) {
      if (!countedHashes.has(hash)) broadcast.diskBytes += index.getLocation(hash)?.storedBytes ?? 0
      countedHashes.add(hash)
    }
  }
  return broadcasts
}
