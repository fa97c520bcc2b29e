import type { Milliseconds, PieceIndex } from '#protocol'
import type { MirrorScheduler } from '../download/mirror-scheduler.ts'
import type { RequestTracker } from '../download/request-tracker.ts'
import { takePieces } from '../piece-scan.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import type { SuperSeedSubscription } from './super-seed-subscription.ts'

/** The rarest of this many random pieces is nearly as rare as the rarest of all, and costs a fixed time to find. */
const SAMPLE_SIZE = 24
const DEFAULT_LATENCY_MS = 100
/** In the endgame, a request is duplicated once it is this many times as old as the second peer's latency. */
const ENDGAME_LATENCY_FACTOR = 2

const getLatency = ({ requestWindow }: PeerState): Milliseconds =>
  requestWindow.latencyMs ?? DEFAULT_LATENCY_MS

/** Keeps every peer's request window full: priority pieces first, then the rarest, then endgame duplicates. */
export class PiecePicker implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #requests: RequestTracker
  readonly #subscription: SuperSeedSubscription
  readonly #mirror: MirrorScheduler

  constructor(
    swarm: SwarmState,
    requests: RequestTracker,
    subscription: SuperSeedSubscription,
    mirror: MirrorScheduler,
  ) {
    this.#swarm = swarm
    this.#requests = requests
    this.#subscription = subscription
    this.#mirror = mirror
  }

  emitCommands(): void {
    if (!this.#swarm.isFetching) return
    const fastestFirst = this.#swarm
      .filterPeers((peer) => this.#requests.getRequestCapacity(peer) > 0)
      .sort((a, b) => getLatency(a) - getLatency(b))
    for (const peer of fastestFirst) {
      const count = this.#requests.getRequestCapacity(peer)
      this.#requests.requestPieces(peer, this.#pickPieces(peer, count).slice(0, count))
    }
  }

  #pickPieces(peer: PeerState, count: number): PieceIndex[] {
    const swarm = this.#swarm
    const isCandidate = (piece: PieceIndex) =>
      swarm.unrequestedPieces.has(piece) && peer.remotePieces.has(piece)
    if (this.#mirror.isPreferredTo(peer)) return swarm.getMissingManifestPieces().filter(isCandidate)
    if (this.#subscription.shouldDeferRequests(peer)) return this.#subscription.getOverduePieces()
    const sample = peer.candidatePieces.sample(SAMPLE_SIZE + count, isCandidate, swarm.tab.random)
    if (sample.length === 0) return this.#pickEndgamePieces(peer)
    return takePieces(
      count,
      swarm.priorityPieces.filter(isCandidate),
      this.#expandRarestPieces(sample, isCandidate),
    )
  }

  /**
   * Yields the sample rarest first, each piece with the consecutive ones that are as rare. Such a run is usually
   * one seeded batch, which then stays together, and it lies in one pack on the peer's disk.
   */
  *#expandRarestPieces(
    sample: PieceIndex[],
    isCandidate: (piece: PieceIndex) => boolean,
  ): Generator<PieceIndex> {
    const swarm = this.#swarm
    const rarestFirst = sample
      .map((piece) => ({ piece, holderCount: swarm.countHolders(piece) }))
      .sort((a, b) => a.holderCount - b.holderCount)
    for (const { piece, holderCount } of rarestFirst) {
      const isInRun = (other: PieceIndex) => isCandidate(other) && swarm.countHolders(other) <= holderCount
      for (let next = piece; isInRun(next); next++) yield next
      for (let previous = piece - 1; isInRun(previous); previous--) yield previous
    }
  }

  /** Returns a requested piece that `idlePeer` would probably deliver sooner than the peer that has the request. */
  #pickEndgamePieces(idlePeer: PeerState): PieceIndex[] {
    const swarm = this.#swarm
    if (swarm.unrequestedPieces.size > 0 || idlePeer.outgoingRequests.size > 0) return []
    // While other reads keep the uplinks busy, a duplicate costs as much time as it saves.
    const timeoutMs = swarm.tab.readCount * ENDGAME_LATENCY_FACTOR * getLatency(idlePeer)
    for (const { outgoingRequests } of swarm.peers.values()) {
      for (const [piece, { startedAtMs }] of outgoingRequests) {
        if (!swarm.deadline.checkOrSchedule(startedAtMs + timeoutMs)) break
        const isAwaited = swarm.missingPieces.has(piece) && !swarm.unverifiedPieces.has(piece)
        if (isAwaited && idlePeer.remotePieces.has(piece) && swarm.countRequests(piece) === 1) return [piece]
      }
    }
    return []
  }
}
