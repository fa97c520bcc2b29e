import type { BroadcastId, Milliseconds } from '#protocol'
import type { LinkRoute } from '../events.ts'

const MAX_CONNECTING_MS = 2000

/** What is known of the link to one peer, over all the broadcasts that use it. */
export class LinkState {
  referenceCount = 0
  route: LinkRoute = 'direct'
  reroutedAtMs: Milliseconds = -Infinity
  /** The lowest one-way delay of a batch. It includes the offset between the two clocks. */
  minTransitMs: Milliseconds = Infinity
  /** Batches that the network has not yet taken, and their estimated size. */
  unsentBatchCount = 0
  unsentBytes = 0
  unacknowledgedBatchCount = 0
  /** An ack is overdue, so the peer gets no more batches until it has acknowledged all. */
  isAckOverdue = false
  /** When the peer last pushed a batch as a super-seeder. */
  lastPushAtMs: Milliseconds = -Infinity

  #lastDelivery = { id: '', atMs: -Infinity }
  /** The last delivery of a broadcast other than that of `#lastDelivery`. */
  #previousDeliveryAtMs: Milliseconds = -Infinity

  /** Delays on one route say nothing about another. */
  setRoute(route: LinkRoute, nowMs: Milliseconds): void {
    if (route === this.route) return
    this.route = route
    this.reroutedAtMs = nowMs
    this.minTransitMs = Infinity
  }

  /** Returns the time from which timeouts of broadcast `id` may count: before it, the link explains the wait. */
  getTimeoutStart(id: BroadcastId): Milliseconds {
    return this.route === 'connecting'
      ? this.reroutedAtMs + MAX_CONNECTING_MS
      : Math.max(this.reroutedAtMs, this.getOtherDeliveryTime(id))
  }

  recordDelivery(id: BroadcastId, atMs: Milliseconds): void {
    if (id !== this.#lastDelivery.id) this.#previousDeliveryAtMs = this.#lastDelivery.atMs
    this.#lastDelivery = { id, atMs }
  }

  /** When the peer last delivered a batch of a broadcast other than `id`, which then only waits for its turn. */
  getOtherDeliveryTime(id: BroadcastId): Milliseconds {
    return id === this.#lastDelivery.id ? this.#previousDeliveryAtMs : this.#lastDelivery.atMs
  }
}
