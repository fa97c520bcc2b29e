import type { Milliseconds } from '#protocol'
import type { Route } from './link.ts'
import { TIMEOUTS_MS } from './link-timeouts.ts'

/** Each acknowledgement after a stall shrinks an extended failover timeout by this factor. */
const FAILOVER_DECAY = 0.9

export interface LivenessContext {
  /** The route that carries the link's frames. */
  getRoute(): Route
  /** How long frames have been in flight with none acknowledged. */
  getStallMs(): Milliseconds
  /** Whether the direct route is open and its ICE checks succeed. */
  isReachable(): boolean
  sendPing(route: Route): void
  /** The peer is silent on every route, so this tab's own network may have changed. */
  onSilence(): void
  /** The direct route delivers nothing although the peer responds on the relay. */
  onDirectRouteFailure(): void
  onTimeout(reason: string): void
}

/** Pings the peer of an open link, and distinguishes a broken direct route from a peer that is busy or gone. */
export class LivenessMonitor {
  readonly #context: LivenessContext
  #clockMs: Milliseconds = 0
  #lastActivityMs: Milliseconds = 0
  #lastPingMs: Milliseconds = 0
  /** On any route. */
  #lastPacketMs: Milliseconds = 0
  #lastDirectPacketMs: Milliseconds = 0
  /** When the peer first responded on the relay during the current stall of the direct route. */
  #firstRelayResponseMs: Milliseconds | undefined
  #failoverTimeoutMs: Milliseconds = TIMEOUTS_MS.failover
  #hasPeerLeftTracker = false

  constructor(context: LivenessContext) {
    this.#context = context
  }

  /** Records that a message or a payload was sent or received. */
  recordActivity(): void {
    this.#lastActivityMs = this.#clockMs
  }

  recordPacket(route: Route): void {
    this.#lastPacketMs = this.#clockMs
    this.#hasPeerLeftTracker = false
    if (route === 'direct') this.#lastDirectPacketMs = this.#clockMs
    else this.#firstRelayResponseMs ??= this.#clockMs
  }

  /** A direct route that recovers after `stallMs` is slow, not broken, so its next stall gets as much time. */
  recordRecovery(stallMs: Milliseconds): void {
    const decayedMs = Math.max(TIMEOUTS_MS.failover, FAILOVER_DECAY * this.#failoverTimeoutMs)
    this.#failoverTimeoutMs = Math.max(decayedMs, Math.min(stallMs, TIMEOUTS_MS.unreachable))
  }

  recordRouteChange(): void {
    this.#lastPacketMs = this.#lastDirectPacketMs = this.#clockMs
    this.#firstRelayResponseMs = undefined
  }

  /** The tracker has lost the peer. The link stays open if the peer responds on the direct route. */
  recordPeerLeft(): void {
    if (this.#hasPeerLeftTracker) return
    this.#hasPeerLeftTracker = true
    this.#lastPacketMs = this.#clockMs
    this.#context.sendPing('direct')
  }

  tick(elapsedMs: Milliseconds): void {
    this.#clockMs += elapsedMs
    const timeoutReason = this.#getTimeoutReason()
    if (timeoutReason) this.#context.onTimeout(timeoutReason)
    else if (this.#hasDirectRouteFailed()) this.#context.onDirectRouteFailure()
    else this.#sendPings()
  }

  get #silenceMs(): Milliseconds {
    return this.#clockMs - this.#lastPacketMs
  }

  /** How long ago a ping became due on the current route. It is negative while the route is responsive. */
  get #overdueMs(): Milliseconds {
    const lastPacketMs = this.#context.getRoute() === 'direct' ? this.#lastDirectPacketMs : this.#lastPacketMs
    const isInUse = lastPacketMs - this.#lastActivityMs < TIMEOUTS_MS.ping
    const pingDueMs = lastPacketMs + (isInUse ? TIMEOUTS_MS.ping : TIMEOUTS_MS.keepalive)
    return Math.max(this.#clockMs - pingDueMs, this.#context.getStallMs() - TIMEOUTS_MS.ping)
  }

  #getTimeoutReason(): string | undefined {
    const isUnreachable = this.#context.getRoute() === 'direct' && !this.#context.isReachable()
    if (this.#silenceMs >= TIMEOUTS_MS.peerLeft && this.#hasPeerLeftTracker)
      return 'the peer left the tracker'
    if (this.#silenceMs >= TIMEOUTS_MS.unreachable && isUnreachable) return 'the peer is unreachable'
    if (this.#silenceMs >= TIMEOUTS_MS.silent) return 'the peer is silent'
    if (this.#context.getStallMs() >= TIMEOUTS_MS.silent) return 'the peer acknowledges nothing'
    return this.#clockMs - this.#lastActivityMs >= TIMEOUTS_MS.idle ? 'the link is idle' : undefined
  }

  #hasDirectRouteFailed(): boolean {
    if (this.#context.getRoute() !== 'direct') return false
    if (this.#overdueMs < TIMEOUTS_MS.ping) this.#firstRelayResponseMs = undefined
    if (this.#firstRelayResponseMs === undefined) return false
    // Measured to the last packet: a peer that became busy after one pong is no evidence against the route.
    const responsiveMs = this.#lastPacketMs - this.#firstRelayResponseMs
    return responsiveMs >= this.#failoverTimeoutMs || !this.#context.isReachable()
  }

  #sendPings(): void {
    const overdueMs = this.#overdueMs
    if (overdueMs < 0 || this.#clockMs - this.#lastPingMs < TIMEOUTS_MS.ping) return
    const route = this.#context.getRoute()
    this.#lastPingMs = this.#clockMs
    this.#context.sendPing(route)
    if (overdueMs < TIMEOUTS_MS.ping) return
    if (route === 'direct') this.#context.sendPing('relayed')
    if (this.#silenceMs >= TIMEOUTS_MS.failover) this.#context.onSilence()
  }
}
