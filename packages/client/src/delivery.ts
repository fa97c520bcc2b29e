/** `status()` and `delivered()`: the tracker's view of a broadcast's copies. */
import { getStoreId } from '#protocol'
import type { BroadcastStatus } from './api.ts'
import type { Operation } from './operation.ts'
import type { Replica } from './replica/replica.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { SyncBarrier } from './sync-barrier.ts'
import type { ReplicationMonitor } from './tracker/replication-monitor.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

interface DeliveryContext {
  readonly tracker: TrackerClient
  readonly syncBarrier: SyncBarrier
  readonly replication: ReplicationMonitor
  readonly replicas: ReplicaRegistry
}

export class DeliveryObserver {
  readonly #context: DeliveryContext

  constructor(context: DeliveryContext) {
    this.#context = context
  }

  async getStatus(operation: Operation, { record, reporter }: Replica): Promise<BroadcastStatus> {
    const { tracker, syncBarrier } = this.#context
    await syncBarrier.waitUntilSynced(operation)
    reporter.flush()
    const reports = await operation.wait(tracker.request('listHolders', { id: record.id }))
    const holders = reports.map(({ complete, ...report }) => ({
      ...report,
      whole: complete,
      publisher: getStoreId(report.tab) === record.publisher,
    }))
    return { pieceCount: record.pieceCount, holders }
  }

  async waitUntilDelivered(
    operation: Operation,
    replica: Replica,
    { executors, departed }: { executors: number; departed: boolean },
  ): Promise<void> {
    const { replicas, replication } = this.#context
    operation.defer(
      replicas.events.on('removed', () => {
        const error = replicas.getRemovalError(replica.record)
        if (error) operation.fail(error)
      }),
    )
    await replication.waitForStatus(operation, replica.record.id, (status) => {
      const localCopyCount = Number(!replica.isPublisher && replica.storage.isComplete)
      return (
        (departed ? status.cumulativeStoreCount : status.completeStoreCount) - localCopyCount >= executors
      )
    })
  }
}
