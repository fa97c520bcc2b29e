import { SharedValue } from '../browser/shared-value.ts'
import type { DownloadStates } from './peer.ts'
import type { PendingRemoval } from './removal-queue.ts'
import type { RosterMember } from './roster.ts'

/** What this browser saves about one room, beside its stores. */
export class SavedRoomState {
  readonly ownStoreIds: SharedValue<string[]>
  readonly people: SharedValue<RosterMember[]>
  readonly pendingRemovals: SharedValue<PendingRemoval[]>
  readonly #keyPrefix: string

  constructor(executorKey: string) {
    this.#keyPrefix = `tabcast:room:${executorKey}`
    this.ownStoreIds = new SharedValue<string[]>(`${this.#keyPrefix}:own-stores`, [])
    this.people = new SharedValue<RosterMember[]>(`${this.#keyPrefix}:people`, [])
    this.pendingRemovals = new SharedValue<PendingRemoval[]>(`${this.#keyPrefix}:removals`, [])
  }

  openDownloadStates(slot: number): SharedValue<DownloadStates> {
    return new SharedValue(`${this.#keyPrefix}:downloads:${slot}`, {})
  }

  async delete(slots: number[]): Promise<void> {
    const values = [
      this.ownStoreIds,
      this.people,
      this.pendingRemovals,
      ...slots.map((slot) => this.openDownloadStates(slot)),
    ]
    await Promise.all(values.map((value) => value.delete()))
  }
}
