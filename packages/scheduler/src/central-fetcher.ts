import { getStoreId, type PieceIndex, type TabId } from '#protocol'
import { Backoff } from './backoff.ts'
import type { MirrorScheduler } from './download/mirror-scheduler.ts'
import type { RequestTracker } from './download/request-tracker.ts'
import type { SchedulerEvent } from './events.ts'
import type { PeerManager } from './peer-manager.ts'
import { scanPieces, takePieces } from './piece-scan.ts'
import type { SchedulerComponent, SwarmState } from './state/swarm-state.ts'

/** Spark's HttpBroadcast: every piece comes in order from the mirror if there is one, else from the publisher. */
export class CentralFetcher implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #peerManager: PeerManager
  readonly #requests: RequestTracker
  readonly #mirror: MirrorScheduler
  readonly #backoff: Backoff
  #isLocatePending = false
  #cursor: PieceIndex = 0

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
    this.#backoff = new Backoff(swarm, 250, 4000)
  }

  handleEvent(event: SchedulerEvent): void {
    if (event.type === 'gained') this.#backoff.reset()
    if (event.type !== 'located') return
    this.#isLocatePending = false
    this.#backoff.startDelay()
    const tab = event.holders
      ?.flat()
      .find((peer) => this.#isPublisher(peer) && this.#peerManager.canDial(peer))
    if (tab && this.#swarm.isReading) this.#peerManager.dial(tab)
  }

  emitCommands(): void {
    const swarm = this.#swarm
    if (!swarm.isFetching || swarm.unrequestedPieces.size === 0) return
    if (swarm.options.hasMirror) {
      this.#mirror.fetchPieces(this.#pickNextPieces(this.#mirror.getRequestCapacity()))
      return
    }
    const publisherTabs = swarm.filterPeers(({ id }) => this.#isPublisher(id))
    const server = publisherTabs.find(({ remotePieces, isSnubbed }) => remotePieces.isFull && !isSnubbed)
    if (server) {
      this.#requests.requestPieces(server, this.#pickNextPieces(this.#requests.getRequestCapacity(server)))
    } else if (
      !this.#isLocatePending &&
      this.#peerManager.countPendingDials() === 0 &&
      this.#backoff.isReady()
    ) {
      this.#isLocatePending = true
      swarm.emit({ type: 'locate', pieces: this.#pickNextPieces(1), lease: false })
      for (const { id, handshakeReceived, remotePieces } of publisherTabs) {
        if (handshakeReceived && !remotePieces.isFull) this.#peerManager.disconnectPeer(id)
      }
    }
  }

  #isPublisher(peer: TabId): boolean {
    return getStoreId(peer) === this.#swarm.options.publisher
  }

  #pickNextPieces(count: number): PieceIndex[] {
    if (count === 0) return []
    const { priorityPieces, unrequestedPieces } = this.#swarm
    const urgentPieces = priorityPieces.filter((piece) => unrequestedPieces.has(piece))
    const pieces = takePieces(count, urgentPieces, scanPieces(unrequestedPieces, this.#cursor))
    this.#cursor = pieces[0] ?? 0
    return pieces
  }
}
