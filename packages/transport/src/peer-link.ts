import {
  type BroadcastId,
  type Bytes,
  type ConnectionSignal,
  decodePacket,
  encodePacket,
  type LinkAck,
  MAX_CONNECTIONS_PER_LINK,
  MiB,
  type Milliseconds,
  type PeerMessage,
  type TabId,
  UNLIMITED_CREDIT,
} from '#protocol'
import { FrameReassembler } from './frame-reassembler.ts'
import type { SessionCipher } from './handshake.ts'
import type { Link, PiecePayload, Route, RouteState, TransportHandlers } from './link.ts'
import { TIMEOUTS_MS } from './link-timeouts.ts'
import { LivenessMonitor } from './liveness-monitor.ts'
import { LossDetector } from './loss-detector.ts'
import type { PacketTransport } from './packet-transport.ts'
import { Relay, type RelayContext } from './relay.ts'
import { INITIAL_CREDIT_BYTES, type RelayCreditBudget } from './relay-credit.ts'
import { SendQueue } from './send-queue.ts'
import { type SignalingContext, SignalingSession } from './signaling-session.ts'
import type { UploadRateLimiter } from './upload-rate-limiter.ts'

/** Acknowledgements normally travel with other frames. After this many bytes, one gets a packet of its own. */
const MAX_UNACKNOWLEDGED_BYTES = 4 * MiB

/** What the links of a tab share. */
export interface PeerLinkContext extends SignalingContext {
  readonly handlers: TransportHandlers
  readonly rateLimiter: UploadRateLimiter
  readonly relayWindow: RelayContext['tabWindow']
  readonly creditBudget: RelayCreditBudget
  /** Returns the number of links that have sent a payload recently. */
  countSendingLinks(): number
  banPeer(peer: TabId): void
  onClose(link: PeerLink): void
}

/** The state machine of one link. It opens on the relay, and uses the direct route whenever that works. */
export class PeerLink implements Link {
  readonly peer: TabId
  readonly session: SignalingSession
  /** When a message or a payload last crossed the link. */
  lastActivityAtMs: Milliseconds = performance.now()
  readonly #context: PeerLinkContext
  #state: 'handshaking' | RouteState | 'closed' = 'handshaking'
  #relay: Relay | undefined
  readonly #sendQueue: SendQueue
  readonly #reassembler: FrameReassembler
  readonly #liveness = new LivenessMonitor({
    getRoute: () => (this.#state === 'direct' ? 'direct' : 'relayed'),
    getStallMs: () => this.#sendQueue.stallMs,
    isReachable: () => this.session.openConnections[0]?.isReachable ?? false,
    sendPing: (route) => this.#sendPing(route),
    onSilence: () => this.#context.signaling.checkConnection(),
    onDirectRouteFailure: () => this.#setRoute('relayed'),
    onTimeout: (reason) => this.#abort(reason),
  })
  readonly #lossDetector = new LossDetector({
    sendPing: (onSent) => this.session.openConnections[0]?.sendProbe(this.#encodeKeepalive(true), onSent),
    getBaseRoundTripMs: () => this.session.openConnections[0]?.roundTripMs ?? 0,
    getSentBytes: () => this.#sendQueue.sentBytes,
    onLossDetected: () => this.#startStriping(),
  })

  #clockMs: Milliseconds = 0
  #lastOfferMs: Milliseconds = 0
  #lastSignalRetransmitMs: Milliseconds = 0
  /** When a link that is still `'connecting'` becomes `'relayed'`. Set by the first remote description. */
  #iceDeadlineMs: Milliseconds | undefined
  /** When to retransmit on the direct route what the relay has not delivered. */
  #relayDrainDeadlineMs: Milliseconds = Infinity
  #retryDirectMs: Milliseconds = TIMEOUTS_MS.retryDirect

  #grantedCreditBytes = INITIAL_CREDIT_BYTES
  #sendCreditBytes = INITIAL_CREDIT_BYTES
  #bytesSinceAck = 0
  /** The route of the packet that is being handled. */
  #packetRoute: Route = 'relayed'
  #isStriped = false

  constructor(context: PeerLinkContext, peer: TabId, localSessionId: number) {
    this.#context = context
    this.peer = peer
    const { handlers, rateLimiter } = context
    this.#sendQueue = new SendQueue({
      rateLimiter,
      getTransports: () => this.#transports,
      getCreditBytes: () => (this.#state === 'connecting' ? this.#sendCreditBytes : Infinity),
      createAck: () => this.#createAck(),
    })
    this.#reassembler = new FrameReassembler({
      onMessage: (id, message) => this.#recordActivity() && handlers.message(peer, id, message),
      onFragment: ({ id, piece }, isFirst) =>
        this.#recordActivity() && handlers.receiving(peer, id, piece, isFirst),
      onPayload: (payload) => this.#recordActivity() && handlers.payload(peer, payload, this.#packetRoute),
    })
    this.session = new SignalingSession(context, peer, localSessionId, {
      onConnectionOpen: () => this.#setRoute('direct'),
      onConnectFailure: () => this.#checkIceTimeout(),
      // The peer may have closed the link, so the relay takes over only when the peer responds there.
      onDisconnect: () => this.#sendPing('relayed'),
      onPacket: (packet, connection) => this.#handlePacket(packet, connection),
      onDrain: () => {
        if (this.#canStripe) this.#lossDetector.recordBacklog()
        this.#sendQueue.flush()
      },
    })
  }

  get lastPayloadSentAtMs(): Milliseconds {
    return this.#sendQueue.lastPayloadSentAtMs
  }

  /** Opens the link on the relay. `cipher` is the result of the handshake. */
  open(cipher: SessionCipher): void {
    this.#relay = new Relay({
      cipher,
      tabWindow: this.#context.relayWindow,
      sendToTracker: (ciphertext) => {
        const isSent = this.#context.signaling.notify('relay', { to: this.peer, ciphertext })
        if (!isSent && this.#state !== 'connecting' && this.session.openConnections.length === 0) this.close()
      },
      onPacket: (packet) => this.#relay && this.#handlePacket(packet, this.#relay),
      onDrain: this.#sendQueue.flush,
      onLoss: () => this.#sendQueue.retransmit(),
    })
    this.#state = 'connecting'
    this.#context.handlers.open(this, 'connecting')
    this.#checkIceTimeout()
  }

  sendMessage(id: BroadcastId, message: PeerMessage): void {
    this.#recordActivity()
    this.#sendQueue.sendMessage(id, message)
  }

  send(payload: PiecePayload): Promise<boolean> {
    this.#recordActivity()
    return this.#sendQueue.send(payload)
  }

  close(): void {
    if (this.#state === 'closed') return
    this.session.sendClose()
    this.destroy()
  }

  /** Closes the link without notifying the peer. */
  destroy(): void {
    if (this.#state === 'closed') return
    this.#state = 'closed'
    this.#sendQueue.close()
    this.#relay?.close()
    this.#relay = undefined
    this.session.close()
    this.#context.onClose(this)
  }

  handleSignal(signal: ConnectionSignal): void {
    if (signal.type === 'offer') this.#lastOfferMs = this.#clockMs
    // Slow signaling indicates an overloaded machine, on which ICE is slow too.
    const iceTimeoutMs = Math.max(TIMEOUTS_MS.ice, Math.min(3 * this.#clockMs, TIMEOUTS_MS.open / 2))
    this.#iceDeadlineMs ??= this.#clockMs + iceTimeoutMs
    this.session.handleSignal(signal)
  }

  handleRelayMessage(ciphertext: Uint8Array): void {
    this.#relay?.receive(ciphertext)
  }

  handlePeerLeft(): void {
    if (this.session.openConnections.length === 0) this.destroy()
    else this.#liveness.recordPeerLeft()
  }

  tick(elapsedMs: Milliseconds): void {
    if (this.#state === 'closed') return
    this.#clockMs += elapsedMs
    this.#maintainConnections()
    if (this.#state === 'handshaking') {
      if (this.#clockMs >= TIMEOUTS_MS.open) this.#abort('the handshake timed out')
    } else if (this.#sendQueue.hasOverflowed) {
      this.#abort('too many control frames are unacknowledged')
    } else {
      this.#sendQueue.tick(elapsedMs)
      this.#checkIceTimeout()
      this.#checkRelayDrained()
      this.#liveness.tick(elapsedMs)
    }
  }

  get #transports(): readonly PacketTransport[] {
    if (this.#state === 'direct') return this.session.openConnections
    return this.#relay ? [this.#relay] : []
  }

  #abort(reason: string): void {
    this.#context.logger.debug({ peer: this.peer, reason }, 'closing link')
    this.close()
  }

  /** Returns `false` if the link is closed. */
  #recordActivity(): boolean {
    this.lastActivityAtMs = performance.now()
    this.#liveness.recordActivity()
    return this.#state !== 'closed'
  }

  #setRoute(route: Route): void {
    const previousState = this.#state
    if (previousState === route) return void this.#sendQueue.flush()
    this.#state = route
    this.#liveness.recordRouteChange()
    this.#relayDrainDeadlineMs = route === 'direct' ? this.#clockMs + TIMEOUTS_MS.ping : Infinity
    if (route === 'relayed') {
      const reason = previousState === 'direct' ? 'the direct route failed' : 'ICE did not connect'
      this.#context.logger.info({ peer: this.peer, reason }, 'link uses the relay')
    }
    this.#context.handlers.reroute(this.peer, route)
    if (previousState === 'direct') {
      this.session.disconnect()
      this.#isStriped = false
      this.#sendQueue.retransmit()
    } else {
      this.#sendQueue.flush()
    }
    // The ping grants unlimited credit. That reroutes the peer too, whose timers are slow if its tab is hidden.
    if (route === 'relayed') this.#sendPing(route)
  }

  #handlePacket(encoded: Bytes, transport: PacketTransport): void {
    const packet = decodePacket(encoded)
    // Read first, because the `payload` handler may transfer the buffer.
    const payloadBytes = packet?.data?.bytes.length ?? 0
    const previousStallMs = this.#sendQueue.stallMs
    this.#packetRoute = transport === this.#relay ? 'relayed' : 'direct'
    this.#liveness.recordPacket(this.#packetRoute)
    this.#bytesSinceAck += encoded.length
    if (!packet || !this.#sendQueue.acknowledge(packet.ack) || !this.#reassembler.accept(packet)) {
      this.#context.banPeer(this.peer)
      return
    }
    if (this.#state === 'closed') return
    if (this.#packetRoute === 'relayed') this.#handleRelayedPacket(packet.ack, payloadBytes, transport)
    else if (!packet.isPing && !packet.control && !packet.data) this.#lossDetector.recordPong()
    if (this.#state === 'direct' && this.#sendQueue.stallMs < previousStallMs)
      this.#liveness.recordRecovery(previousStallMs)
    if (packet.isPing || this.#bytesSinceAck > MAX_UNACKNOWLEDGED_BYTES) this.#sendPong(transport)
    this.#sendQueue.flush()
  }

  #handleRelayedPacket(ack: LinkAck, payloadBytes: number, relay: PacketTransport): void {
    if (this.#state === 'direct') {
      if (this.session.openConnections.length === 0) this.#setRoute('relayed')
    } else if (this.#state === 'connecting') {
      this.#sendCreditBytes = Math.max(this.#sendCreditBytes, ack.creditBytes)
      const grantedBytes = this.#context.creditBudget.grantCredit(payloadBytes)
      this.#grantedCreditBytes += grantedBytes
      if (ack.creditBytes === UNLIMITED_CREDIT) this.#setRoute('relayed')
      else if (grantedBytes > 0) this.#sendPong(relay)
    }
  }

  #createAck(): LinkAck {
    this.#bytesSinceAck = 0
    return this.#reassembler.getAck(this.#state === 'relayed' ? UNLIMITED_CREDIT : this.#grantedCreditBytes)
  }

  #encodeKeepalive(isPing: boolean): Bytes {
    return encodePacket({ ack: this.#createAck(), isPing })
  }

  #sendPing(route: Route): void {
    const transport = route === 'direct' ? this.session.openConnections[0] : this.#relay
    transport?.send('control', this.#encodeKeepalive(true))
  }

  #sendPong(transport: PacketTransport): void {
    if (this.#state !== 'closed') transport.send('control', this.#encodeKeepalive(false))
  }

  #checkIceTimeout(): void {
    if (this.#state !== 'connecting') return
    const [connection] = this.session.openingConnections
    const hasOffer = this.session.isInitiator || this.#iceDeadlineMs !== undefined
    // After ICE has connected, only the DTLS and SCTP handshakes remain, which are worth waiting for.
    const graceMs = connection?.isReachable ? TIMEOUTS_MS.ice : 0
    const deadlineMs = (this.#iceDeadlineMs ?? TIMEOUTS_MS.open / 2) + graceMs
    if ((hasOffer && !connection) || this.#clockMs >= deadlineMs) this.#setRoute('relayed')
  }

  #checkRelayDrained(): void {
    if (this.#clockMs < this.#relayDrainDeadlineMs) return
    this.#relayDrainDeadlineMs = Infinity
    if (this.#relay?.unacknowledgedBytes) this.#sendQueue.retransmit()
    this.#relay?.releaseWindow()
  }

  #maintainConnections(): void {
    const { session } = this
    const msSinceOffer = this.#clockMs - this.#lastOfferMs
    for (const connection of session.openingConnections) connection.flushDescription()
    if (msSinceOffer >= TIMEOUTS_MS.open) session.closeOpeningConnections()
    if (this.#clockMs - this.#lastSignalRetransmitMs >= TIMEOUTS_MS.retransmitSignals) {
      this.#lastSignalRetransmitMs = this.#clockMs
      session.retransmitSignals()
    }
    if (this.#state === 'relayed' && session.isInitiator && msSinceOffer >= this.#retryDirectMs) {
      this.#retryDirectMs *= 2
      this.#addConnection()
    }
  }

  #addConnection(): void {
    this.#lastOfferMs = this.#clockMs
    this.session.addConnection()
  }

  /** A tab that sends on several links already has several congestion windows. */
  get #canStripe(): boolean {
    return (
      !this.#isStriped && this.session.openConnections.length === 1 && this.#context.countSendingLinks() <= 2
    )
  }

  /** Each connection has its own congestion window, and a loss halves only that one. */
  #startStriping(): void {
    if (!this.#canStripe) return
    this.#isStriped = true
    const connectionCount = MAX_CONNECTIONS_PER_LINK / Math.max(1, this.#context.countSendingLinks())
    for (let index = 1; index < connectionCount; index++) this.#addConnection()
  }
}
