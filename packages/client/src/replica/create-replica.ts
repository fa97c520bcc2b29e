import type { Codec } from '#pieces'
import { type BroadcastRecord, getStoreId, type RecordBody, type TabId } from '#protocol'
import type { StoredBroadcast } from '#storage'
import type { TransferCounters } from '../counters.ts'
import type { DeltaCache } from '../delta/delta-cache.ts'
import type { ClientConfig } from '../options.ts'
import { AvailabilityReporter } from '../tracker/availability-reporter.ts'
import type { StatementSync } from '../tracker/statement-sync.ts'
import type { TelemetryClient } from '../tracker/telemetry-client.ts'
import type { TrackerClient } from '../tracker/tracker-client.ts'
import { HttpMirrorClient } from './http-mirror-client.ts'
import type { PeerMultiplexer } from './peer-multiplexer.ts'
import { PieceTransfer } from './piece-transfer.ts'
import { Replica } from './replica.ts'
import { ReplicaStorage } from './replica-storage.ts'
import type { SchedulerRunner } from './scheduler-runner.ts'
import type { TrackerManifestStore } from './tracker-manifest-store.ts'

interface ReplicaDependencies {
  readonly tabId: TabId
  readonly config: Pick<ClientConfig, 'stallTimeoutMs'>
  readonly codec: Codec
  readonly deltaCache: DeltaCache
  readonly listByName: (name: string) => Replica[]
  readonly scheduler: SchedulerRunner
  readonly fetch: typeof fetch
  readonly tracker: TrackerClient
  readonly statements: StatementSync
  readonly manifests: TrackerManifestStore
  readonly multiplexer: PeerMultiplexer
  readonly telemetry: TelemetryClient
  readonly counters: TransferCounters
  readonly warn: (cause: unknown) => void
}

/** Constructs the per-broadcast objects, as `connect.ts` constructs the per-tab ones. */
export function createReplica(
  dependencies: ReplicaDependencies,
  record: BroadcastRecord,
  body: RecordBody,
  stored: StoredBroadcast,
): Replica {
  const { tabId, config, codec, tracker, statements, manifests, multiplexer, telemetry, counters, warn } =
    dependencies
  const storage = new ReplicaStorage(stored, record, body)
  const reporter = new AvailabilityReporter(tracker, statements, record.id, storage)
  const createMirror = (url: string) =>
    new HttpMirrorClient({
      id: record.id,
      body,
      url,
      manifests,
      fetch: dependencies.fetch,
      stallTimeoutMs: config.stallTimeoutMs,
    })
  const listOtherVersions = () =>
    body.name === null
      ? []
      : dependencies.listByName(body.name).filter((replica) => replica.record.id !== record.id)
  const transfer = new PieceTransfer({
    deltaContext: { record, body, storage, codec, cache: dependencies.deltaCache, listOtherVersions },
    scheduler: dependencies.scheduler,
    record,
    body,
    storage,
    createMirror,
    codec,
    tracker,
    multiplexer,
    telemetry,
    counters,
    warn,
  })
  const isPublisher = record.publisher === getStoreId(tabId)
  return new Replica({ record, body, isPublisher, storage, transfer, reporter, telemetry, counters })
}
