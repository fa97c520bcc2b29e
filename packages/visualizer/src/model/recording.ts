import type { RoomEvent } from 'tabcast'
import { applyEvent } from './apply-event.ts'
import { Replay } from './replay.ts'
import { createSwarmSnapshot, type SwarmSnapshot } from './swarm-snapshot.ts'

/** About 30 MB of events, which covers 2 GB sent to 30 tabs. */
const MAX_EVENTS = 300_000
/** An event that lists this many pieces takes about the memory of one more event. */
const PIECES_PER_EVENT = 16

/** One broadcast's current state, and its most recent events. */
export class Recording {
  readonly live: SwarmSnapshot
  /** The state before the first of `#events`. */
  readonly #base: SwarmSnapshot
  readonly #events: RoomEvent[] = []
  readonly #maxEvents: number
  #weight = 0

  constructor(pieceCount: number, publisher: string, maxEvents = MAX_EVENTS) {
    this.#maxEvents = maxEvents
    this.live = createSwarmSnapshot(pieceCount, publisher)
    this.#base = createSwarmSnapshot(pieceCount, publisher)
  }

  add(event: RoomEvent): void {
    applyEvent(this.live, event)
    this.#events.push(event)
    this.#weight += getEventWeight(event)
    if (this.#weight > this.#maxEvents) this.dropOldestEvents(0.9 * this.#maxEvents)
  }

  /** Folds the oldest events into `#base` until at most `maxEvents` remain. `live` is unaffected. */
  dropOldestEvents(maxEvents: number): void {
    let droppedCount = 0
    for (const event of this.#events) {
      if (this.#weight <= maxEvents) break
      applyEvent(this.#base, event)
      this.#weight -= getEventWeight(event)
      droppedCount++
    }
    this.#events.splice(0, droppedCount)
  }

  /** Later events do not change the returned replay. */
  createReplay(): Replay {
    return new Replay(structuredClone(this.#base), this.#events)
  }
}

function getEventWeight(event: RoomEvent): number {
  return event.type === 'pieces' ? Math.ceil(event.pieces.length / PIECES_PER_EVENT) : 1
}
