import type { Milliseconds, PieceIndex } from '#protocol'
import { MAX_OUTSTANDING_REQUESTS } from '../download/request-tracker.ts'
import type { SchedulerEvent } from '../events.ts'
import { takePieces } from '../piece-scan.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import { canUploadTo, type PlannedUpload, type UploadSource } from './upload-scheduler.ts'

/** An uplink is slow if this many pieces arrive while it sends one. */
const SLOW_UPLINK_FACTOR = 5
const THROTTLE_LATENCY_FACTOR = 3
/** While the tab super-seeds, a peer's requests get one piece in this interval. */
const SEEDING_SERVICE_INTERVAL_MS = 400

// Peers are served in order of their waiting time, with these corrections.
/** A peer that has fallen behind has nothing to upload, so its uplink idles until it catches up. */
const BONUS_MS_PER_PIECE_BEHIND = 30
const MAX_BONUS_MS = 400
const PENALTY_MS_PER_BATCH_IN_FLIGHT = 20
const PENALTY_MS_FOR_REPEAT = 1000

/** Queues the peers' requests for one broadcast, and chooses which to serve next. Super-seeding comes before them. */
export class RequestServer implements SchedulerComponent, UploadSource {
  readonly #swarm: SwarmState
  readonly #superSeeder: (UploadSource & { readonly canPush: boolean }) | undefined
  #lastServedAtMs: Milliseconds = -Infinity

  constructor(swarm: SwarmState, superSeeder?: UploadSource & { readonly canPush: boolean }) {
    this.#swarm = swarm
    this.#superSeeder = superSeeder
  }

  get hasBacklog(): boolean {
    for (const { incomingRequests } of this.#swarm.peers.values()) if (incomingRequests.size > 0) return true
    return this.#superSeeder?.hasBacklog ?? false
  }

  handleEvent(event: SchedulerEvent): void {
    const swarm = this.#swarm
    if (event.type === 'lost') {
      for (const peer of swarm.peers.values()) {
        for (const piece of event.pieces) peer.incomingRequests.delete(piece)
        swarm.sendMessage(peer, { type: 'dont-have', pieces: event.pieces })
      }
    }
    const peer = event.type === 'message' && swarm.peers.get(event.peer)
    if (!peer) return
    const { message } = event
    if (message.type === 'request') this.#enqueueRequests(peer, message.pieces)
    if (message.type === 'cancel') for (const piece of message.pieces) peer.incomingRequests.delete(piece)
  }

  takeUpload(isOnlyBacklog: boolean): PlannedUpload | undefined {
    if (!this.#superSeeder?.canPush) return this.#serveRequests(false)
    return (
      this.#serveRequests(true) ?? this.#superSeeder.takeUpload(isOnlyBacklog) ?? this.#serveRequests(false)
    )
  }

  #enqueueRequests(peer: PeerState, pieces: PieceIndex[]): void {
    const swarm = this.#swarm
    const absentPieces: PieceIndex[] = []
    if (peer.incomingRequests.size === 0) peer.lastServedAtMs = swarm.nowMs
    // Cancels may still be in transit, hence twice an honest peer's limit.
    for (const piece of pieces.slice(0, 2 * MAX_OUTSTANDING_REQUESTS - peer.incomingRequests.size)) {
      if (!swarm.localPieces.has(piece)) absentPieces.push(piece)
      else if (!peer.unacknowledgedPieces.has(piece)) peer.incomingRequests.add(piece)
    }
    if (absentPieces.length > 0) swarm.sendMessage(peer, { type: 'dont-have', pieces: absentPieces })
  }

  #serveRequests(isSeeding: boolean): PlannedUpload | undefined {
    const swarm = this.#swarm
    const peer = this.#selectNextPeer(isSeeding)
    if (!peer || this.#isThrottled()) return undefined
    // A request of the advertised size is not split, unless the uplink has turned out much slower.
    const { batchPieces } = swarm
    const count = peer.advertisedBatchPieces < 2 * batchPieces ? peer.advertisedBatchPieces : batchPieces
    const pieces = takePieces(isSeeding ? 1 : count, peer.incomingRequests)
    for (const piece of pieces) peer.incomingRequests.delete(piece)
    peer.lastServedAtMs = this.#lastServedAtMs = swarm.nowMs
    return { peer, pieces }
  }

  /**
   * Downloading needs the uplink too, for acknowledgements. A tab that downloads much faster than it uploads
   * would slow its own download, so it leaves gaps between its uploads.
   */
  #isThrottled(): boolean {
    const { tab, isFetching, meanWireBytes, meanPieceIntervalMs } = this.#swarm
    const { latencyMs = 0, size } = tab.uplink.window
    const uploadMsPerPiece =
      (latencyMs * meanWireBytes) / Math.max(size, meanWireBytes, tab.uplink.batchBytes)
    if (!isFetching || uploadMsPerPiece < SLOW_UPLINK_FACTOR * meanPieceIntervalMs) return false
    return !tab.deadline.checkOrSchedule(this.#lastServedAtMs + THROTTLE_LATENCY_FACTOR * latencyMs)
  }

  /** The manifest never waits: without it, a peer can verify and forward nothing. */
  #canServeWhileSeeding({ incomingRequests, lastServedAtMs }: PeerState): boolean {
    const { options, nowMs } = this.#swarm
    const [nextPiece = 0] = incomingRequests
    return nextPiece < options.manifestPieceCount || nowMs >= lastServedAtMs + SEEDING_SERVICE_INTERVAL_MS
  }

  #selectNextPeer(isSeeding: boolean): PeerState | undefined {
    let selected: PeerState | undefined
    let maxPriority = -Infinity
    for (const peer of this.#swarm.peers.values()) {
      if (peer.incomingRequests.size === 0 || !canUploadTo(peer)) continue
      if (isSeeding && !this.#canServeWhileSeeding(peer)) continue
      const priority = this.#getPriority(peer)
      if (priority > maxPriority) [selected, maxPriority] = [peer, priority]
    }
    return selected
  }

  #getPriority({ remotePieces, incomingRequests, link, lastServedAtMs }: PeerState): Milliseconds {
    const { localPieces, nowMs } = this.#swarm
    const [nextPiece = 0] = incomingRequests
    const bonusMs = BONUS_MS_PER_PIECE_BEHIND * (localPieces.size - remotePieces.size)
    const penaltyMs =
      PENALTY_MS_PER_BATCH_IN_FLIGHT * link.unacknowledgedBatchCount +
      (remotePieces.has(nextPiece) ? PENALTY_MS_FOR_REPEAT : 0)
    return nowMs - lastServedAtMs + Math.max(-MAX_BONUS_MS, Math.min(MAX_BONUS_MS, bonusMs)) - penaltyMs
  }
}
