import type { Milliseconds, TabId } from '#protocol'
import type { SchedulerCommand } from '../events.ts'
import type { RandomSource } from '../random.ts'
import { UplinkEstimator } from '../upload/uplink-estimator.ts'
import { Deadline } from './deadline.ts'
import { LinkState } from './link-state.ts'

/** The scheduler's state that all of a tab's broadcasts share. */
export class TabState {
  readonly self: TabId
  readonly random: RandomSource
  readonly uplink = new UplinkEstimator()
  readonly links = new Map<TabId, LinkState>()
  /** The commands of the current turn. */
  readonly commands: SchedulerCommand[] = []
  /** For the components that run in every turn. */
  readonly deadline: Deadline = new Deadline(this)
  nowMs: Milliseconds = 0
  /** When a required piece of any broadcast last arrived. */
  lastArrivalAtMs: Milliseconds = -Infinity
  /** The smoothed time from a batch's arrival to its verification. */
  verifyMs: Milliseconds = 0
  /** How many broadcasts have missing pieces. */
  readCount = 0

  constructor(self: TabId, random: RandomSource) {
    this.self = self
    this.random = random
  }

  acquireLink(peer: TabId): LinkState {
    const link = this.links.get(peer) ?? new LinkState()
    this.links.set(peer, link)
    link.referenceCount++
    return link
  }

  releaseLink(peer: TabId): void {
    const link = this.links.get(peer)
    if (link && --link.referenceCount === 0) this.links.delete(peer)
  }
}
