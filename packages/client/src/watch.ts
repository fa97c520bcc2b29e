import { type BroadcastRecord, compareVersions, type ErrorCode, type Keyring, TabcastError } from '#protocol'
import { type Operation, type OperationScope, sleep } from './operation.ts'
import type { ProgressListener } from './progress.ts'
import type { StartRead } from './read.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { SyncBarrier } from './sync-barrier.ts'
import type { StatementSync } from './tracker/statement-sync.ts'

/** After an error with one of these codes, the watcher retries with the version that is then the newest. */
const RETRYABLE_CODES: ErrorCode[] = ['destroyed', 'expired', 'mirror', 'tracker-unreachable', 'unavailable']
const RETRY_DELAY_MS = 1000

interface WatcherContext {
  readonly operations: OperationScope
  readonly keyring: Keyring
  readonly statements: StatementSync
  readonly syncBarrier: SyncBarrier
  readonly replicas: ReplicaRegistry
  readonly startRead: StartRead
}

/** Iterates over a name's versions in increasing order, skipping those superseded while the app was busy. */
export class VersionWatcher {
  readonly #context: WatcherContext
  readonly #name: string
  readonly #operation: Operation
  /** Set by the first `#waitForNewerRecord`. */
  #nameHash = ''
  #lastRecord: BroadcastRecord | undefined

  constructor(context: WatcherContext, name: string, operation: Operation) {
    this.#context = context
    this.#name = name
    this.#operation = operation
  }

  async getNextVersion(): Promise<BroadcastRecord> {
    this.#lastRecord = await this.#waitForNewerRecord()
    return this.#lastRecord
  }

  /**
   * Returns the next version once it is completely stored, and moves the `'watch'` pin to it. If the new pin cannot
   * be made durable, this rejects with `'quota'` and the old pin stays.
   */
  async getNextCompleteVersion(onProgress: ProgressListener | undefined): Promise<BroadcastRecord> {
    const { replicas } = this.#context
    // After a restart the pinned version comes first, even if a newer one exists and is unavailable.
    let complete = this.#lastRecord ? undefined : await this.#findPinnedRecord()
    while (!complete) complete = await this.#fetchAndPin(await this.#waitForNewerRecord(), onProgress)
    this.#lastRecord = complete
    for (const older of replicas.listByName(this.#name)) {
      if (compareVersions(older.record, complete) >= 0) continue
      await older.storage.setPin('watch', false)
      await replicas.reconcile(older)
    }
    return complete
  }

  async #waitForNewerRecord(): Promise<BroadcastRecord> {
    const { keyring, syncBarrier, statements } = this.#context
    this.#nameHash ||= await keyring.hashName(this.#name)
    await syncBarrier.waitForInitialSync(this.#operation)
    return this.#operation.waitUntil(statements.changes, () => this.#getNewerRecord(this.#lastRecord))
  }

  #getNewerRecord(current: BroadcastRecord | undefined): BroadcastRecord | undefined {
    const { replicas, statements } = this.#context
    const record = replicas.getRecord(statements.getLatestId(this.#nameHash) ?? '')
    const isNewer = record && (!current || compareVersions(record, current) > 0)
    return isNewer && replicas.isDecodable(record) ? record : undefined
  }

  async #findPinnedRecord(): Promise<BroadcastRecord | undefined> {
    const { syncBarrier, replicas } = this.#context
    await syncBarrier.waitForInitialSync(this.#operation)
    for (const replica of replicas
      .listByName(this.#name)
      .sort((a, b) => compareVersions(b.record, a.record))) {
      await replica.storage.refreshPins()
      if (!replica.storage.pins.includes('watch')) continue
      await replica.storage.load()
      if (replica.storage.localPieces.isFull && !replicas.getRemovalError(replica.record))
        return replica.record
    }
    return undefined
  }

  /**
   * Returns `undefined` after a retryable error. A newer version aborts the fetch only while it is stalled:
   * otherwise a name that changes often would never complete.
   */
  async #fetchAndPin(
    record: BroadcastRecord,
    onProgress: ProgressListener | undefined,
  ): Promise<BroadcastRecord | undefined> {
    const { operations, statements, replicas, startRead } = this.#context
    try {
      return await operations.run(this.#operation.signal, async (fetching) => {
        const replica = replicas.acquire(record, fetching)
        let isStalled = false
        const abortIfSuperseded = () => {
          if (isStalled && this.#getNewerRecord(record))
            fetching.fail(new TabcastError('expired', `A newer version superseded broadcast ${record.id}.`))
        }
        fetching.defer(statements.events.on('added', abortIfSuperseded))
        await startRead(replica, fetching, (progress) => {
          isStalled = progress.waiting !== undefined
          abortIfSuperseded()
          onProgress?.(progress)
        }).prefetch()
        await replica.storage.setPin('watch', true)
        // A version that was destroyed meanwhile must not take the pin from the previous one.
        return replicas.getRemovalError(record) ? undefined : record
      })
    } catch (error) {
      this.#operation.throwIfFailed()
      if (!(error instanceof TabcastError && RETRYABLE_CODES.includes(error.code))) throw error
      if (!this.#getNewerRecord(record)) await sleep(RETRY_DELAY_MS, this.#operation.signal)
      return undefined
    }
  }
}
