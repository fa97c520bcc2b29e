import type { Milliseconds, PieceIndex } from '#protocol'
import type { MirrorScheduler } from '../download/mirror-scheduler.ts'
import type { SchedulerEvent } from '../events.ts'
import type { PeerManager } from '../peer-manager.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import { MAX_PRIORITY_PIECES } from './super-seeder.ts'

/** How long a pushed piece may take to arrive by way of other peers. */
const PROPAGATION_MS = 800
/** While the seed pushes other broadcasts, requests are deferred for up to this long. */
const MAX_DEFERRAL_MS = 3000
/** If nothing arrives from any source for this long, the subscription ends and the seed gets requests. */
const PUSH_TIMEOUT_MS = 2000

/** The reader's side of super-seeding: subscribes to a sole seed, and defers the requests that other peers can serve. */
export class SuperSeedSubscription implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #peerManager: PeerManager
  readonly #mirror: MirrorScheduler
  #seed: PeerState | undefined
  #round = 0
  /** The unrequested pieces may have changed since the last `subscribe`. */
  #isStale = false
  /** When the seed ran out of pieces to push to this tab. */
  #seededAtMs: Milliseconds | undefined
  #lastArrivalAtMs: Milliseconds = 0
  #prioritizedPieces = new Set<PieceIndex>()
  /** The first priority piece that only the seed has. */
  #awaited: { piece: PieceIndex; sinceMs: Milliseconds } | undefined

  constructor(swarm: SwarmState, peerManager: PeerManager, mirror: MirrorScheduler) {
    this.#swarm = swarm
    this.#peerManager = peerManager
    this.#mirror = mirror
  }

  shouldDeferRequests(peer: PeerState): boolean {
    const swarm = this.#swarm
    if (peer !== this.#seed) return false
    if (this.#seededAtMs === undefined) return true
    if (swarm.peers.size === 1 && this.#peerManager.countPendingDials() === 0) return false
    const propagationMs = swarm.scaleTimeout(PROPAGATION_MS)
    if (swarm.tab.readCount > 1) {
      const busyUntilMs = Math.min(peer.link.lastPushAtMs + propagationMs, this.#seededAtMs + MAX_DEFERRAL_MS)
      if (!swarm.deadline.checkOrSchedule(busyUntilMs)) return true
    }
    // More is missing than can be in propagation: the readers' uplinks are behind, and need the seed's.
    if (swarm.missingPieces.size * swarm.meanPieceIntervalMs > PROPAGATION_MS) return false
    return !swarm.deadline.checkOrSchedule(this.#seededAtMs + propagationMs)
  }

  /** Returns the priority pieces to request despite the deferral, because the first of them is overdue. */
  getOverduePieces(): PieceIndex[] {
    const swarm = this.#swarm
    if (!this.#awaited) return []
    const isOverdue = swarm.deadline.checkOrSchedule(
      this.#awaited.sinceMs + swarm.scaleTimeout(PROPAGATION_MS),
    )
    return isOverdue ? swarm.priorityPieces.filter((piece) => this.#isOnlyAtSeed(piece)) : []
  }

  handleEvent(event: SchedulerEvent): void {
    const { nowMs } = this.#swarm
    const seed = this.#seed
    const isMirrorFailure = event.type === 'rejected' && event.from === 'mirror'
    if (event.type === 'require' || event.type === 'lost' || isMirrorFailure) this.#isStale = true
    if (event.type === 'arrived') {
      this.#lastArrivalAtMs = nowMs
      if (event.from === seed?.id && seed.isSubscribedTo) seed.link.lastPushAtMs = nowMs
    }
    if (event.type !== 'message' || event.peer !== seed?.id) return
    if (event.message.type !== 'seeded' || event.message.round !== this.#round) return
    seed.isSubscribedTo = false
    this.#seededAtMs ??= nowMs
  }

  emitCommands(): void {
    const swarm = this.#swarm
    const seed = this.#findSoleSeed()
    if (seed !== this.#seed) {
      this.#unsubscribe()
      this.#seed = seed
      this.#isStale = true
    }
    if (!seed) return
    if (!swarm.isFetching) {
      this.#isStale ||= seed.isSubscribedTo
      this.#unsubscribe()
      return
    }
    if (this.#isStale) this.#subscribe(seed)
    if (!seed.isSubscribedTo) return
    this.#sendPriorityPieces(seed)
    const lastActivityAtMs = Math.max(this.#lastArrivalAtMs, seed.link.getTimeoutStart(swarm.options.id))
    if (swarm.deadline.checkOrSchedule(lastActivityAtMs + swarm.scaleTimeout(PUSH_TIMEOUT_MS))) {
      this.#unsubscribe()
      this.#seededAtMs = -Infinity
    }
  }

  #findSoleSeed(): PeerState | undefined {
    // The seed's pushes would duplicate what the `MirrorPacer` fetches.
    if (this.#swarm.isMirrorPaced) return undefined
    const [first, second] = this.#swarm.filterPeers(
      ({ remotePieces, isSnubbed }) => remotePieces.isFull && !isSnubbed,
    )
    return first?.isSeed && !second && !this.#mirror.isPreferredTo(first) ? first : undefined
  }

  #subscribe(seed: PeerState): void {
    const swarm = this.#swarm
    seed.isSubscribedTo = seed.mayPush = true
    this.#isStale = false
    this.#seededAtMs = this.#awaited = undefined
    this.#lastArrivalAtMs = swarm.nowMs
    this.#prioritizedPieces.clear()
    swarm.sendMessage(seed, {
      type: 'subscribe',
      bitfield: swarm.unrequestedPieces.bytes.slice(),
      round: ++this.#round,
    })
  }

  #unsubscribe(): void {
    const seed = this.#seed
    if (!seed?.isSubscribedTo) return
    seed.isSubscribedTo = false
    if (this.#swarm.peers.get(seed.id) !== seed) return
    this.#swarm.sendMessage(seed, { type: 'subscribe', bitfield: new Uint8Array(), round: this.#round })
  }

  #isOnlyAtSeed(piece: PieceIndex): boolean {
    return this.#swarm.unrequestedPieces.has(piece) && this.#swarm.countHolders(piece) === 1
  }

  #sendPriorityPieces(seed: PeerState): void {
    const swarm = this.#swarm
    const pieces = swarm.priorityPieces
      .filter((piece) => this.#isOnlyAtSeed(piece))
      .slice(0, MAX_PRIORITY_PIECES)
    const [piece] = pieces
    if (piece !== this.#awaited?.piece)
      this.#awaited = piece === undefined ? undefined : { piece, sinceMs: swarm.nowMs }
    if (piece === undefined || this.#prioritizedPieces.has(piece)) return
    this.#prioritizedPieces = new Set(pieces)
    swarm.sendMessage(seed, { type: 'prioritize', pieces })
  }
}
