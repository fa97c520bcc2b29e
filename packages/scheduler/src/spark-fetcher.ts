import type { PieceIndex, TabId } from '#protocol'
import { Backoff } from './backoff.ts'
import type { MirrorScheduler } from './download/mirror-scheduler.ts'
import type { RequestTracker } from './download/request-tracker.ts'
import type { SchedulerEvent } from './events.ts'
import type { PeerManager } from './peer-manager.ts'
import { PiecePool } from './piece-pool.ts'
import { drawInteger } from './random.ts'
import type { SchedulerComponent, SwarmState } from './state/swarm-state.ts'

type FetchStep =
  | { name: 'picking' }
  | { name: 'locating' }
  | { name: 'connecting'; piece: PieceIndex; holder: TabId }
  | { name: 'fetching'; piece: PieceIndex }

/** Spark's `readBlocks`: shuffled order, one piece at a time, each from a random holder that the tracker names. */
export class SparkFetcher implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #peerManager: PeerManager
  readonly #requests: RequestTracker
  readonly #mirror: MirrorScheduler
  readonly #shuffledPieces: PiecePool
  readonly #backoff: Backoff
  #step: FetchStep = { name: 'picking' }

  constructor(
    swarm: SwarmState,
    peerManager: PeerManager,
    requests: RequestTracker,
    mirror: MirrorScheduler,
  ) {
    this.#swarm = swarm
    this.#peerManager = peerManager
    this.#requests = requests
    this.#mirror = mirror
    this.#shuffledPieces = new PiecePool(swarm.options.pieceCount)
    this.#backoff = new Backoff(swarm, 100, 4000)
  }

  handleEvent(event: SchedulerEvent): void {
    if (event.type === 'gained') this.#backoff.reset()
    if (event.type === 'require' || event.type === 'lost') {
      for (const piece of this.#swarm.missingPieces) this.#shuffledPieces.add(piece)
    }
    if (event.type === 'located') {
      for (const piece of event.pieces) this.#step = this.#selectSource(piece, event.holders?.[0] ?? [])
    }
  }

  emitCommands(): void {
    const swarm = this.#swarm
    if (this.#step.name === 'connecting') this.#step = this.#requestPiece(this.#step.piece, this.#step.holder)
    if (this.#step.name === 'fetching' && !this.#isInFlight(this.#step.piece))
      this.#step = { name: 'picking' }
    if (this.#step.name !== 'picking' || !swarm.isFetching || swarm.unrequestedPieces.size === 0) return
    if (!this.#backoff.isReady()) return
    this.#step = { name: 'locating' }
    swarm.emit({ type: 'locate', pieces: [this.#pickPiece()], lease: false })
  }

  #isInFlight(piece: PieceIndex): boolean {
    const { missingPieces, unrequestedPieces, unverifiedPieces } = this.#swarm
    return missingPieces.has(piece) && !unrequestedPieces.has(piece) && !unverifiedPieces.has(piece)
  }

  #pickPiece(): PieceIndex {
    const { priorityPieces, unrequestedPieces, missingPieces, tab } = this.#swarm
    const isUnrequested = (piece: PieceIndex) => unrequestedPieces.has(piece)
    return (
      priorityPieces.find(isUnrequested) ??
      this.#shuffledPieces.sample(8, (piece) => missingPieces.has(piece), tab.random).find(isUnrequested) ??
      unrequestedPieces[Symbol.iterator]().next().value
    )
  }

  #selectSource(piece: PieceIndex, holders: TabId[]): FetchStep {
    const { peers, tab } = this.#swarm
    const usable = holders.filter((holder) => {
      const peer = peers.get(holder)
      return peer ? !peer.isSnubbed && !this.#mirror.isPreferredTo(peer) : this.#peerManager.canDial(holder)
    })
    const holder = usable[drawInteger(tab.random, usable.length)]
    if (holder) {
      this.#peerManager.dial(holder)
      return { name: 'connecting', piece, holder }
    }
    if (this.#mirror.getRequestCapacity() === 0) return this.#retryLater()
    this.#mirror.fetchPieces([piece])
    return { name: 'fetching', piece }
  }

  #requestPiece(piece: PieceIndex, holder: TabId): FetchStep {
    const peer = this.#swarm.peers.get(holder)
    if (this.#peerManager.isDialling(holder) || peer?.handshakeReceived === false) return this.#step
    if (!peer || !this.#swarm.unrequestedPieces.has(piece)) return this.#retryLater()
    this.#requests.requestPieces(peer, [piece])
    return { name: 'fetching', piece }
  }

  #retryLater(): FetchStep {
    this.#backoff.startDelay()
    return { name: 'picking' }
  }
}
