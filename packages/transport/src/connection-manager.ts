import pLimit, { type LimitFunction } from 'p-limit'
import QuickLRU from 'quick-lru'
import {
  type Aead,
  type Bytes,
  fromBase64,
  type HandshakeSignal,
  type KeyCertificate,
  type Milliseconds,
  type ServerEvents,
  type TabId,
  TokenBucket,
  toBase64,
} from '#protocol'
import {
  authenticatePeer,
  createTabIdentity,
  decryptHandshake,
  encryptHandshake,
  type TabIdentity,
} from './handshake.ts'
import type { Transport, TransportContext } from './link.ts'
import type { WebRtc } from './peer-connection.ts'
import { PeerLink, type PeerLinkContext } from './peer-link.ts'
import { RelayCreditBudget } from './relay-credit.ts'
import { UploadRateLimiter } from './upload-rate-limiter.ts'

export const MAX_LINKS = 32
export const BAN_DURATION_MS = 60_000
const TICK_INTERVAL_MS = 250
/** A longer gap between two ticks means that this tab was busy or suspended, which must not time out its peers. */
const MAX_TICK_MS = 1000
/** A link counts as sending for this long after its last payload. */
const SENDING_WINDOW_MS = 1000
const MAX_PEER_RECORDS = 2048
/** Each `open` costs a link and each `offer` a peer connection, of which a page may have a limited number. */
const OFFER_RATE_LIMIT = { capacity: 120, tokensPerSecond: 6 }
const SIGNAL_RATE_LIMIT = { capacity: 1000, tokensPerSecond: 50 }

/** The state of a peer that outlives its links. */
interface PeerRecord {
  /** The peer's highest session id so far. An `open` with that id or a lower one is a replay. */
  lastSessionId: number
  bannedUntilMs: Milliseconds
  /** Set once the peer's certificate is verified. */
  pairCipher?: Aead
  readonly offerLimit: TokenBucket
  readonly signalLimit: TokenBucket
  /** Keeps the peer's messages in order while its certificate is being verified. */
  readonly queue: LimitFunction
}

export function createTransport(context: TransportContext, wrtc: WebRtc): Transport {
  return new ConnectionManager(context, wrtc)
}

/** Keeps at most one link per peer, dispatches the tracker's messages to the links, and drives their clocks. */
class ConnectionManager implements Transport {
  readonly #context: PeerLinkContext
  readonly #identity: Promise<TabIdentity>
  readonly #links = new Map<TabId, PeerLink>()
  readonly #peerRecords = new QuickLRU<TabId, PeerRecord>({ maxSize: MAX_PEER_RECORDS })
  /** These dials fail at the next tick. An immediate failure would make a caller that redials spin. */
  readonly #rejectedDials = new Set<TabId>()
  readonly #unsubscribers: (() => void)[]
  #lastSessionId = 0
  #tickTimer: ReturnType<typeof setInterval> | undefined
  #lastTickAtMs: Milliseconds = 0
  #isClosed = false

  constructor(context: TransportContext, wrtc: WebRtc) {
    this.#identity = createTabIdentity(context)
    this.#context = {
      ...context,
      wrtc,
      rateLimiter: new UploadRateLimiter(),
      relayWindow: { unacknowledgedBytes: 0 },
      creditBudget: new RelayCreditBudget(),
      countSendingLinks: () => {
        const windowStartMs = performance.now() - SENDING_WINDOW_MS
        return [...this.#links.values()].filter((link) => link.lastPayloadSentAtMs > windowStartMs).length
      },
      banPeer: (peer) => this.banPeer(peer),
      onClose: ({ peer }) => {
        this.#links.delete(peer)
        context.handlers.close(peer)
      },
    }
    this.#unsubscribers = [
      context.signaling.on('signal', (event) => this.#enqueueSignal(event)),
      context.signaling.on('relay', ({ from, ciphertext }) =>
        this.#dispatchInOrder(from, (link) => link.handleRelayMessage(new Uint8Array(ciphertext))),
      ),
      context.signaling.on('peerLeft', ({ tab }) =>
        this.#dispatchInOrder(tab, (link) => link.handlePeerLeft()),
      ),
    ]
  }

  get uploadBytesPerSecond(): number {
    return this.#context.rateLimiter.bytesPerSecond
  }

  set uploadBytesPerSecond(bytesPerSecond: number) {
    this.#context.rateLimiter.bytesPerSecond = bytesPerSecond
  }

  dial(peer: TabId): void {
    if (this.#isClosed || this.#links.has(peer)) return
    if (peer === this.#context.self || this.#isBanned(peer)) {
      this.#rejectedDials.add(peer)
      this.#startTickTimer()
    } else {
      const { session } = this.#addLink(peer)
      void this.#identity.then(({ certificate }) => session.dial(certificate))
    }
  }

  banPeer(peer: TabId): void {
    if (!this.#isBanned(peer)) this.#context.logger.warn({ peer, durationMs: BAN_DURATION_MS }, 'peer banned')
    this.#getOrCreatePeerRecord(peer).bannedUntilMs = performance.now() + BAN_DURATION_MS
    this.#links.get(peer)?.close()
  }

  close(): void {
    this.#isClosed = true
    for (const unsubscribe of this.#unsubscribers) unsubscribe()
    for (const link of this.#links.values()) link.close()
    clearInterval(this.#tickTimer)
    this.#context.rateLimiter.close()
  }

  #addLink(peer: TabId): PeerLink {
    const link = new PeerLink(this.#context, peer, ++this.#lastSessionId)
    this.#links.set(peer, link)
    this.#rejectedDials.delete(peer)
    this.#startTickTimer()
    // Deferred, so that `dial` calls no handler.
    queueMicrotask(() => this.#evictLeastRecentlyUsedLink())
    return link
  }

  #evictLeastRecentlyUsedLink(): void {
    if (this.#links.size <= MAX_LINKS) return
    const links = [...this.#links.values()]
    links.reduce((oldest, link) => (link.lastActivityAtMs < oldest.lastActivityAtMs ? link : oldest)).close()
  }

  #getOrCreatePeerRecord(peer: TabId): PeerRecord {
    return this.#peerRecords.getOrInsertComputed(peer, () => ({
      lastSessionId: 0,
      bannedUntilMs: 0,
      offerLimit: new TokenBucket(OFFER_RATE_LIMIT),
      signalLimit: new TokenBucket(SIGNAL_RATE_LIMIT),
      queue: pLimit(1),
    }))
  }

  #isBanned(peer: TabId): boolean {
    return performance.now() < (this.#peerRecords.get(peer)?.bannedUntilMs ?? 0)
  }

  /** Calls `handle` with the link to `peer`, if there is one after the peer's earlier signals have been handled. */
  #dispatchInOrder(peer: TabId, handle: (link: PeerLink) => void): void {
    const dispatch = () => {
      const link = this.#links.get(peer)
      if (link) handle(link)
    }
    const queue = this.#peerRecords.peek(peer)?.queue
    if (queue && queue.activeCount + queue.pendingCount > 0) void queue(dispatch)
    else dispatch()
  }

  #enqueueSignal({ from, ciphertext }: ServerEvents['signal']): void {
    const record = this.#getOrCreatePeerRecord(from)
    if (record.signalLimit.consume())
      void record.queue(() => this.#handleSignal(from, record, fromBase64(ciphertext)))
    else this.banPeer(from)
  }

  async #handleSignal(from: TabId, record: PeerRecord, ciphertext: Bytes): Promise<void> {
    const link = this.#links.get(from)
    const connectionSignal = link?.session.decryptSignal(ciphertext)
    if (link && connectionSignal) {
      if (connectionSignal.type === 'offer' && !record.offerLimit.consume()) this.banPeer(from)
      else link.handleSignal(connectionSignal)
      return
    }
    const signal = decryptHandshake(this.#context, from, ciphertext)
    if (!signal) return
    if (signal.type === 'close') {
      if (link && isForSession(link, signal)) link.destroy()
      return
    }
    const identity = await this.#identity
    record.pairCipher ??= await authenticatePeer(identity, from, signal.certificate)
    if (!record.pairCipher || this.#isClosed) return
    if (signal.type === 'open')
      this.#handleOpen(from, record, record.pairCipher, signal, identity.certificate)
    else this.#handleAccept(from, record, record.pairCipher, signal)
  }

  #handleOpen(
    from: TabId,
    record: PeerRecord,
    pairCipher: Aead,
    { fromSessionId }: HandshakeSignal,
    certificate: KeyCertificate,
  ): void {
    const existingLink = this.#links.get(from)
    const remoteSessionId = existingLink?.session.remoteSessionId
    if (fromSessionId <= record.lastSessionId) {
      // The peer repeats `open` until it receives `accept`.
      if (fromSessionId === remoteSessionId) existingLink?.session.retransmitHandshake()
      return
    }
    record.lastSessionId = fromSessionId
    if (!record.offerLimit.consume()) this.banPeer(from)
    if (this.#isBanned(from)) {
      const close = { type: 'close', fromSessionId: 0, toSessionId: fromSessionId } as const
      const ciphertext = toBase64(encryptHandshake(this.#context, from, close))
      this.#context.signaling.notify('signal', { to: from, ciphertext })
      return
    }
    // If both tabs dial at once, the one with the lower id is the initiator.
    if (remoteSessionId === 0 && this.#context.self < from) return
    // The peer dials only after it has closed its side of the previous link.
    if (remoteSessionId) existingLink?.destroy()
    // The `close` handler may have dialed again. That link becomes the responder.
    const link = this.#links.get(from) ?? this.#addLink(from)
    link.open(link.session.accept(fromSessionId, pairCipher, certificate))
  }

  #handleAccept(from: TabId, record: PeerRecord, pairCipher: Aead, signal: HandshakeSignal): void {
    const link = this.#links.get(from)
    if (link?.session.remoteSessionId !== 0 || !isForSession(link, signal) || signal.fromSessionId === 0)
      return
    record.lastSessionId = Math.max(record.lastSessionId, signal.fromSessionId)
    link.open(link.session.completeHandshake(signal.fromSessionId, pairCipher))
  }

  #startTickTimer(): void {
    if (this.#tickTimer !== undefined) return
    this.#lastTickAtMs = performance.now()
    this.#tickTimer = setInterval(() => this.#tick(), TICK_INTERVAL_MS)
  }

  #tick(): void {
    const nowMs = performance.now()
    const elapsedMs = Math.min(nowMs - this.#lastTickAtMs, MAX_TICK_MS)
    this.#lastTickAtMs = nowMs
    for (const link of [...this.#links.values()]) link.tick(elapsedMs)
    const rejectedDials = [...this.#rejectedDials]
    this.#rejectedDials.clear()
    for (const peer of rejectedDials) this.#context.handlers.close(peer)
    if (this.#links.size + this.#rejectedDials.size > 0) return
    clearInterval(this.#tickTimer)
    this.#tickTimer = undefined
  }
}

function isForSession({ session }: PeerLink, { fromSessionId, toSessionId }: HandshakeSignal): boolean {
  return session.remoteSessionId === 0
    ? toSessionId === session.localSessionId
    : fromSessionId === session.remoteSessionId
}
