import { isDeepStrictEqual } from 'node:util'
import {
  type BroadcastId,
  getStoreId,
  LIMITS,
  type ReplicationStatus,
  type RoomId,
  type StatementIndex,
  type StoreId,
  type TabId,
  type TrackerNotifications,
} from '#protocol'
import { PieceLocationIndex } from '#scheduler'
import type { MemoryBudget } from './memory-budget.ts'
import { MulticastGroup, type RoomMember } from './room-member.ts'
import { createThrottle } from './throttle.ts'

// Estimated heap sizes.
const SUBSCRIBER_BYTES = 512
const COMPLETED_STORE_BYTES = 64
const MIN_STATUS_INTERVAL_MS = 20
/** The interval grows with the subscriber count. Otherwise the message rate would be quadratic in the room size. */
const STATUS_INTERVAL_PER_SUBSCRIBER_MS = 0.5

interface StatusSubscription {
  readonly subscribers: MulticastGroup
  readonly scheduleUpdate: () => void
  /** The executors' stores that have had a complete copy since the first subscriber arrived. */
  readonly completedStores: Set<StoreId>
  /** `undefined` if the subscribers may have received different statuses. */
  lastSentStatus: ReplicationStatus | undefined
}

/** For each broadcast of a room: its piece locations, and the subscribers to its replication status. */
export class SwarmRegistry {
  readonly #room: RoomId
  readonly #statements: StatementIndex
  readonly #budget: MemoryBudget
  readonly #locationIndexes = new Map<BroadcastId, PieceLocationIndex>()
  /** The indexes that were created after the broadcast was destroyed, when its piece count is no longer known. */
  readonly #tombstoneIndexes = new WeakSet<PieceLocationIndex>()
  readonly #subscriptions = new Map<BroadcastId, StatusSubscription>()

  constructor(room: RoomId, statements: StatementIndex, budget: MemoryBudget) {
    this.#room = room
    this.#statements = statements
    this.#budget = budget
  }

  /** Returns `undefined` for an unknown broadcast. */
  getLocationIndex(id: BroadcastId): PieceLocationIndex | undefined {
    const { record } = this.#statements.getStatements(id)
    return (
      this.#locationIndexes.get(id) ??
      (record && this.#createLocationIndex(id, record.publisher, record.pieceCount))
    )
  }

  applyReport(member: RoomMember, report: TrackerNotifications['report']): void {
    const { id } = report
    const locations = this.getLocationIndex(id) ?? this.#createTombstoneIndex(id)
    // A report on a destroyed broadcast only has to show whether the tab still has a copy.
    const toSinglePiece = (pieces: unknown[] | string) => (pieces.length > 0 ? [0] : [])
    if (locations && this.#tombstoneIndexes.has(locations)) {
      report = { ...report, gained: toSinglePiece(report.gained), lost: toSinglePiece(report.lost) }
    }
    try {
      locations?.applyReport(member.id, report)
      if (report.complete && report.epoch >= this.#getEpoch(id)) this.#recordCompletedStore(id, member.id)
    } finally {
      this.reconcileBroadcast(id)
    }
  }

  /** An unknown `id` gets one status and no subscription, so that it costs no memory. */
  subscribe(member: RoomMember, id: BroadcastId): void {
    const { record, tombstone } = this.#statements.getStatements(id)
    const isKnown = record || tombstone || this.#locationIndexes.has(id) || this.#subscriptions.has(id)
    if (!isKnown) return void member.send('replicationStatus', this.#getStatus(id))
    if (!this.#subscriptions.get(id)?.subscribers.has(member)) this.#budget.allocate(SUBSCRIBER_BYTES)
    const subscription = this.#subscriptions.get(id) ?? this.#createSubscription(id)
    const status = this.#getStatus(id)
    subscription.subscribers.add(member)
    if (!isDeepStrictEqual(status, subscription.lastSentStatus)) subscription.lastSentStatus = undefined
    member.send('replicationStatus', status)
  }

  unsubscribe(member: RoomMember, id: BroadcastId): void {
    const subscription = this.#subscriptions.get(id)
    if (!subscription?.subscribers.has(member)) return
    subscription.subscribers.delete(member)
    this.#budget.free(SUBSCRIBER_BYTES)
    if (subscription.subscribers.size > 0) return
    this.#subscriptions.delete(id)
    this.#budget.free(subscription.completedStores.size * COMPLETED_STORE_BYTES)
  }

  /** Must be called after a change to the broadcast's holders or statements. */
  reconcileBroadcast(id: BroadcastId): void {
    const locations = this.#locationIndexes.get(id)
    const { record, tombstone } = this.#statements.getStatements(id)
    locations?.invalidateBefore(this.#getEpoch(id))
    // A read in progress continues after its version expires, and still needs piece locations.
    const isNeeded = record || (tombstone ? !locations?.isEmpty : locations?.isBeingRead)
    if (locations && !isNeeded) {
      locations.dispose()
      this.#locationIndexes.delete(id)
    }
    this.#subscriptions.get(id)?.scheduleUpdate()
  }

  removeMember(member: RoomMember): void {
    for (const id of this.#subscriptions.keys()) this.unsubscribe(member, id)
    for (const [id, locations] of this.#locationIndexes)
      if (locations.removeTab(member.id)) this.reconcileBroadcast(id)
  }

  #createLocationIndex(id: BroadcastId, publisher: StoreId, pieceCount: number): PieceLocationIndex {
    const locations = new PieceLocationIndex({
      publisher,
      pieceCount,
      allocate: (bytes) => this.#budget.allocate(bytes),
      free: (bytes) => this.#budget.free(bytes),
      random: Math.random,
    })
    locations.invalidateBefore(this.#getEpoch(id))
    this.#locationIndexes.set(id, locations)
    return locations
  }

  #createTombstoneIndex(id: BroadcastId): PieceLocationIndex | undefined {
    if (!this.#statements.getStatements(id).tombstone) return undefined
    const locations = this.#createLocationIndex(id, '', 1)
    this.#tombstoneIndexes.add(locations)
    return locations
  }

  #getEpoch(id: BroadcastId): number {
    const { unpersist, tombstone } = this.#statements.getStatements(id)
    return tombstone ? Number.POSITIVE_INFINITY : (unpersist?.epoch ?? 0)
  }

  #getStatus(id: BroadcastId): ReplicationStatus {
    const cumulativeStoreCount = this.#subscriptions.get(id)?.completedStores.size ?? 0
    const counts = this.#locationIndexes.get(id)?.getReplicationStatus() ?? {
      completeStoreCount: 0,
      staleTabs: 0,
      publisherPresent: false,
    }
    return { id, cumulativeStoreCount, ...counts }
  }

  #recordCompletedStore(id: BroadcastId, tab: TabId): void {
    const stores = this.#subscriptions.get(id)?.completedStores
    const store = getStoreId(tab)
    const isPublisher = store === this.#statements.getStatements(id).record?.publisher
    if (!stores || stores.has(store) || isPublisher || stores.size >= LIMITS.tabsPerRoom) return
    stores.add(store)
    this.#budget.forceAllocate(COMPLETED_STORE_BYTES)
  }

  #createSubscription(id: BroadcastId): StatusSubscription {
    const subscribers = new MulticastGroup(`${this.#room} ${id}`)
    const sendIfChanged = () => {
      const status = this.#getStatus(id)
      if (!isDeepStrictEqual(status, subscription.lastSentStatus))
        subscribers.send('replicationStatus', status)
      subscription.lastSentStatus = status
    }
    const getIntervalMs = () => MIN_STATUS_INTERVAL_MS + subscribers.size * STATUS_INTERVAL_PER_SUBSCRIBER_MS
    const subscription: StatusSubscription = {
      subscribers,
      scheduleUpdate: createThrottle(sendIfChanged, getIntervalMs),
      completedStores: new Set(),
      lastSentStatus: undefined,
    }
    this.#subscriptions.set(id, subscription)
    for (const { tab, complete } of this.#locationIndexes.get(id)?.listHolders() ?? []) {
      if (complete) this.#recordCompletedStore(id, tab)
    }
    subscription.lastSentStatus = this.#getStatus(id)
    return subscription
  }
}
