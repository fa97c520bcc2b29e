import { getStoreId, type Milliseconds, type PieceIndex, type TabId } from '#protocol'
import { Backoff } from '../backoff.ts'
import type { MirrorScheduler } from '../download/mirror-scheduler.ts'
import type { SchedulerEvent } from '../events.ts'
import type { PeerManager } from '../peer-manager.ts'
import { scanPieces, takePieces } from '../piece-scan.ts'
import { drawInteger } from '../random.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import { ThroughputEstimator } from './throughput-estimator.ts'

/** Links are costly to open, and other tabs dial too, so a tab dials few peers first and the rest once those are open. */
const INITIAL_PEER_COUNT = 2
const TARGET_PEER_COUNT = 5
/** Each link costs processor time, so a tab whose verification takes longer than `BUSY_VERIFY_MS` dials fewer. */
const BUSY_PEER_COUNT = 3
const BUSY_VERIFY_MS = 5
/** After this long without a piece from a peer, the tracker is asked who holds the missing pieces. */
const STALL_TIMEOUT_MS = 1500
/** After this long, the mirror is used even for pieces that have holders. */
const HOLDER_TIMEOUT_MS = 5000
/** A stream stops and starts with its consumer. Only after a longer pause does it count as a new read. */
const NEW_READ_PAUSE_MS = 2000
const PIECES_PER_LOCATE = 16
const MAX_HOLDER_DIALS = 2
const MAX_SCANNED_PIECES = 2048

/** Finds sources: peers first, then the holders of the pieces that those lack, then the mirror. */
export class PeerDiscovery implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #peerManager: PeerManager
  readonly #mirror: MirrorScheduler
  readonly #findBackoff: Backoff
  readonly #locateBackoff: Backoff
  readonly #throughput: ThroughputEstimator
  #isFindPending = false
  #isLocatePending = false
  #pausedAtMs: Milliseconds | undefined = -Infinity
  #lastPieceAtMs: Milliseconds = 0
  #holdersTimedOut = false
  /** Readers then divide among them the pieces that only seeds have, and fetch those from the mirror too. */
  #peersTooSlow = false
  /** The first priority piece that no peer has. */
  #awaited: { piece: PieceIndex | undefined; sinceMs: Milliseconds } = { piece: undefined, sinceMs: 0 }
  #cursor: PieceIndex

  constructor(swarm: SwarmState, peerManager: PeerManager, mirror: MirrorScheduler) {
    this.#swarm = swarm
    this.#peerManager = peerManager
    this.#mirror = mirror
    this.#findBackoff = new Backoff(swarm, 500, 8000)
    this.#locateBackoff = new Backoff(swarm, 100, 3000)
    this.#throughput = new ThroughputEstimator(swarm)
    this.#cursor = swarm.options.hasMirror ? drawInteger(swarm.tab.random, swarm.options.pieceCount) : 0
  }

  handleEvent(event: SchedulerEvent): void {
    const swarm = this.#swarm
    if (event.type === 'peers-found') {
      this.#isFindPending = false
      this.#findBackoff.startDelay()
      if (!swarm.isReading) return
      for (const peer of event.peers.slice(0, this.#getFreePeerSlotCount())) this.#peerManager.dial(peer)
    } else if (event.type === 'located') {
      this.#isLocatePending = false
      this.#handleLocations(event)
    } else if (event.type === 'require' && swarm.isMirrorPaced) {
      this.#locateBackoff.reset()
    } else if (event.type === 'rerouted' && event.route === 'relayed') {
      this.#locateBackoff.reset()
    } else if (event.type === 'arrived' && event.from !== 'mirror') {
      const acceptedPieces = event.pieces.filter((piece) => swarm.unverifiedPieces.get(piece) === event.from)
      if (acceptedPieces.length === 0) return
      this.#lastPieceAtMs = swarm.nowMs
      this.#throughput.recordPieces(acceptedPieces.length)
      if (this.#hasNoUsefulPeer()) this.#locateBackoff.reset()
    }
  }

  emitCommands(): void {
    const swarm = this.#swarm
    if (!swarm.isFetching) {
      this.#pausedAtMs ??= swarm.nowMs
      return
    }
    if (this.#pausedAtMs !== undefined) this.#resume(swarm.nowMs - this.#pausedAtMs)
    if (swarm.options.hasMirror && !this.#peersTooSlow && this.#throughput.isTooSlow()) {
      this.#peersTooSlow = true
      this.#locateBackoff.reset()
    }
    if (!this.#isFindPending && this.#findBackoff.isReady()) this.#findPeers()
    if (swarm.unrequestedPieces.size === 0) return
    if (this.#isMirrorOnlySource())
      this.#mirror.fetchPieces(this.#takeUnavailablePieces(this.#mirror.getRequestCapacity()))
    else if (!this.#isLocatePending && this.#locateBackoff.isReady()) this.#locatePieces()
  }

  #resume(pausedMs: Milliseconds): void {
    this.#pausedAtMs = undefined
    this.#lastPieceAtMs = this.#awaited.sinceMs = this.#swarm.nowMs
    this.#locateBackoff.reset()
    this.#throughput.restart()
    if (pausedMs < NEW_READ_PAUSE_MS) return
    this.#findBackoff.reset()
    this.#holdersTimedOut = this.#peersTooSlow = false
  }

  #getFreePeerSlotCount(): number {
    const { peers } = this.#swarm
    const dialCount = this.#peerManager.countPendingDials()
    const isStarting =
      dialCount > 0 || peers.size === 0 || peers.values().some(({ link }) => link.route === 'connecting')
    const targetCount = this.#swarm.tab.verifyMs > BUSY_VERIFY_MS ? BUSY_PEER_COUNT : TARGET_PEER_COUNT
    let slotCount = (isStarting ? INITIAL_PEER_COUNT : targetCount) - dialCount
    for (const { isSnubbed } of peers.values()) if (!isSnubbed) slotCount--
    return Math.max(0, slotCount)
  }

  #findPeers(): void {
    const count = this.#getFreePeerSlotCount()
    if (count === 0) return
    this.#isFindPending = true
    this.#swarm.emit({ type: 'find-peers', count, exclude: this.#peerManager.getExcludedTabs() })
  }

  #locatePieces(): void {
    const leaseCount = this.#mirror.getRequestCapacity()
    if (leaseCount === 0 && !this.#isDownloadStalled()) return
    const pieces = this.#takeUnavailablePieces(
      leaseCount || PIECES_PER_LOCATE,
      leaseCount > 0 && this.#peersTooSlow,
    )
    if (pieces.length === 0) {
      this.#holdersTimedOut = false
      this.#locateBackoff.startDelay()
      return
    }
    this.#isLocatePending = true
    this.#swarm.emit({ type: 'locate', pieces, lease: leaseCount > 0 })
  }

  /** Every peer is behind the relay, so this tab shares no mirror fetches and needs no lease. */
  #isMirrorOnlySource(): boolean {
    const { peers } = this.#swarm
    return peers.size > 0 && peers.values().every((peer) => this.#mirror.isPreferredTo(peer))
  }

  /** No peer is sending a piece or will gain one, so there is nothing to wait for. */
  #hasNoUsefulPeer(): boolean {
    if (this.#isFindPending || this.#peerManager.countPendingDials() > 0) return false
    for (const {
      handshakeReceived,
      isReading,
      outgoingRequests,
      remotePieces,
    } of this.#swarm.peers.values()) {
      if (!handshakeReceived || isReading || outgoingRequests.size > 0 || remotePieces.isFull) return false
    }
    return true
  }

  #isDownloadStalled(): boolean {
    const swarm = this.#swarm
    if (this.#hasNoUsefulPeer()) return true
    const piece = swarm.priorityPieces.find(
      (other) => swarm.unrequestedPieces.has(other) && swarm.countHolders(other) === 0,
    )
    if (piece !== this.#awaited.piece) this.#awaited = { piece, sinceMs: swarm.nowMs }
    const sinceMs =
      piece === undefined ? this.#lastPieceAtMs : Math.min(this.#lastPieceAtMs, this.#awaited.sinceMs)
    return swarm.deadline.checkOrSchedule(
      sinceMs + Math.min(HOLDER_TIMEOUT_MS, swarm.scaleTimeout(STALL_TIMEOUT_MS)),
    )
  }

  /** Returns unrequested pieces that no usable peer has. With `ignoresSeeds`, only reading peers count. */
  #takeUnavailablePieces(count: number, ignoresSeeds = false): PieceIndex[] {
    if (count === 0) return []
    const swarm = this.#swarm
    const sources = swarm.filterPeers(
      (peer) => !peer.isSnubbed && (peer.isReading || !ignoresSeeds) && !this.#mirror.isPreferredTo(peer),
    )
    const isUnavailable = (piece: PieceIndex) =>
      swarm.unrequestedPieces.has(piece) && !sources.some(({ remotePieces }) => remotePieces.has(piece))
    const missingManifest = swarm.getMissingManifestPieces()
    const candidates = missingManifest.length > 0 ? missingManifest.values() : this.#scanCandidates()
    return takePieces(count, candidates.filter(isUnavailable))
  }

  /** Yields the priority pieces, then unrequested ones from where the last scan ended. */
  *#scanCandidates(): Generator<PieceIndex> {
    const swarm = this.#swarm
    yield* swarm.priorityPieces
    for (const piece of scanPieces(swarm.unrequestedPieces, this.#cursor).take(MAX_SCANNED_PIECES)) {
      this.#cursor = piece
      yield piece
    }
  }

  #handleLocations({ pieces, holders, leased }: Extract<SchedulerEvent, { type: 'located' }>): void {
    const swarm = this.#swarm
    const hasHolder = (index: number) => (holders?.[index]?.length ?? 0) > 0
    this.#holdersTimedOut ||=
      swarm.nowMs >= this.#lastPieceAtMs + HOLDER_TIMEOUT_MS && pieces.some((_, index) => hasHolder(index))
    const shouldUseMirror = (piece: PieceIndex, index: number) =>
      !holders ||
      (this.#holdersTimedOut && hasHolder(index)) ||
      (leased.includes(piece) &&
        (this.#peersTooSlow || !hasHolder(index) || this.#areAllRelayed(holders[index])))
    const mirrorPieces = this.#mirror.getRequestCapacity() > 0 ? pieces.filter(shouldUseMirror) : []
    this.#mirror.fetchPieces(mirrorPieces)
    if (mirrorPieces.length > 0) this.#locateBackoff.reset()
    else this.#locateBackoff.startDelay()
    if (swarm.options.hasMirror && mirrorPieces.length < pieces.length) this.#advanceCursorRandomly()
    if (holders && swarm.isReading) this.#dialHolders(holders)
  }

  #areAllRelayed(holders: TabId[] = []): boolean {
    return holders.every((holder) => this.#swarm.peers.get(holder)?.link.route === 'relayed')
  }

  /** Moves away from a range that another reader is fetching from the mirror. */
  #advanceCursorRandomly(): void {
    const { tab, unrequestedPieces } = this.#swarm
    const distance = 1 + drawInteger(tab.random, Math.min(MAX_SCANNED_PIECES, unrequestedPieces.size))
    this.#cursor = takePieces(distance, scanPieces(unrequestedPieces, this.#cursor)).at(-1) ?? 0
  }

  /** Dials the publisher only if no executor can be dialled, since every stalled tab is told of it. */
  #dialHolders(holders: TabId[][]): void {
    const peerManager = this.#peerManager
    const dialable = [...new Set(holders.flat())].filter((peer) => peerManager.canDial(peer))
    const executors = dialable.filter((peer) => getStoreId(peer) !== this.#swarm.options.publisher)
    const count = Math.max(0, MAX_HOLDER_DIALS - peerManager.countPendingDials())
    for (const peer of (executors.length > 0 ? executors : dialable).slice(0, count)) peerManager.dial(peer)
  }
}
