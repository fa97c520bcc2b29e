import { MiB, type Milliseconds } from '#protocol'
import type { SwarmState } from '../state/swarm-state.ts'
import type { TabState } from '../state/tab-state.ts'

/** This many reads are always active. More are while they miss few bytes in all, which hides their handshakes. */
const MIN_ACTIVE_READS = 3
const MAX_ACTIVE_READS = 32
const MIN_ACTIVE_BYTES = 2 * MiB
/** A read does not wait for reads that miss this many times as many bytes. */
const OVERTAKE_FACTOR = 4
/** An active read that has received nothing for this long no longer holds up others. */
const STALL_MS = 2000
const POLL_INTERVAL_MS = 100

const getMissingBytes = ({ missingPieces, options }: SwarmState): number =>
  missingPieces.size * options.pieceBytes

/**
 * Bounds how many broadcasts a tab fetches at once. The smallest queued read goes first, so readers of the same
 * broadcasts fetch them in the same order and can trade pieces. A stream that waits for its next bytes never queues.
 */
export class ReadQueue {
  readonly #tab: TabState
  readonly #activationTimes = new Map<SwarmState, Milliseconds>()
  readonly #queued = new Set<SwarmState>()
  #nextPollAtMs: Milliseconds = 0

  constructor(tab: TabState) {
    this.#tab = tab
  }

  /** Updates `swarm.isQueued` after an event. */
  updateRead(swarm: SwarmState): void {
    if (!swarm.isReading) {
      this.removeRead(swarm)
    } else if (!this.#activationTimes.has(swarm)) {
      const isStreaming = swarm.priorityPieces.some((piece) => piece >= swarm.options.manifestPieceCount)
      if (isStreaming || (!swarm.isQueued && this.#hasCapacity(swarm))) this.#activate(swarm)
      else this.#setQueued(swarm, true)
    }
  }

  removeRead(swarm: SwarmState): void {
    if (this.#activationTimes.delete(swarm)) this.#nextPollAtMs = 0
    this.#setQueued(swarm, false)
  }

  /** Activates the queued reads for which there is capacity, and returns them. */
  activateQueuedReads(): SwarmState[] {
    const activated: SwarmState[] = []
    if (this.#queued.size === 0 || !this.#tab.deadline.checkOrSchedule(this.#nextPollAtMs)) return activated
    while (this.#queued.size > 0) {
      const smallest = this.#queued
        .values()
        .reduce((a, b) => (getMissingBytes(b) < getMissingBytes(a) ? b : a))
      if (!this.#hasCapacity(smallest)) break
      this.#activate(smallest)
      activated.push(smallest)
    }
    this.#nextPollAtMs = this.#tab.nowMs + POLL_INTERVAL_MS
    if (this.#queued.size > 0) this.#tab.deadline.checkOrSchedule(this.#nextPollAtMs)
    return activated
  }

  #hasCapacity(candidate: SwarmState): boolean {
    const maxBytes = OVERTAKE_FACTOR * getMissingBytes(candidate)
    let activeCount = 0
    let activeBytes = 0
    for (const [swarm, activatedAtMs] of this.#activationTimes) {
      const lastProgressAtMs = Math.max(activatedAtMs, swarm.lastArrivalAtMs, swarm.getLastTurnWaitTime())
      if (getMissingBytes(swarm) > maxBytes || this.#tab.nowMs - lastProgressAtMs > STALL_MS) continue
      activeCount++
      activeBytes += getMissingBytes(swarm)
    }
    return (
      activeCount < MIN_ACTIVE_READS || (activeCount < MAX_ACTIVE_READS && activeBytes < MIN_ACTIVE_BYTES)
    )
  }

  #activate(swarm: SwarmState): void {
    this.#activationTimes.set(swarm, this.#tab.nowMs)
    this.#setQueued(swarm, false)
  }

  #setQueued(swarm: SwarmState, isQueued: boolean): void {
    swarm.isQueued = isQueued
    if (isQueued) this.#queued.add(swarm)
    else this.#queued.delete(swarm)
    this.#tab.readCount = this.#activationTimes.size + this.#queued.size
  }
}
