import pLimit from 'p-limit'
import type { Mesh } from 'tabcast'
import { getRoomName, type RoomList, type SavedRoom } from '../browser/room-list.ts'
import { saveLabel } from '../browser/tab-labels.ts'
import type { TabSlotAllocator } from '../browser/tab-slots.ts'
import { ExperimentController } from '../experiments/experiment-controller.ts'
import { ShareController } from '../files/share-controller.ts'
import { describeError } from '../tasks/describe-error.ts'
import type { Feedback } from '../tasks/feedback.ts'
import { getItemKey, getTitle, ROOM_NAME_BROADCAST } from './broadcast-meta.ts'
import { listItems, type RoomItem } from './items.ts'
import { type PendingRemoval, RemovalQueue } from './removal-queue.ts'
import { RoomPeers } from './room-peers.ts'
import { SavedRoomState } from './room-state.ts'
import { StatusPoller } from './status-poller.ts'

const STATUS_INTERVAL_MS = 700
const STORE_SCAN_INTERVAL_MS = 3000

export interface RoomSessionContext {
  readonly slot: number
  readonly slots: TabSlotAllocator
  readonly roomList: RoomList
  readonly feedback: Feedback
}

/** This tab's membership of one room: its items, its roster, and what a user can do there. */
export class RoomSession {
  room: SavedRoom
  readonly peers: RoomPeers
  readonly poller: StatusPoller
  readonly removals: RemovalQueue
  readonly sharing: ShareController
  readonly experiments: ExperimentController
  readonly feedback: Feedback
  readonly #context: RoomSessionContext
  readonly #removalMutex = pLimit(1)
  #selectedKey: string | undefined
  #subscribedMesh: Mesh | undefined
  #isClosed = false

  private constructor(
    context: RoomSessionContext,
    room: SavedRoom,
    savedState: SavedRoomState,
    peers: RoomPeers,
  ) {
    const { feedback } = context
    this.#context = context
    this.room = room
    this.peers = peers
    this.feedback = feedback
    this.poller = new StatusPoller(savedState, this.mesh.isDriver)
    this.removals = new RemovalQueue(savedState.pendingRemovals, (message) => feedback.showNotice(message))
    const publish: Mesh['broadcast'] = async (value, options) => {
      const broadcast = await this.mesh.broadcast(value, options)
      this.selectItem(getItemKey(broadcast))
      return broadcast
    }
    this.sharing = new ShareController({ publish, feedback, listItems: () => this.items })
    this.experiments = new ExperimentController(peers, publish)
    this.#subscribe()
    this.#repeat(STATUS_INTERVAL_MS, () =>
      this.poller.poll(
        this.mesh,
        this.items.map(({ latest }) => latest),
        this.selectedItem?.latest,
      ),
    )
    // A save can be reading from a closed tab's store, and an unpersist needs the publisher's.
    this.#repeat(STORE_SCAN_INTERVAL_MS, () => peers.refresh(!this.#isBusy))
  }

  static async open(context: RoomSessionContext, room: SavedRoom): Promise<RoomSession> {
    const savedState = new SavedRoomState(room.executorKey)
    await Promise.all([savedState.people.refresh(), savedState.pendingRemovals.refresh()])
    const peers = await RoomPeers.connect({
      ...context,
      room,
      savedState,
      onChange: context.feedback.onChange,
    })
    return new RoomSession(context, room, savedState, peers)
  }

  get mesh(): Mesh {
    return this.peers.self.mesh
  }

  get name(): string {
    return getRoomName(this.room)
  }

  get items(): RoomItem[] {
    return listItems(this.peers.persistent)
  }

  /** Defaults to the newest item, and then stays there when others arrive. */
  get selectedItem(): RoomItem | undefined {
    const { items } = this
    const item = items.find(({ key }) => key === this.#selectedKey) ?? items[0]
    this.#selectedKey = item?.key
    return item
  }

  get isUnsafeToClose(): boolean {
    return this.#isBusy || this.items.some((item) => this.isOnlySource(item))
  }

  get #isBusy(): boolean {
    return this.feedback.tasks.size > 0 || this.removals.pending.length > 0
  }

  selectItem(key: string): void {
    this.#selectedKey = key
    this.feedback.onChange()
  }

  /** Whether someone may still need `item`, and no other browser in the room can supply it. */
  isOnlySource(item: RoomItem): boolean {
    return this.#isLastKnownCopy(item) && !this.poller.roster.isDelivered(item.latest.id)
  }

  /** The titles of the items that are complete here and, as far as is known, in no other browser. */
  listLastCopies(): string[] {
    return this.items.filter((item) => this.#isLastKnownCopy(item)).map(({ title }) => title)
  }

  resumeDownload({ latest }: RoomItem): void {
    for (const peer of this.peers.active) peer.resumeDownload(latest.id)
  }

  async removeItem(type: PendingRemoval['type'], item: RoomItem): Promise<void> {
    await this.removals.add(type, item)
    this.feedback.onChange()
    await this.#flushRemovals()
  }

  async renameRoom(title: string): Promise<void> {
    await this.mesh.broadcast(title, { name: ROOM_NAME_BROADCAST, meta: { title }, keepVersions: 1 })
  }

  /** A mesh's label is fixed, so the tab reconnects once its publishes and saves have ended. */
  async renameTab(label: string): Promise<void> {
    if (label === this.mesh.label) return
    await saveLabel(this.#context.slot, label)
    await this.feedback.waitForTasks()
    await this.peers.reconnect()
    this.#subscribe()
  }

  async clearStorage(): Promise<void> {
    await this.feedback.waitForTasks()
    await this.peers.clearStores()
    this.#subscribe()
  }

  async close(): Promise<void> {
    this.#isClosed = true
    for (const task of this.feedback.tasks) task.cancel()
    await this.experiments.race?.stop('This tab left the room.')
    await this.peers.close()
  }

  #isLastKnownCopy({ isSample, readable }: RoomItem): boolean {
    if (isSample || !readable) return false
    return this.mesh.state !== 'online' || !this.poller.roster.hasRemoteCopy(readable.id)
  }

  /** Listens to the current mesh, which a rename or a clear replaces. */
  #subscribe(): void {
    const { mesh, feedback } = this
    if (mesh === this.#subscribedMesh) return
    this.#subscribedMesh = mesh
    mesh.on('warning', (warning) => feedback.showNotice(describeError(warning)))
    mesh.on('state', (state) => state === 'online' && feedback.reportFailure(this.#flushRemovals()))
    mesh.on(
      'broadcast',
      ({ name }) => name === ROOM_NAME_BROADCAST && feedback.reportFailure(this.#syncRoomName()),
    )
    mesh.on('removed', ({ id, reason }) => {
      this.poller.roster.deleteBroadcast(id)
      if (reason === 'unpersisted') feedback.reportFailure(this.peers.reopenClosedTabs())
    })
    feedback.reportFailure(Promise.all([this.#flushRemovals(), this.#syncRoomName()]))
  }

  #flushRemovals(): Promise<void> {
    return this.#removalMutex(async () => {
      if (this.removals.pending.some(({ type }) => type === 'unpersist')) await this.peers.reopenClosedTabs()
      await this.removals.flush(this.mesh)
    })
  }

  /** Saves the published room name. If there is none, a driver publishes the saved one. */
  async #syncRoomName(): Promise<void> {
    const published = (await this.mesh.list()).findLast(({ name }) => name === ROOM_NAME_BROADCAST)
    if (published) {
      this.room = { ...this.room, name: getTitle(published) }
      await this.#context.roomList.rename(this.room, this.name)
    } else if (this.room.name && this.mesh.isDriver) await this.renameRoom(this.room.name)
  }

  #repeat(intervalMs: number, action: () => Promise<unknown>): void {
    if (this.#isClosed) return
    this.feedback.reportFailure(
      action().finally(() => setTimeout(() => this.#repeat(intervalMs, action), intervalMs)),
    )
  }
}
