import { groupVersions, ROOM_NAME_BROADCAST } from './broadcast-meta.ts'
import type { DemoPeer } from './peer.ts'

/**
 * Keeps the stores of this browser's closed tabs readable and served. Each is opened as a passive peer, and closed
 * again once this tab has every item that it lists. Several tabs can open one store at a time.
 */
export class ClosedTabRecovery {
  readonly #connectPeer: (slot: number) => Promise<DemoPeer>
  /** `undefined` for a store that was opened and is no longer needed. */
  readonly #peerBySlot = new Map<number, DemoPeer | undefined>()

  constructor(connectPeer: (slot: number) => Promise<DemoPeer>) {
    this.#connectPeer = connectPeer
  }

  get peers(): DemoPeer[] {
    return [...this.#peerBySlot.values()].filter((peer) => peer !== undefined)
  }

  /** Opens the stores in `closedSlots` that were not opened before, and closes those of tabs that have returned. */
  async setClosedSlots(closedSlots: number[]): Promise<void> {
    for (const [slot, peer] of this.#peerBySlot) {
      if (closedSlots.includes(slot)) continue
      this.#peerBySlot.delete(slot)
      await peer?.mesh.close()
    }
    const newSlots = closedSlots.filter((slot) => !this.#peerBySlot.has(slot))
    await Promise.all(newSlots.map(async (slot) => this.#peerBySlot.set(slot, await this.#connectPeer(slot))))
  }

  /** Makes the next `setClosedSlots` open every store again. */
  reset(): void {
    for (const [slot, peer] of this.#peerBySlot) if (!peer) this.#peerBySlot.delete(slot)
  }

  async closeRedundantPeers(self: DemoPeer): Promise<void> {
    for (const [slot, peer] of this.#peerBySlot) {
      // An offline store can hold removals that the tracker has not received.
      if (peer?.mesh.state !== 'online') continue
      const isRedundant = [...groupVersions(peer.broadcasts.values()).values()].every(
        ([latest]) => !latest || latest.name === ROOM_NAME_BROADCAST || self.isComplete(latest.id),
      )
      if (!isRedundant) continue
      this.#peerBySlot.set(slot, undefined)
      await peer.mesh.close()
    }
  }
}
