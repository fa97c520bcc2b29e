/** `unpersist()` and `destroy()`: Spark's `unbroadcast`. */
import {
  type BroadcastId,
  type BroadcastRecord,
  createBroadcastId,
  type Keyring,
  type Milliseconds,
  STATEMENT_FORMAT,
  type Statement,
  signStatement,
  TabcastError,
  type TabId,
} from '#protocol'
import type { DeliveryObserver } from './delivery.ts'
import { requireDriverSigner } from './errors.ts'
import type { MirrorVerifier } from './mirror/mirror-verifier.ts'
import type { Operation } from './operation.ts'
import type { Replica } from './replica/replica.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { SyncBarrier } from './sync-barrier.ts'
import type { ReplicationMonitor } from './tracker/replication-monitor.ts'
import type { StatementSync } from './tracker/statement-sync.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

interface RemoverContext {
  readonly tabId: TabId
  readonly keyring: Keyring
  readonly stallTimeoutMs: Milliseconds
  readonly tracker: TrackerClient
  readonly statements: StatementSync
  readonly syncBarrier: SyncBarrier
  readonly replication: ReplicationMonitor
  readonly replicas: ReplicaRegistry
  readonly delivery: DeliveryObserver
  readonly mirrors: MirrorVerifier
}

export class BroadcastRemover {
  readonly #context: RemoverContext

  constructor(context: RemoverContext) {
    this.#context = context
  }

  async unpersist(operation: Operation, replica: Replica): Promise<void> {
    const { keyring, statements } = this.#context
    const { record } = replica
    const signer = requireDriverSigner(keyring, 'unpersist')
    await this.#assertRefetchable(operation, replica)
    const epoch = Math.max(
      this.#context.tracker.now(),
      (statements.index.getStatements(record.id).unpersist?.epoch ?? 0) + 1,
    )
    const unpersist = signStatement(signer, { type: 'unpersist', ...getStatementHeader(record), epoch })
    await this.#applyRemoval(operation, replica, unpersist)
  }

  async destroy(operation: Operation, replica: Replica): Promise<void> {
    await this.#applyRemoval(operation, replica, this.#signTombstone(getStatementHeader(replica.record)))
  }

  /** Destroys every version of `name`, and returns the records of those that were live. */
  async destroyName(operation: Operation, name: string, blocking: boolean): Promise<BroadcastRecord[]> {
    const { keyring, tracker, syncBarrier, statements, replicas } = this.#context
    await syncBarrier.waitForInitialSync(operation)
    const nameHash = await keyring.hashName(name)
    const versions = statements.index.getVersions(nameHash)
    const latest = versions.at(-1)
    if (!latest) {
      if (!tracker.isOnline) throw tracker.getUnavailableError()
      throw new TabcastError('not-found', `The room has no broadcast named ${JSON.stringify(name)}.`)
    }
    const records = versions.flatMap(({ id }) => statements.index.getStatements(id).record ?? [])
    // The ids of expired versions are unknown, so a cascading tombstone covers them by version.
    const version = Math.max(tracker.now(), latest.version + 1)
    const header = {
      format: STATEMENT_FORMAT,
      room: keyring.room,
      id: createBroadcastId(),
      nameHash,
      version,
      floor: 0,
    } as const
    const tombstones = [
      ...records.map((record) => this.#signTombstone(getStatementHeader(record))),
      this.#signTombstone({ ...header, cascade: true }),
    ]
    await statements.add(tombstones)
    await Promise.all([replicas.waitForRemovals(), operation.wait(statements.announce(tombstones))])
    if (blocking)
      await this.waitUntilApplied(
        operation,
        records.map(({ id }) => id),
      )
    return records
  }

  /** Waits until every connected tab has applied the latest removal of each broadcast in `ids`. */
  async waitUntilApplied(operation: Operation, ids: BroadcastId[]): Promise<void> {
    const { tracker, replication, stallTimeoutMs } = this.#context
    let pending = { id: ids[0], staleTabCount: Number.POSITIVE_INFINITY }
    operation.failOnStall(stallTimeoutMs, () =>
      tracker.isOnline
        ? new TabcastError(
            'unavailable',
            `${pending.staleTabCount} tabs have not yet dropped broadcast ${pending.id}. They will when they next respond.`,
          )
        : tracker.getUnavailableError(),
    )
    for (const id of ids) {
      await replication.waitForStatus(operation, id, (status) => {
        if (id !== pending.id || status.staleTabs < pending.staleTabCount) operation.recordProgress()
        pending = { id, staleTabCount: status.staleTabs }
        return pending.staleTabCount === 0
      })
    }
  }

  #signTombstone(header: ReturnType<typeof getStatementHeader> & { cascade?: true }): Statement {
    const { keyring, tracker, tabId } = this.#context
    return signStatement(requireDriverSigner(keyring, 'destroy'), {
      type: 'tombstone',
      ...header,
      at: tracker.now(),
      by: tabId,
    })
  }

  /** Throws unless a complete copy exists that an unpersist does not drop: the publisher's, or the mirror's. */
  async #assertRefetchable(operation: Operation, replica: Replica): Promise<void> {
    const { delivery, mirrors } = this.#context
    const { record, body } = replica
    if (replica.isPublisher) await operation.wait(replica.storage.load())
    const { holders } = await delivery.getStatus(operation, replica)
    if (holders.some(({ publisher, whole }) => publisher && whole)) return

    const problem = `The executors' copies of broadcast ${record.id} may be the only ones: its publisher is not connected with a complete copy.`
    if (body.mirror === null)
      throw new TabcastError('unavailable', `${problem} Reconnect it first, or use destroy().`)
    // A sample would not do: one stale piece on the mirror makes the broadcast unreadable.
    await mirrors.confirm(operation, replica, 'all-bytes').catch((cause) => {
      operation.throwIfFailed()
      throw new TabcastError('unavailable', `${problem} ${TabcastError.from(cause).message}`, { cause })
    })
  }

  /** Applies `removal` to this tab's replica, and announces it to the room. */
  async #applyRemoval(operation: Operation, replica: Replica, removal: Statement): Promise<void> {
    const { syncBarrier, statements, replicas } = this.#context
    await syncBarrier.waitForInitialSync(operation)
    await statements.add([removal])
    await Promise.all([replicas.reconcile(replica), operation.wait(statements.announce([removal]))])
  }
}

function getStatementHeader({ format, room, id, nameHash, version, floor }: BroadcastRecord) {
  return { format, room, id, nameHash, version, floor }
}
