import type { Broadcast, Mesh, TabInfo } from 'tabcast'
import { CLOSED_TAB_SUFFIX } from '../browser/tab-labels.ts'
import type { SavedRoomState } from './room-state.ts'
import { Roster } from './roster.ts'

/** Beside the selected broadcast, so that the cost of a poll does not grow with the number of items. */
const BROADCASTS_PER_POLL = { driver: 8, executor: 1 }

/** Returns the tabs in the room, without the meshes that serve closed tabs' stores. */
export async function listOpenTabs(mesh: Mesh, signal?: AbortSignal): Promise<TabInfo[]> {
  return excludeClosedTabs(await mesh.tabs({ signal }))
}

/** Feeds the roster from the tracker, and saves it for a driver. */
export class StatusPoller {
  /** 0 until the first poll. */
  tabCount = 0
  readonly roster: Roster
  readonly #savedState: SavedRoomState
  #nextIndex = 0
  #savedJson = ''

  /** `savedState.people` must be loaded. */
  constructor(savedState: SavedRoomState, isDriver: boolean) {
    this.#savedState = savedState
    this.roster = new Roster(savedState.people.value, isDriver)
  }

  async poll(mesh: Mesh, broadcasts: Broadcast[], selected: Broadcast | undefined): Promise<void> {
    if (mesh.state !== 'online') return
    const batchSize = BROADCASTS_PER_POLL[mesh.isDriver ? 'driver' : 'executor']
    if (this.#nextIndex >= broadcasts.length) this.#nextIndex = 0
    const batch = new Set([selected, ...broadcasts.slice(this.#nextIndex, this.#nextIndex + batchSize)])
    this.#nextIndex += batchSize
    // A request fails if the tracker or the broadcast has just gone, and the page reports both elsewhere.
    const statuses = await Promise.all(
      [...batch].map(
        async (broadcast) => [broadcast?.id, await broadcast?.status().catch(() => undefined)] as const,
      ),
    )
    const tabs = await mesh.tabs().catch(() => undefined)
    if (!tabs) return
    this.tabCount = excludeClosedTabs(tabs).length
    this.roster.ownStoreIds = new Set(await this.#savedState.ownStoreIds.refresh())
    this.roster.updateTabs(tabs)
    for (const [id, status] of statuses)
      if (id && status) this.roster.updateStatus(id, status, performance.now())
    if (mesh.isDriver) this.savePeople()
  }

  savePeople(): void {
    const { people } = this.roster
    const json = JSON.stringify(people)
    if (json !== this.#savedJson) this.#savedState.people.save(people)
    this.#savedJson = json
  }
}

function excludeClosedTabs(tabs: TabInfo[]): TabInfo[] {
  return tabs.filter(({ label }) => !label.endsWith(CLOSED_TAB_SUFFIX))
}
