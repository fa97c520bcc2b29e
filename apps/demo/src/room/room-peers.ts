import pLimit from 'p-limit'
import { deleteStore } from 'tabcast'
import { type DemoStore, formatStoreName, listDemoStores } from '../browser/demo-stores.ts'
import { getTrackerUrl } from '../browser/room-address.ts'
import type { SavedRoom } from '../browser/room-list.ts'
import { CLOSED_TAB_SUFFIX, loadLabel } from '../browser/tab-labels.ts'
import type { TabSlotAllocator } from '../browser/tab-slots.ts'
import { ROOM_NAME_BROADCAST } from './broadcast-meta.ts'
import { ClosedTabRecovery } from './closed-tab-recovery.ts'
import { DemoPeer, type DemoPeerOptions } from './peer.ts'
import type { SavedRoomState } from './room-state.ts'
import { parseStoreId } from './roster.ts'

/** Executors get a new store each time, so the list of this browser's store ids is truncated. */
const MAX_OWN_STORE_IDS = 500

export interface RoomPeersContext {
  readonly room: SavedRoom
  readonly slot: number
  readonly slots: TabSlotAllocator
  readonly savedState: SavedRoomState
  readonly onChange: () => void
}

/** The meshes that this page has in one room, and their stores. */
export class RoomPeers {
  self: DemoPeer
  /** Ordered by number. */
  executors: DemoPeer[] = []
  /** The bytes that this browser stores for the room. `undefined` until the first scan. */
  usage: { ownBytes: number; otherTabsBytes: number } | undefined
  /** The number of this browser's other tabs in the room. */
  otherTabCount = 0
  readonly #context: RoomPeersContext
  readonly #recovery: ClosedTabRecovery
  /** Serializes the operations that open, close or delete stores. */
  readonly #mutex = pLimit(1)
  /** The stores of this page and of closed tabs, as of the last scan. */
  #ownStores: DemoStore[] = []

  private constructor(context: RoomPeersContext, self: DemoPeer) {
    this.#context = context
    this.self = self
    this.#recovery = new ClosedTabRecovery((slot) => connectSlot(context, slot))
  }

  static async connect(context: RoomPeersContext): Promise<RoomPeers> {
    const peers = new RoomPeers(context, await connectSlot(context, context.slot))
    context.slots.roomId = peers.self.mesh.roomId
    await peers.#scanStores()
    return peers
  }

  /** This tab, then the executors in its page. */
  get active(): DemoPeer[] {
    return [this.self, ...this.executors]
  }

  /** This tab, then the open stores of closed tabs. */
  get persistent(): DemoPeer[] {
    return [this.self, ...this.#recovery.peers]
  }

  /** Measures the stores and opens those of closed tabs. With `canClose`, first closes those no longer needed. */
  refresh(canClose: boolean): Promise<void> {
    return this.#mutex(async () => {
      if (this.self.mesh.state === 'closed') return
      if (canClose) await this.#recovery.closeRedundantPeers(this.self)
      await this.#scanStores()
    })
  }

  /** Opens every closed tab's store again: an unpersist needs the publisher's, which then has the only copy. */
  reopenClosedTabs(): Promise<void> {
    this.#recovery.reset()
    return this.refresh(false)
  }

  addExecutors(numbers: number[]): Promise<void> {
    const { room, slot } = this.#context
    const addExecutor = async (number: number) => {
      const options = {
        key: room.executorKey,
        store: formatStoreName(slot, number),
        label: `Executor ${number}`,
      }
      const executor = await connectPeer(this.#context, options)
      this.executors = [...this.executors, executor].sort((a, b) =>
        a.store.localeCompare(b.store, 'en', { numeric: true }),
      )
    }
    return this.#mutex(async () => void (await Promise.all(numbers.map(addExecutor))))
  }

  async removeExecutor(executor: DemoPeer): Promise<void> {
    this.executors = this.executors.filter((other) => other !== executor)
    await executor.mesh.close()
    await deleteStore({ name: executor.store, room: executor.mesh.roomId })
  }

  /** Replaces this tab's mesh with one that has the slot's current label. Downloads resume. */
  reconnect(): Promise<void> {
    return this.#mutex(async () => {
      await this.self.mesh.close()
      this.self = await connectSlot(this.#context, this.#context.slot)
    })
  }

  /** Deletes what this page and closed tabs have stored for the room. Nothing is downloaded again until resumed. */
  clearStores(): Promise<void> {
    return this.#mutex(async () => {
      const { self } = this
      await this.#scanStores()
      await Promise.all(this.active.map((peer) => peer.evictAll()))
      await this.#recovery.setClosedSlots([])
      await this.#deleteStores(this.#ownStores.filter(({ slot }) => slot !== this.#context.slot))
      // Eviction keeps the store's id, by which rosters know this tab, but it spares published copies.
      const hasPublished = [...self.broadcasts.values()].some(
        (broadcast) => self.isPublisher(broadcast) && broadcast.name !== ROOM_NAME_BROADCAST,
      )
      if (hasPublished) {
        await self.mesh.close()
        await deleteStore({ name: self.store, room: self.mesh.roomId })
        this.self = await connectSlot(this.#context, this.#context.slot)
      }
      await this.#scanStores()
    })
  }

  close(): Promise<void> {
    return this.#mutex(async () => {
      await this.#recovery.setClosedSlots([])
      await Promise.all([this.self.mesh.close(), ...this.executors.map((peer) => this.removeExecutor(peer))])
    })
  }

  /** Deletes all that this browser has stored for the room. Call it after `close()`. */
  async deleteRoomData(): Promise<void> {
    await this.#deleteStores(await this.#listRoomStores())
    await this.#context.savedState.delete([this.#context.slot])
  }

  async #scanStores(): Promise<void> {
    const { slot, slots, onChange } = this.#context
    // Stores are listed first: a tab claims its slot before it creates a store.
    const stores = await this.#listRoomStores()
    const otherTabs = (await slots.findOtherTabs()).filter(({ roomId }) => !roomId || roomId === slots.roomId)
    const isOwn = (store: DemoStore) =>
      store.slot === slot || otherTabs.every((tab) => tab.slot !== store.slot)
    const isAbandoned = (store: DemoStore) =>
      isOwn(store) && store.isExecutor && !this.executors.some((executor) => executor.store === store.name)
    const sumBytes = (selected: DemoStore[]) => selected.reduce((sum, { bytes }) => sum + bytes, 0)
    this.#ownStores = stores.filter((store) => isOwn(store) && !isAbandoned(store))
    this.otherTabCount = otherTabs.length
    this.usage = {
      ownBytes: sumBytes(this.#ownStores),
      otherTabsBytes: sumBytes(stores.filter((store) => !isOwn(store))),
    }
    // An executor's store holds only copies of what its tab has. A frozen tab would block the deletion.
    for (const store of stores.filter(isAbandoned)) deleteStore(store).catch(() => {})
    await this.#recovery.setClosedSlots(
      this.#ownStores.map((store) => store.slot).filter((other) => other !== slot),
    )
    onChange()
  }

  async #listRoomStores(): Promise<DemoStore[]> {
    return (await listDemoStores()).filter(({ room }) => room === this.self.mesh.roomId)
  }

  async #deleteStores(stores: DemoStore[]): Promise<void> {
    const { savedState } = this.#context
    await Promise.all(
      stores.flatMap((store) => [deleteStore(store), savedState.openDownloadStates(store.slot).delete()]),
    )
  }
}

/** Connects the store of `slot`: this tab's, or passively a closed tab's. */
async function connectSlot(context: RoomPeersContext, slot: number): Promise<DemoPeer> {
  const { room, savedState } = context
  const isPassive = slot !== context.slot
  return connectPeer(context, {
    key: room.driverKey ?? room.executorKey,
    store: formatStoreName(slot),
    label: (await loadLabel(slot)) + (isPassive ? CLOSED_TAB_SUFFIX : ''),
    savedStates: savedState.openDownloadStates(slot),
    isPassive,
  })
}

async function connectPeer(
  { savedState, onChange }: RoomPeersContext,
  options: Omit<DemoPeerOptions, 'tracker' | 'onChange'>,
): Promise<DemoPeer> {
  const peer = await DemoPeer.connect({ ...options, tracker: getTrackerUrl(), onChange })
  const storeId = parseStoreId(peer.mesh.tabId)
  await savedState.ownStoreIds.update((ids) => [...new Set([storeId, ...ids])].slice(0, MAX_OWN_STORE_IDS))
  return peer
}
