import type { Milliseconds } from '#protocol'
import type { SchedulerEvent } from '../events.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'

/** A `have` waits this many mean batch intervals, clamped to `HAVE_DELAY_MS`, for a message or batch to share. */
const HAVE_DELAY_INTERVALS = 6
const HAVE_DELAY_MS = { min: 60, max: 800 }
/** A `have` of pieces that the peer does not need still shows it what is rare, and shows a seed who propagates. */
const MIN_UNINTERESTED_DELAY_MS = 400
/** The first pieces start idle uplinks, and completion waits for the last, so these are announced at once. */
const URGENT_PIECE_COUNT = 16

/** Announces gained pieces to peers. A message of its own costs a packet each way and wakes both tabs. */
export class HaveBatcher implements SchedulerComponent {
  readonly #swarm: SwarmState

  constructor(swarm: SwarmState) {
    this.#swarm = swarm
  }

  handleEvent(event: SchedulerEvent): void {
    if (event.type !== 'gained') return
    for (const { pendingHaves } of this.#swarm.peers.values())
      for (const piece of event.pieces) pendingHaves.push(piece)
  }

  emitCommands(): void {
    const swarm = this.#swarm
    const interestedDelayMs = this.#getInterestedDelay()
    const uninterestedDelayMs = Math.max(MIN_UNINTERESTED_DELAY_MS, 2 * interestedDelayMs)
    for (const peer of swarm.peers.values()) {
      const { pendingHaves, lastMessageSentAtMs } = peer
      // A peer that neither reads nor super-seeds has no use for them until it starts reading.
      if (pendingHaves.length === 0 || !(peer.isReading || peer.mayPush)) continue
      const isPeerInterested = isInterested(peer)
      const delayMs = isPeerInterested ? interestedDelayMs : uninterestedDelayMs
      if (
        lastMessageSentAtMs !== swarm.nowMs &&
        !swarm.deadline.checkOrSchedule(lastMessageSentAtMs + delayMs)
      )
        continue
      const pieces = pendingHaves.splice(0).filter((piece) => swarm.localPieces.has(piece))
      if (pieces.length === 0) continue
      if (isPeerInterested) swarm.advertiseBatchSize(peer)
      swarm.sendMessage(peer, { type: 'have', pieces })
    }
  }

  #getInterestedDelay(): Milliseconds {
    const { localPieces, missingPieces, meanBatchIntervalMs, tab } = this.#swarm
    const isUrgent =
      tab.readCount <= 1 && Math.min(localPieces.size, missingPieces.size) <= URGENT_PIECE_COUNT
    if (isUrgent || !this.#isEventExpected()) return 0
    return Math.max(
      HAVE_DELAY_MS.min,
      Math.min(HAVE_DELAY_MS.max, HAVE_DELAY_INTERVALS * meanBatchIntervalMs),
    )
  }

  /** With no batch in flight, the next turn could be a hidden tab's timer, up to a second from now. */
  #isEventExpected(): boolean {
    for (const { outgoingRequests, unacknowledgedPieces } of this.#swarm.peers.values()) {
      if (outgoingRequests.size + unacknowledgedPieces.size > 0) return true
    }
    return false
  }
}

function isInterested({ pendingHaves, remotePieces, isReading }: PeerState): boolean {
  return isReading && pendingHaves.some((piece) => !remotePieces.has(piece))
}
