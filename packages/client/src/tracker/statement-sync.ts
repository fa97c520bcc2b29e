import { createNanoEvents } from 'nanoevents'
import pLimit from 'p-limit'
import {
  type BroadcastId,
  type Bytes,
  encodeStatementBatches,
  fromBase64,
  getStatementKey,
  type Keyring,
  parseStatement,
  type Statement,
  StatementIndex,
  sortForReplay,
  TabcastError,
  verifyStatement,
} from '#protocol'
import type { BlockManager } from '#storage'
import type { MeshState } from '../api.ts'
import { ConditionVariable } from '../operation.ts'
import type { TrackerClient } from './tracker-client.ts'

interface StatementSyncEvents {
  /** The index accepted `statement`, which made those in `dropped` obsolete. */
  added(statement: Statement, dropped: Statement[]): void
  /** The tracker has been joined and sent the statements that it lacked. Soft state can be resent now. */
  synced(): void
}

interface StatementWrites {
  readonly put: Map<string, Bytes>
  readonly remove: string[]
}

/** Keeps the tab's statement index in sync with the store and with the tracker. */
export class StatementSync {
  readonly index = new StatementIndex()
  readonly events = createNanoEvents<StatementSyncEvents>()
  readonly changes = new ConditionVariable()
  readonly #keyring: Keyring
  readonly #store: BlockManager
  readonly #tracker: TrackerClient
  readonly #warn: (cause: unknown) => void
  /** Keeps the tracker's events in order, although signatures are verified asynchronously. */
  readonly #serialize = pLimit(1)
  /** The last connection state that has passed through `#serialize`, and so follows its statements. */
  #appliedState: MeshState
  #pendingStateCount = 0
  /** The keys of the statements that the tracker has sent during the current join. */
  #receivedKeys = new Set<string>()

  constructor(keyring: Keyring, store: BlockManager, tracker: TrackerClient, warn: (cause: unknown) => void) {
    this.#keyring = keyring
    this.#store = store
    this.#tracker = tracker
    this.#warn = warn
    this.#appliedState = tracker.state
    tracker.on('challenge', () => this.#enqueue(() => this.#receivedKeys.clear()))
    tracker.on('statements', (encoded) => this.#enqueue(() => this.#handleTrackerStatements(encoded)))
    tracker.events.on('state', (state) => {
      this.#pendingStateCount++
      this.#enqueue(() => this.#applyState(state))
    })
    store.subscribeToStatements((stored) => this.#enqueue(() => this.#handleStoreStatements(stored)))
  }

  /** True while the tracker is connected and the index has all its statements. */
  get isSynced(): boolean {
    return this.#pendingStateCount === 0 && this.#appliedState === 'online' && this.#tracker.isOnline
  }

  /** True if the index is synced, or the connection has failed, so that the stored statements are all there is. */
  get isInitialSyncDone(): boolean {
    return this.isSynced || (this.#pendingStateCount === 0 && this.#appliedState === 'offline')
  }

  /** Adds statements from the store, which holds only verified ones. */
  async load(stored: Bytes[]): Promise<void> {
    const { remove } = this.#addToIndex(parseStoredStatements(stored))
    await this.#writeToStore({ put: new Map(), remove })
  }

  /** Adds verified statements, and stores them. */
  add(statements: Statement[]): Promise<void> {
    return this.#writeToStore(this.#addToIndex(statements))
  }

  /** Sends `statements` to the tracker. Does nothing while offline, because the next join resends the index. */
  async announce(statements: Statement[]): Promise<void> {
    await Promise.all(Array.from(encodeStatementBatches(statements), (batch) => this.#sendBatch(batch)))
  }

  /** The newest version of a name, even if it is destroyed. */
  getLatestId(nameHash: string): BroadcastId | undefined {
    return this.index.getVersions(nameHash).at(-1)?.id
  }

  async #sendBatch(statements: string[]): Promise<void> {
    try {
      await this.#tracker.request('addStatements', { statements })
    } catch (error) {
      if (!this.#tracker.isOnline) return
      // A tracker whose storage fails has still forwarded the statements, and retries the write.
      if (error instanceof TabcastError && error.code === 'tracker-unreachable') this.#warn(error)
      else throw error
    }
  }

  #addToIndex(statements: Statement[]): StatementWrites {
    const put = new Map<string, Bytes>()
    const remove: string[] = []
    for (const statement of statements) {
      if (!this.index.isNewStatement(statement)) continue
      const dropped = this.index.add(statement)
      put.set(getStatementKey(statement), statement.signed)
      for (const key of dropped.map(getStatementKey)) {
        put.delete(key)
        remove.push(key)
      }
      this.events.emit('added', statement, dropped)
    }
    this.changes.notify()
    return { put, remove }
  }

  async #writeToStore({ put, remove }: StatementWrites): Promise<void> {
    if (put.size + remove.length > 0) await this.#store.writeStatements(put, remove)
  }

  async #handleTrackerStatements(encoded: string[]): Promise<void> {
    const statements = encoded.flatMap((text) => parseStatement(fromBase64(text)) ?? [])
    if (this.#appliedState !== 'online') {
      for (const statement of statements) this.#receivedKeys.add(getStatementKey(statement))
    }
    const candidates = statements.filter((statement) => this.index.isNewStatement(statement))
    const isValid = await Promise.all(
      candidates.map((statement) => verifyStatement(statement, this.#keyring)),
    )
    if (this.#tracker.state === 'closed') return
    this.add(candidates.filter((_, index) => isValid[index])).catch(this.#warn)
  }

  /** Another tab of this store wrote `stored`. That tab may be offline, so this one forwards them to the tracker. */
  #handleStoreStatements(stored: Bytes[]): void {
    if (this.#tracker.state === 'closed') return
    const statements = parseStoredStatements(stored).filter((statement) =>
      this.index.isNewStatement(statement),
    )
    if (this.isSynced) this.announce(statements).catch(this.#warn)
    this.#addToIndex(statements)
  }

  #applyState(state: MeshState): void {
    this.#pendingStateCount--
    this.#appliedState = state
    this.changes.notify()
    if (!this.isSynced) return
    const missing = [...this.index.listStatements()].filter(
      (statement) => !this.#receivedKeys.has(getStatementKey(statement)),
    )
    this.#receivedKeys.clear()
    this.announce(missing).catch(this.#warn)
    this.events.emit('synced')
  }

  #enqueue(task: () => Promise<void> | void): void {
    this.#serialize(task).catch(this.#warn)
  }
}

function parseStoredStatements(stored: Bytes[]): Statement[] {
  return sortForReplay(stored.flatMap((signed) => parseStatement(signed) ?? []))
}
