import type { BroadcastId, ReplicationStatus } from '#protocol'
import { ConditionVariable, type Operation } from '../operation.ts'
import type { StatementSync } from './statement-sync.ts'
import type { TrackerClient } from './tracker-client.ts'

interface StatusWaiter {
  readonly id: BroadcastId
  status?: ReplicationStatus
}

/** Lets operations wait on the tracker's count of a broadcast's copies. */
export class ReplicationMonitor {
  readonly #tracker: TrackerClient
  readonly #statements: StatementSync
  readonly #waiters = new Set<StatusWaiter>()
  readonly #changes = new ConditionVariable()

  constructor(tracker: TrackerClient, statements: StatementSync) {
    this.#tracker = tracker
    this.#statements = statements
    tracker.on('replicationStatus', (status) => {
      for (const waiter of this.#waiters) if (waiter.id === status.id) waiter.status = status
      this.#changes.notify()
    })
    statements.events.on('synced', () => {
      for (const { id } of this.#waiters) tracker.notify('subscribeStatus', { id, enabled: true })
    })
  }

  /** Returns the first status from now on that satisfies `predicate`. */
  async waitForStatus(
    operation: Operation,
    id: BroadcastId,
    predicate: (status: ReplicationStatus) => boolean,
  ): Promise<ReplicationStatus> {
    const waiter: StatusWaiter = { id }
    this.#waiters.add(waiter)
    if (this.#statements.isSynced) this.#tracker.notify('subscribeStatus', { id, enabled: true })
    try {
      return await operation.waitUntil(
        this.#changes,
        () => waiter.status && predicate(waiter.status) && waiter.status,
      )
    } finally {
      this.#waiters.delete(waiter)
      if (![...this.#waiters].some((other) => other.id === id)) {
        this.#tracker.notify('subscribeStatus', { id, enabled: false })
      }
    }
  }
}
