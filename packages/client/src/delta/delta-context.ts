import type { Codec } from '#pieces'
import type { BroadcastRecord, RecordBody } from '#protocol'
import type { ReplicaStorage } from '../replica/replica-storage.ts'
import type { DeltaCache } from './delta-cache.ts'

/** A broadcast, and the pieces of it that this tab has. */
export interface StoredVersion {
  readonly record: BroadcastRecord
  readonly body: RecordBody
  readonly storage: ReplicaStorage
}

export interface DeltaContext extends StoredVersion {
  readonly codec: Codec
  readonly cache: DeltaCache
  /** Returns this tab's replicas of the other versions of the same name. */
  readonly listOtherVersions: () => StoredVersion[]
}
