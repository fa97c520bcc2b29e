import { createNanoEvents } from 'nanoevents'
import { deserialize } from '#pieces'
import {
  type BroadcastId,
  type BroadcastRecord,
  decryptRecordBody,
  type Keyring,
  parseStatement,
  type RecordBody,
  type Statement,
  type StatementIndex,
  type StoreId,
  TabcastError,
} from '#protocol'
import type { BlockManager, StoredBroadcast } from '#storage'
import type { MeshEvents } from '../api.ts'
import { createDestroyedError, createExpiredError } from '../errors.ts'
import type { Operation } from '../operation.ts'
import type { StatementSync } from '../tracker/statement-sync.ts'
import type { Replica } from './replica.ts'
import type { TrackerManifestStore } from './tracker-manifest-store.ts'

/** An expired version is kept until this long after its last upload, so that other tabs' reads can finish. */
const UPLOAD_GRACE_MS = 3000

interface RegistryContext {
  readonly keyring: Keyring
  readonly storeId: StoreId
  readonly store: BlockManager
  /** Overrides the storage level of every record. */
  readonly isMemoryOnly: boolean
  readonly statements: StatementSync
  readonly manifests: TrackerManifestStore
  readonly createReplica: (record: BroadcastRecord, body: RecordBody, stored: StoredBroadcast) => Replica
  readonly warn: (cause: unknown) => void
}

/** Owns a tab's replicas, and applies the statement index to them: unpersist, destroy and expiry. */
export class ReplicaRegistry {
  readonly events = createNanoEvents<Pick<MeshEvents, 'removed'>>()
  readonly #context: RegistryContext
  readonly #index: StatementIndex
  readonly #replicas = new Map<BroadcastId, Replica>()
  readonly #pendingRemovals = new Map<BroadcastId, Promise<void>>()
  readonly #graceTimers = new Map<Replica, ReturnType<typeof setTimeout>>()
  /** The number of operations and background tasks that are using each replica. */
  readonly #referenceCounts = new Map<Replica, number>()
  readonly #decodability = new WeakMap<BroadcastRecord, boolean>()
  #isClosed = false

  constructor(context: RegistryContext) {
    this.#context = context
    this.#index = context.statements.index
  }

  /** Opens a replica for each stored broadcast, so that the tab serves it. Its pieces load in the background. */
  async load(): Promise<void> {
    const { store, statements } = this.#context
    const [storedStatements, copies] = await Promise.all([store.readStatements(), store.listBroadcasts()])
    await statements.load([...storedStatements, ...copies.map(({ record }) => record)])
    const replicas = copies.flatMap(({ record: signed, epoch }) => {
      const record = parseStatement(signed)
      return record?.type === 'record' && this.isDecodable(record) ? [this.#open(record, epoch)] : []
    })
    statements.events.on('added', (statement, dropped) => this.#handleStatement(statement, dropped))
    statements.events.on('synced', () => this.#resyncTracker())
    for (const replica of replicas) {
      this.#runInBackground(replica, async () => {
        await this.#reconcile(replica)
        await this.#loadStoredPieces(replica)
      })
    }
  }

  /** Returns the record of a live broadcast, or of an expired one that is pinned in this store. */
  getRecord(id: BroadcastId): BroadcastRecord | undefined {
    const replica = this.#replicas.get(id)
    return replica?.storage.isPinnedPastExpiry ? replica.record : this.#index.getStatements(id).record
  }

  /** Decrypts and decodes the body of `record`, or throws `'format'`. */
  decodeRecord(record: BroadcastRecord): { body: RecordBody; meta: unknown } {
    const body = this.#replicas.get(record.id)?.body ?? decryptRecordBody(this.#context.keyring, record)
    let cause: unknown
    try {
      if (body) return { body, meta: deserialize(body.meta) }
    } catch (error) {
      cause = error
    }
    throw new TabcastError(
      'format',
      `The record of broadcast ${record.id} does not decode. If a newer Tabcast published it, upgrade to read it.`,
      { cause },
    )
  }

  /** Warns once about each record that does not decode, since its callers skip it. */
  isDecodable(record: BroadcastRecord): boolean {
    if (!this.#decodability.has(record)) {
      try {
        this.#decodability.set(record, !!this.decodeRecord(record))
      } catch (error) {
        this.#decodability.set(record, false)
        this.#context.warn(error)
      }
    }
    return this.#decodability.get(record) === true
  }

  /** Returns the error for a broadcast that is destroyed or expired, and `undefined` for a readable one. */
  getRemovalError(record: BroadcastRecord): TabcastError | undefined {
    const tombstone = this.#index.findTombstone(record)
    if (tombstone) return createDestroyedError(tombstone)
    return this.#index.hasExpired(record) && !this.getRecord(record.id)
      ? createExpiredError(record.id)
      : undefined
  }

  list(): Replica[] {
    return [...this.#replicas.values()]
  }

  /** Returns the replicas of a name's versions, including expired ones. */
  listByName(name: string): Replica[] {
    return this.list().filter(({ body }) => body.name === name)
  }

  /** Returns the replica of `record` and keeps it open until `operation` ends. Throws if it is destroyed or expired. */
  acquire(record: BroadcastRecord, operation: Operation): Replica {
    const error = this.getRemovalError(record)
    if (error) throw error
    const replica = this.#open(record)
    operation.defer(this.#retain(replica))
    return replica
  }

  /** Creates the replica of a broadcast that is already open in the store, such as one just published. */
  add(record: BroadcastRecord, body: RecordBody, stored: StoredBroadcast): Replica {
    const replica = this.#context.createReplica(record, body, stored)
    this.#replicas.set(record.id, replica)
    return replica
  }

  /** Applies the index to `replica`. Resolves once the pieces to delete have left the store. */
  reconcile(replica: Replica): Promise<void> {
    const release = this.#retain(replica)
    return this.#reconcile(replica).finally(release)
  }

  /** Closes `replica` and deletes its pieces. */
  remove(replica: Replica, clear = () => replica.drop()): Promise<void> {
    const { id } = replica.record
    if (!this.#isOpen(replica)) return this.#pendingRemovals.get(id) ?? Promise.resolve()
    this.#replicas.delete(id)
    replica.transfer.close()
    const removal = clear().finally(() => {
      replica.close()
      this.#pendingRemovals.delete(id)
    })
    this.#pendingRemovals.set(id, removal)
    return removal
  }

  /** Resolves once the replicas that are being removed have left the store. */
  async waitForRemovals(): Promise<void> {
    await Promise.all(this.#pendingRemovals.values())
  }

  recordSnapshot(): void {
    for (const replica of this.#replicas.values()) replica.recordSnapshot()
  }

  close(): void {
    this.#isClosed = true
    for (const timer of this.#graceTimers.values()) clearTimeout(timer)
    for (const replica of this.#replicas.values()) replica.close()
    this.#replicas.clear()
  }

  #open(record: BroadcastRecord, epoch = this.#getUnpersistEpoch(record.id)): Replica {
    const existing = this.#replicas.get(record.id)
    if (existing) return existing
    const { store, isMemoryOnly } = this.#context
    const { body } = this.decodeRecord(record)
    return this.add(
      record,
      body,
      store.openBroadcast(record, isMemoryOnly ? 'memory-only' : body.storageLevel, epoch),
    )
  }

  #isOpen(replica: Replica): boolean {
    return this.#replicas.get(replica.record.id) === replica
  }

  /** Returns the function that releases the reference. The last release closes a replica that is empty or expired. */
  #retain(replica: Replica): () => void {
    this.#referenceCounts.set(replica, (this.#referenceCounts.get(replica) ?? 0) + 1)
    return () => {
      const count = (this.#referenceCounts.get(replica) ?? 0) - 1
      if (count > 0) this.#referenceCounts.set(replica, count)
      else this.#referenceCounts.delete(replica)
      // Deferred until the other cleanups of the operation have run.
      if (count === 0) queueMicrotask(() => this.#closeIfUnused(replica))
    }
  }

  #closeIfUnused(replica: Replica): void {
    if (!this.#isOpen(replica) || this.#referenceCounts.has(replica)) return
    if (this.#index.hasExpired(replica.record)) {
      this.#removeExpired(replica).catch(this.#context.warn)
    } else if (replica.isEmpty && !replica.isPublisher) {
      this.#replicas.delete(replica.record.id)
      replica.close()
    }
  }

  #runInBackground(replica: Replica, task: () => Promise<void>): void {
    const release = this.#retain(replica)
    task().catch(this.#context.warn).finally(release)
  }

  async #reconcile(replica: Replica): Promise<void> {
    const { record, storage } = replica
    const tombstone = this.#index.findTombstone(record)
    if (this.#isClosed) return
    if (tombstone) {
      replica.failReads(createDestroyedError(tombstone))
      await this.remove(replica)
    } else if (this.#index.hasExpired(record)) {
      await this.#removeExpired(replica)
    } else if (!replica.isPublisher && storage.epoch < this.#getUnpersistEpoch(record.id)) {
      await replica.drop(this.#getUnpersistEpoch(record.id))
    }
  }

  #handleStatement(statement: Statement, dropped: Statement[]): void {
    const { storeId, warn } = this.#context
    // Opens the replica even if this tab never read it, since another tab of this store may have stored pieces.
    const applyRemoval = (record: BroadcastRecord, reason: 'destroyed' | 'expired' | 'unpersisted') => {
      if (!this.isDecodable(record)) return
      this.reconcile(this.#open(record, 0)).catch(warn)
      this.events.emit('removed', { id: record.id, reason })
    }
    if (statement.type === 'tombstone') {
      // The index has no record of an expired version that a pin or a read has kept here.
      const candidates = statement.cascade ? [...this.#replicas.values()] : [this.#replicas.get(statement.id)]
      const droppedIds = new Set(dropped.map(({ id }) => id))
      for (const replica of candidates) {
        if (replica && !droppedIds.has(replica.record.id) && this.#index.findTombstone(replica.record))
          applyRemoval(replica.record, 'destroyed')
      }
    }
    for (const record of dropped.filter((obsolete) => obsolete.type === 'record')) {
      applyRemoval(record, this.#index.findTombstone(record) ? 'destroyed' : 'expired')
    }
    const { record } = this.#index.getStatements(statement.id)
    if (record && statement.type === 'unpersist') applyRemoval(record, 'unpersisted')
    const isFromSiblingTab =
      statement.type === 'record' && statement.publisher === storeId && !this.#replicas.has(statement.id)
    if (isFromSiblingTab && this.isDecodable(statement)) {
      const replica = this.#open(statement)
      this.#runInBackground(replica, () => this.#loadStoredPieces(replica))
    }
  }

  /** Does nothing if `replica` has been removed or unpersisted meanwhile. */
  async #loadStoredPieces(replica: Replica): Promise<void> {
    const wasDropped = !replica.isPublisher && replica.storage.generation > 0
    if (this.#isOpen(replica) && !wasDropped) await replica.storage.load()
  }

  /** Removes an expired replica, unless it is pinned, being read, or within `UPLOAD_GRACE_MS` of an upload. */
  async #removeExpired(replica: Replica): Promise<void> {
    const { storage, transfer } = replica
    await storage.refreshPins()
    if (storage.isPinnedPastExpiry || replica.isBeingRead || this.#graceTimers.has(replica) || this.#isClosed)
      return

    const graceMs = transfer.lastUploadAtMs + UPLOAD_GRACE_MS - performance.now()
    if (graceMs <= 0) return this.#removeUnlessPinned(replica)
    const retry = () => {
      this.#graceTimers.delete(replica)
      this.#closeIfUnused(replica)
    }
    this.#graceTimers.set(replica, setTimeout(retry, graceMs))
  }

  /** Another tab of the store may commit a pin at any time before the deletion. The replica is then reopened. */
  async #removeUnlessPinned(replica: Replica): Promise<void> {
    const { record, storage, reporter } = replica
    await this.remove(replica, () => storage.clearUnlessPinned().then(() => reporter.flush()))
    if (!storage.isPinnedPastExpiry || this.#isClosed) return
    const reopened = this.#open(record)
    this.#runInBackground(reopened, () => this.#loadStoredPieces(reopened))
  }

  /** Resends what a restarted tracker may have lost: availability reports, and the manifests for mirrors. */
  #resyncTracker(): void {
    const { manifests, warn } = this.#context
    for (const replica of this.#replicas.values()) replica.reporter.sendFullReport()
    for (const { record, body, storage, isPublisher } of this.#replicas.values()) {
      if (!isPublisher || body.mirror === null) continue
      storage
        .load()
        .then(() => storage.getManifest())
        .then((manifest) => manifest && manifests.upload(record.id, manifest))
        .catch(warn)
    }
  }

  #getUnpersistEpoch(id: BroadcastId): number {
    return this.#index.getStatements(id).unpersist?.epoch ?? 0
  }
}
