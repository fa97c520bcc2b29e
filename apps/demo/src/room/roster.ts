import type { BroadcastStatus, TabInfo } from 'tabcast'
import { CLOSED_TAB_SUFFIX } from '../browser/tab-labels.ts'

const STUCK_TIMEOUT_MS = 8000
/** A reader is behind if it trails the median by more than this fraction of the pieces. */
const BEHIND_THRESHOLD = 0.25

/** In display order: those that need attention come first. */
const HOLDER_STATUSES = ['stuck', 'left', 'behind', 'idle', 'receiving', 'complete', 'publisher'] as const
export type HolderStatus = (typeof HOLDER_STATUSES)[number]

/** One store in the room. A store's id outlives a reload, unlike a tab's. */
export interface RosterMember {
  readonly storeId: string
  label: string
  /** The last known progress from 0 to 1, keyed by broadcast id. */
  fractions: Record<string, number>
}

export interface RosterEntry {
  readonly member: RosterMember
  readonly status: HolderStatus
  readonly fraction: number
}

interface HolderActivity {
  readonly isPublisher: boolean
  readonly isReading: boolean
  readonly lastProgressAtMs: number
}

export function parseStoreId(tabId: string): string {
  return tabId.slice(0, tabId.indexOf('.'))
}

/** Tracks who has how much of each broadcast, from successive tracker responses. */
export class Roster {
  /** The stores of this browser. They are not people, and their copies are not backups. */
  ownStoreIds: ReadonlySet<string> = new Set()
  readonly #members: Map<string, RosterMember>
  readonly #keepsDeparted: boolean
  #presentStoreIds = new Set<string>()
  /** Keyed by broadcast id, then by store id. */
  readonly #activities = new Map<string, Map<string, HolderActivity>>()

  constructor(savedMembers: RosterMember[], keepsDeparted: boolean) {
    this.#members = new Map(savedMembers.map((member) => [member.storeId, member]))
    this.#keepsDeparted = keepsDeparted
  }

  /** The members in other browsers, present or not, ordered by label. */
  get people(): RosterMember[] {
    return [...this.#members.values()].filter((member) => this.#isPerson(member)).sort(compareLabels)
  }

  isPresent({ storeId }: RosterMember): boolean {
    return this.#presentStoreIds.has(storeId)
  }

  hasStatus(id: string): boolean {
    return this.#activities.has(id)
  }

  updateTabs(tabs: TabInfo[]): void {
    this.#presentStoreIds = new Set(tabs.map(({ id }) => parseStoreId(id)))
    for (const { id, label } of tabs) {
      const storeId = parseStoreId(id)
      this.#members.set(storeId, { fractions: {}, ...this.#members.get(storeId), storeId, label })
    }
    for (const member of this.#members.values()) {
      if (!this.#keepsDeparted || !this.#isPerson(member)) this.removeDeparted(member)
    }
  }

  /** `status` must be older than the last `updateTabs`, or a tab that left in between would drop to 0. */
  updateStatus(id: string, { holders, pieceCount }: BroadcastStatus, nowMs: number): void {
    const holderByStoreId = new Map(holders.map((holder) => [parseStoreId(holder.tab), holder]))
    const activities = new Map<string, HolderActivity>()
    for (const member of this.#members.values()) {
      const holder = holderByStoreId.get(member.storeId)
      if (!holder && !this.isPresent(member)) continue
      // A holder with every piece is not complete until they are on its disk.
      const fraction = holder?.whole ? 1 : Math.min(0.999, (holder?.pieces ?? 0) / pieceCount)
      const previous = this.#activities.get(id)?.get(member.storeId)
      const isStalled = previous?.isReading && fraction === member.fractions[id]
      member.fractions[id] = fraction
      activities.set(member.storeId, {
        isPublisher: holder?.publisher ?? false,
        isReading: holder?.reading ?? false,
        lastProgressAtMs: isStalled ? previous.lastProgressAtMs : nowMs,
      })
    }
    this.#activities.set(id, activities)
  }

  removeDeparted(member: RosterMember): void {
    if (!this.isPresent(member)) this.#members.delete(member.storeId)
  }

  /** Forgets all progress on `id`. Departed members drop their copies when they return. */
  deleteBroadcast(id: string): void {
    this.#activities.delete(id)
    for (const { fractions } of this.#members.values()) delete fractions[id]
  }

  listEntries(id: string, nowMs: number): RosterEntry[] {
    const activities = this.#activities.get(id)
    const members = [...this.#members.values()]
    const readerFractions = members
      .filter((member) => this.isPresent(member) && !activities?.get(member.storeId)?.isPublisher)
      .map(({ fractions }) => fractions[id] ?? 0)
    const median = readerFractions.sort((a, b) => a - b)[Math.floor(readerFractions.length / 2)] ?? 0
    const getStatus = (member: RosterMember, fraction: number): HolderStatus => {
      const activity = activities?.get(member.storeId)
      if (fraction === 1) return activity?.isPublisher ? 'publisher' : 'complete'
      if (!this.isPresent(member)) return 'left'
      if (!activity?.isReading) return 'idle'
      if (nowMs - activity.lastProgressAtMs >= STUCK_TIMEOUT_MS) return 'stuck'
      return median - fraction > BEHIND_THRESHOLD ? 'behind' : 'receiving'
    }
    return members
      .sort(compareLabels)
      .map((member) => {
        const fraction = member.fractions[id] ?? 0
        return { member, fraction, status: getStatus(member, fraction) }
      })
      .sort((a, b) => HOLDER_STATUSES.indexOf(a.status) - HOLDER_STATUSES.indexOf(b.status))
  }

  /** Whether another browser that is in the room now has all of `id`. */
  hasRemoteCopy(id: string): boolean {
    return [...this.#members.values()].some(
      (member) =>
        member.fractions[id] === 1 && this.isPresent(member) && !this.ownStoreIds.has(member.storeId),
    )
  }

  /** Whether there are people, and all of them have all of `id`. */
  isDelivered(id: string): boolean {
    const people = [...this.#members.values()].filter((member) => this.#isPerson(member))
    return people.length > 0 && people.every(({ fractions }) => fractions[id] === 1)
  }

  #isPerson({ storeId, label }: RosterMember): boolean {
    return !this.ownStoreIds.has(storeId) && !label.endsWith(CLOSED_TAB_SUFFIX)
  }
}

const collator = new Intl.Collator(undefined, { numeric: true })
const compareLabels = (a: RosterMember, b: RosterMember) => collator.compare(a.label, b.label)
