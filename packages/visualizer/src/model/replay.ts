import type { RoomEvent } from 'tabcast'
import { applyEvent } from './apply-event.ts'
import type { SwarmSnapshot } from './swarm-snapshot.ts'

/** A longer gap between transfers is shortened to this. A replay also ends with such a gap. */
const MAX_IDLE_GAP_MS = 1000

/** A snapshot and its time on the tracker's clock. */
export interface TimedSnapshot {
  readonly swarm: SwarmSnapshot
  readonly timestampMs: number
}

/** A seekable recording, from its first read to its last transfer. */
export class Replay {
  readonly durationMs: number
  readonly #base: SwarmSnapshot
  readonly #events: RoomEvent[]
  readonly #positionsMs: number[] = []
  #swarm: SwarmSnapshot
  #appliedCount = 0

  constructor(base: SwarmSnapshot, events: readonly RoomEvent[]) {
    // Tabs send telemetry in batches, so events arrive out of order.
    this.#events = events.toSorted((a, b) => a.at - b.at)
    backdatePublisherPieces(this.#events, base.publisherStoreId)
    this.#base = base
    this.#swarm = structuredClone(base)

    let lastActivity: { at: number; positionMs: number } | undefined
    for (const { type, at } of this.#events) {
      const positionMs = lastActivity
        ? lastActivity.positionMs + Math.min(at - lastActivity.at, MAX_IDLE_GAP_MS)
        : 0
      if (type === 'transfer' || (type === 'read' && !lastActivity)) lastActivity = { at, positionMs }
      this.#positionsMs.push(positionMs)
    }
    this.durationMs = lastActivity ? lastActivity.positionMs + MAX_IDLE_GAP_MS : 0
  }

  /** The result is valid until the next call. */
  seek(positionMs: number): TimedSnapshot {
    if (positionMs < (this.#positionsMs[this.#appliedCount - 1] ?? 0)) {
      this.#swarm = structuredClone(this.#base)
      this.#appliedCount = 0
    }
    for (let event = this.#takeNextEvent(positionMs); event; event = this.#takeNextEvent(positionMs)) {
      applyEvent(this.#swarm, event)
    }
    const last = this.#appliedCount - 1
    const sinceLastMs = positionMs - (this.#positionsMs[last] ?? 0)
    return { swarm: this.#swarm, timestampMs: (this.#events[last]?.at ?? 0) + sinceLastMs }
  }

  #takeNextEvent(positionMs: number): RoomEvent | undefined {
    const isDue = (this.#positionsMs[this.#appliedCount] ?? Infinity) <= positionMs
    return isDue ? this.#events[this.#appliedCount++] : undefined
  }
}

/** The publisher has every piece before any read, but clock error or a late report can order them after the first. */
function backdatePublisherPieces(events: RoomEvent[], publisherStoreId: string): void {
  const readIndex = events.findIndex(({ type }) => type === 'read')
  const firstRead = events[readIndex]
  const pieces = events.find(({ type, tab }) => type === 'pieces' && tab.startsWith(`${publisherStoreId}.`))
  if (firstRead && pieces && pieces.at > firstRead.at)
    events.splice(readIndex, 0, { ...pieces, at: firstRead.at })
}
