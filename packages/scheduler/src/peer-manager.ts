import QuickLRU from 'quick-lru'
import { Bitfield, type Milliseconds, type PeerMessage, type PieceIndex, type TabId } from '#protocol'
import type { LinkRoute, SchedulerEvent } from './events.ts'
import { PeerState } from './state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from './state/swarm-state.ts'

/** A dial to a dead tab can take much longer to fail, so after this time it no longer counts as pending. */
const DIAL_TIMEOUT_MS = 3000
const HANDSHAKE_TIMEOUT_MS = 10_000
/** While neither tab reads. It outlasts the gap between reading a manifest and requiring the pieces that it lists. */
const IDLE_TIMEOUT_MS = 2000
/** A read pauses after its manifest and between a stream's ranges, which is not worth two messages to each peer. */
const READING_END_DELAY_MS = 250
const SILENCE_TIMEOUT_MS = 60_000
/** No message arrives while a piece is in transit, so the silence timeout allows for one piece at this rate. */
const MIN_BYTES_PER_MS = 4
/** A new exchange recovers from a lost request. The timeout doubles each time, in case the peer was only slow. */
const INITIAL_SNUB_RESTART_MS = 10_000
/** At the peer limit, a new peer replaces one that has transferred nothing for this long. */
const IDLE_REPLACEMENT_MS = 3000
/** How long a peer is not dialled again. */
const REDIAL_DELAY_MS = { failedDial: 3000, closedLink: 500, banned: 60_000 }
/** The cache holds up to twice this many, which with the peers must fit a request to the tracker. */
const MAX_BACKED_OFF_PEERS = 64

/** Starts and ends the exchanges with peers, and records which pieces each has. */
export class PeerManager implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #maxPeers: number
  readonly #dialTimes = new Map<TabId, Milliseconds>()
  readonly #redialTimes = new QuickLRU<TabId, Milliseconds>({ maxSize: MAX_BACKED_OFF_PEERS })
  /** A peer that dialled this tab is added at its handshake, which follows `connected` at once. */
  #lastConnection: { peer: TabId; route: LinkRoute } | undefined
  #advertisedReading = false
  #readingEndedAtMs: Milliseconds | undefined
  #snubRestartMs = INITIAL_SNUB_RESTART_MS

  constructor(swarm: SwarmState, maxPeers: number) {
    this.#swarm = swarm
    this.#maxPeers = maxPeers
  }

  /** Returns the tabs that are connected, being dialled or backed off. */
  getExcludedTabs(): TabId[] {
    const backedOff = [...this.#redialTimes.keys()].filter((peer) => this.#isBackedOff(peer))
    return [...this.#swarm.peers.keys(), ...this.#dialTimes.keys(), ...backedOff]
  }

  isDialling(peer: TabId): boolean {
    return this.#dialTimes.has(peer)
  }

  countPendingDials(): number {
    let count = 0
    for (const dialledAtMs of this.#dialTimes.values()) {
      if (!this.#swarm.deadline.checkOrSchedule(dialledAtMs + DIAL_TIMEOUT_MS)) count++
    }
    return count
  }

  canDial(peer: TabId): boolean {
    const { tab, peers } = this.#swarm
    return peer !== tab.self && !peers.has(peer) && !this.isDialling(peer) && !this.#isBackedOff(peer)
  }

  dial(peer: TabId): void {
    if (!this.canDial(peer)) return
    this.#dialTimes.set(peer, this.#swarm.nowMs)
    this.#swarm.emit({ type: 'connect', peer })
  }

  disconnectPeer(peer: TabId): void {
    this.#swarm.emit({ type: 'send', peer, message: { type: 'bye' } })
    this.#swarm.emit({ type: 'release', peer })
    this.#removePeer(peer)
  }

  /** Removes every peer without a message. */
  close(): void {
    for (const peer of this.#swarm.peers.keys()) this.#removePeer(peer)
  }

  handleEvent(event: SchedulerEvent): void {
    switch (event.type) {
      case 'connected':
        this.#lastConnection = event
        if (this.isDialling(event.peer)) this.#addPeer(event.peer)
        break
      case 'disconnected':
        this.#backOffPeer(event.peer, this.isDialling(event.peer) ? 'failedDial' : 'closedLink')
        this.#removePeer(event.peer)
        break
      case 'rerouted':
        this.#swarm.tab.links.get(event.peer)?.setRoute(event.route, this.#swarm.nowMs)
        break
      case 'message':
        this.#handleMessage(event.peer, event.message)
        break
      case 'rejected':
        if (event.from === 'mirror') break
        this.#swarm.emit({ type: 'ban', peer: event.from })
        this.#backOffPeer(event.from, 'banned')
        this.#removePeer(event.from)
    }
  }

  emitCommands(): void {
    const swarm = this.#swarm
    this.#readingEndedAtMs = swarm.isReading ? undefined : (this.#readingEndedAtMs ?? swarm.nowMs)
    const isReading =
      swarm.isReading ||
      (this.#advertisedReading &&
        swarm.peers.size > 0 &&
        !swarm.deadline.checkOrSchedule((this.#readingEndedAtMs ?? 0) + READING_END_DELAY_MS))
    const hasReadingChanged = this.#advertisedReading !== isReading
    this.#advertisedReading = isReading
    for (const peer of swarm.peers.values()) {
      if (hasReadingChanged) {
        swarm.sendMessage(peer, { type: 'reading', reading: isReading })
        peer.lastMessageReceivedAtMs = swarm.nowMs
      }
      if (!swarm.deadline.checkOrSchedule(this.#getExpiryTime(peer))) continue
      if (peer.isSnubbed) this.#snubRestartMs = Math.min(2 * this.#snubRestartMs, this.#silenceTimeoutMs)
      this.disconnectPeer(peer.id)
    }
  }

  get #silenceTimeoutMs(): Milliseconds {
    return SILENCE_TIMEOUT_MS + this.#swarm.options.pieceBytes / MIN_BYTES_PER_MS
  }

  #getExpiryTime(peer: PeerState): Milliseconds {
    const swarm = this.#swarm
    if (!peer.handshakeReceived) return peer.connectedAtMs + HANDSHAKE_TIMEOUT_MS
    if (peer.isSnubbed) return peer.lastResponseAtMs + swarm.scaleTimeout(0) + this.#snubRestartMs
    const timeoutMs = this.#advertisedReading || peer.isReading ? this.#silenceTimeoutMs : IDLE_TIMEOUT_MS
    return Math.max(peer.lastMessageReceivedAtMs, peer.lastTransferAtMs) + timeoutMs
  }

  #handleMessage(from: TabId, message: PeerMessage): void {
    const swarm = this.#swarm
    if (message.type === 'bye') {
      if (swarm.peers.get(from)?.handshakeReceived === false) this.#backOffPeer(from, 'failedDial')
      swarm.emit({ type: 'release', peer: from })
      this.#removePeer(from)
      return
    }
    const peer = swarm.peers.get(from) ?? (message.type === 'handshake' && this.#addPeer(from))
    if (!peer) {
      this.disconnectPeer(from)
      return
    }
    peer.lastMessageReceivedAtMs = swarm.nowMs
    switch (message.type) {
      case 'handshake':
        this.#addRemotePieces(peer, Bitfield.fromBytes(swarm.options.pieceCount, message.bitfield))
        peer.handshakeReceived = true
        peer.isSeed = peer.remotePieces.isFull
        peer.isReading = message.reading
        peer.remoteBatchPieces = message.batchPieces
        break
      case 'reading':
        peer.isReading = message.reading
        break
      case 'batch-size':
        peer.remoteBatchPieces = message.batchPieces
        break
      case 'have':
        this.#addRemotePieces(peer, message.pieces)
        break
      case 'dont-have':
        for (const piece of message.pieces) peer.remotePieces.delete(piece)
    }
  }

  #addRemotePieces(peer: PeerState, pieces: Iterable<PieceIndex>): void {
    for (const piece of pieces) {
      peer.remotePieces.add(piece)
      if (this.#swarm.unrequestedPieces.has(piece)) peer.candidatePieces.add(piece)
    }
  }

  /** Returns `undefined` if the peer limit is reached and no peer can be replaced. */
  #addPeer(id: TabId): PeerState | undefined {
    const swarm = this.#swarm
    const wasDialled = this.#dialTimes.delete(id)
    if (swarm.peers.size >= this.#maxPeers) {
      const idlest = [...swarm.peers.values()].reduce((a, b) =>
        b.lastTransferAtMs < a.lastTransferAtMs ? b : a,
      )
      if (!wasDialled && swarm.nowMs < idlest.lastTransferAtMs + IDLE_REPLACEMENT_MS) return undefined
      this.disconnectPeer(idlest.id)
    }
    const peer = new PeerState(id, swarm.tab.acquireLink(id), swarm.options.pieceCount, swarm.nowMs)
    swarm.peers.set(id, peer)
    if (this.#lastConnection?.peer === id) peer.link.setRoute(this.#lastConnection.route, swarm.nowMs)
    peer.advertisedBatchPieces = swarm.batchPieces
    swarm.sendMessage(peer, {
      type: 'handshake',
      bitfield: swarm.localPieces.bytes.slice(),
      reading: swarm.isReading || this.#advertisedReading,
      batchPieces: peer.advertisedBatchPieces,
    })
    return peer
  }

  #removePeer(id: TabId): void {
    const swarm = this.#swarm
    const peer = swarm.peers.get(id)
    this.#dialTimes.delete(id)
    if (!peer) return
    swarm.peers.delete(id)
    swarm.tab.releaseLink(id)
    for (const piece of peer.outgoingRequests.keys()) swarm.requeuePiece(piece)
  }

  #backOffPeer(peer: TabId, reason: keyof typeof REDIAL_DELAY_MS): void {
    const redialAtMs = this.#swarm.nowMs + REDIAL_DELAY_MS[reason]
    this.#redialTimes.set(peer, Math.max(redialAtMs, this.#redialTimes.peek(peer) ?? 0))
  }

  #isBackedOff(peer: TabId): boolean {
    return this.#swarm.nowMs < (this.#redialTimes.peek(peer) ?? -Infinity)
  }
}
