import SimplePeer from 'simple-peer'
import {
  type Bytes,
  type IceServer,
  KiB,
  MAX_CONTROL_FRAME_BYTES,
  MAX_PACKET_BYTES,
  MiB,
  type Milliseconds,
  PACKET_OVERHEAD_BYTES,
} from '#protocol'
import type { ChannelType, PacketTransport } from './packet-transport.ts'
import { SendBufferSizer } from './send-buffer-sizer.ts'

/** A WebRTC implementation: a browser's globals, or a package's exports. Without one, every link is relayed. */
export interface WebRtc {
  readonly RTCPeerConnection: typeof RTCPeerConnection
  readonly RTCSessionDescription: typeof RTCSessionDescription
  readonly RTCIceCandidate: typeof RTCIceCandidate
}

export interface PeerConnectionHandlers {
  /** Called once with the local offer or answer, and the first candidate if it has been gathered. */
  onDescription(sdp: string, candidates: string[]): void
  onCandidate(candidate: string): void
  onOpen(): void
  onPacket(packet: Bytes): void
  onDrain(): void
  /** The connection has closed itself. Packets in flight may be lost. */
  onFailure(): void
}

interface NativeObjects {
  readonly connection: RTCPeerConnection
  readonly dataChannel: RTCDataChannel
  /** Carries one ping at a time and nothing else, so `bufferedamountlow` shows when that ping is sent. */
  readonly probeChannel: RTCDataChannel
}

const MAX_CANDIDATES = 64
/** The maximum message size of a peer that states none (RFC 8841). */
const DEFAULT_MAX_MESSAGE_BYTES = 64 * KiB

/**
 * Chromium allows a page 500 connections, and counts a closed one until it is garbage collected. Closed connections
 * are too small to trigger a collection, so each retains a buffer, whose untouched pages use no physical memory.
 */
const gcPressureBuffers = new WeakMap<RTCPeerConnection, ArrayBuffer>()
const GC_PRESSURE_BYTES = 2 * MiB

/** One peer connection. simple-peer's channel is the control channel, and a second one is the data channel. */
export class PeerConnection implements PacketTransport {
  state: 'opening' | 'open' | 'closed' = 'opening'
  readonly isOfferer: boolean
  /** Measured by the ICE connectivity checks. 0 while it is unknown, or too short to measure. */
  roundTripMs: Milliseconds = 0
  readonly #handlers: PeerConnectionHandlers
  readonly #peer: SimplePeer.Instance
  /** `undefined` after `close`, and if the platform could not create a connection, which simple-peer then reports. */
  #native: NativeObjects | undefined
  #unsentSdp: string | undefined
  #hasRemoteDescription = false
  readonly #remoteCandidates = new Set<string>()
  readonly #packetsBeforeOpen: Bytes[] = []
  #maxFrameBytes = 0
  readonly #sizer = new SendBufferSizer()
  /** When the send buffer became full, and its size then. */
  #backlog: { startedAtMs: Milliseconds; bufferedBytes: number } | undefined

  constructor(isOfferer: boolean, wrtc: WebRtc, iceServers: IceServer[], handlers: PeerConnectionHandlers) {
    this.isOfferer = isOfferer
    this.#handlers = handlers
    let connection: RTCPeerConnection | undefined
    this.#peer = new SimplePeer({
      config: { iceServers },
      // Negotiated channels open without a round trip.
      channelConfig: { negotiated: true, id: 0 },
      objectMode: true,
      // Unused with trickle ICE. The default timer would keep a closed connection, and Node, alive for 5 s.
      iceCompleteTimeout: 1,
      wrtc: {
        RTCSessionDescription: wrtc.RTCSessionDescription,
        RTCIceCandidate: wrtc.RTCIceCandidate,
        // simple-peer does not expose its connection. It catches the error if `wrtc` has no `RTCPeerConnection`.
        RTCPeerConnection: new Proxy(class {} as typeof RTCPeerConnection, {
          construct(_target, [config]) {
            connection = new wrtc.RTCPeerConnection(config)
            return connection
          },
        }),
      },
    })
    if (connection) this.#addChannels(connection)
    if (connection && isOfferer) this.#createOffer(connection).catch(() => this.#fail())
    this.#peer.on('signal', (signal) => this.#handleLocalSignal(signal))
    this.#peer.on('data', (data: unknown) => this.#handleMessage(data))
    this.#peer.on('error', () => this.#fail())
    this.#peer.on('close', () => this.#fail())
  }

  /** Whether ICE checks succeed. They run off the main thread, so this stays true while the peer is busy. */
  get isReachable(): boolean {
    const state = this.#native?.connection.iceConnectionState
    return state === 'connected' || state === 'completed'
  }

  get hasBacklog(): boolean {
    return this.#native?.dataChannel.bufferedAmount !== 0
  }

  /** Ignores every call but the first. An empty `sdp` means that the peer could not create a connection. */
  setRemoteDescription(sdp: string): void {
    if (this.#hasRemoteDescription || this.state === 'closed') return
    this.#hasRemoteDescription = true
    if (sdp === '') this.#fail()
    else this.#peer.signal({ type: this.isOfferer ? 'answer' : 'offer', sdp })
  }

  addRemoteCandidate(candidate: string): void {
    const candidates = this.#remoteCandidates
    if (this.state === 'closed' || candidates.has(candidate) || candidates.size >= MAX_CANDIDATES) return
    candidates.add(candidate)
    // simple-peer's types require an instance, but it constructs one from this object.
    const init = { candidate, sdpMid: '0', sdpMLineIndex: 0 } as RTCIceCandidate
    this.#peer.signal({ type: 'candidate', candidate: init })
  }

  /** Emits the local description, which otherwise waits to share a signal with the first candidate. */
  flushDescription(candidates: string[] = []): void {
    const sdp = this.#unsentSdp
    this.#unsentSdp = undefined
    if (sdp) this.#handlers.onDescription(sdp, candidates)
  }

  getSendCapacity(channel: ChannelType): number {
    if (this.state !== 'open' || !this.#native) return 0
    if (channel === 'control') return MAX_CONTROL_FRAME_BYTES
    const { bufferedAmount } = this.#native.dataChannel
    const { bufferBytes } = this.#sizer
    // A control packet waits for the message being sent, so a slow connection gets shorter ones.
    if (bufferedAmount < bufferBytes) return Math.min(2 * bufferBytes, this.#maxFrameBytes)
    this.#backlog ??= { startedAtMs: performance.now(), bufferedBytes: bufferedAmount }
    return 0
  }

  send(channel: ChannelType, packet: Bytes): void {
    this.#sendOn(channel === 'control' ? this.#peer : this.#native?.dataChannel, packet)
  }

  /** Sends `packet`, and calls `onSent` when it passes the congestion window. */
  sendProbe(packet: Bytes, onSent: () => void): void {
    if (this.#native?.probeChannel.readyState !== 'open') return
    this.#native.probeChannel.onbufferedamountlow = onSent
    this.#sendOn(this.#native.probeChannel, packet)
  }

  close(): void {
    this.state = 'closed'
    this.#unsentSdp = undefined
    if (this.#native) {
      const { connection, dataChannel, probeChannel } = this.#native
      gcPressureBuffers.set(connection, new ArrayBuffer(GC_PRESSURE_BYTES))
      probeChannel.onmessage = probeChannel.onbufferedamountlow = null
      dataChannel.onopen =
        dataChannel.onmessage =
        dataChannel.onbufferedamountlow =
        dataChannel.onclose =
          null
      this.#native = undefined
    }
    this.#peer.destroy()
  }

  #sendOn(channel: { send(packet: Bytes): void } | undefined, packet: Bytes): void {
    try {
      channel?.send(packet)
    } catch {
      // The channel is closing, or its send buffer has overflowed.
      this.#fail()
    }
  }

  #addChannels(connection: RTCPeerConnection): void {
    const probeChannel = connection.createDataChannel('probe', { negotiated: true, id: 2 })
    // Unordered, so that a lost datagram delays only its own message.
    const dataChannel = connection.createDataChannel('data', { negotiated: true, id: 1, ordered: false })
    this.#native = { connection, dataChannel, probeChannel }
    dataChannel.binaryType = probeChannel.binaryType = 'arraybuffer'
    dataChannel.bufferedAmountLowThreshold = this.#sizer.bufferBytes / 2
    // The channel created last opens last. simple-peer's `connect` event is later: it first polls the statistics.
    dataChannel.onopen = () => this.#handleOpen(connection)
    dataChannel.onmessage = probeChannel.onmessage = (event) =>
      this.#handleMessage(event.data instanceof ArrayBuffer && new Uint8Array(event.data))
    dataChannel.onbufferedamountlow = () => this.#handleDrain(dataChannel)
    dataChannel.onclose = () => this.#fail()
  }

  /** With `initiator: true` simple-peer would do this in a timer, which a hidden tab delays by up to a second. */
  async #createOffer(connection: RTCPeerConnection): Promise<void> {
    const offer = await connection.createOffer()
    await connection.setLocalDescription(offer)
    this.#handleLocalSignal(offer)
  }

  #handleLocalSignal(signal: SimplePeer.SignalData): void {
    if (this.state === 'closed') return
    if ('sdp' in signal) this.#unsentSdp = signal.sdp
    if (signal.type !== 'candidate') return
    const { candidate } = signal.candidate
    // An active TCP candidate accepts no connection, and an empty candidate only marks the end of gathering.
    if (!candidate || candidate.includes('tcptype active')) return
    if (this.#unsentSdp) this.flushDescription([candidate])
    else this.#handlers.onCandidate(candidate)
  }

  #handleOpen(connection: RTCPeerConnection): void {
    if (this.state !== 'opening') return
    this.state = 'open'
    const maxMessageBytes = connection.sctp?.maxMessageSize ?? DEFAULT_MAX_MESSAGE_BYTES
    this.#maxFrameBytes = Math.min(maxMessageBytes, MAX_PACKET_BYTES) - PACKET_OVERHEAD_BYTES
    void this.#readRoundTripTime(connection)
    this.#handlers.onOpen()
    for (const packet of this.#packetsBeforeOpen.splice(0)) this.#handleMessage(packet)
  }

  async #readRoundTripTime(connection: RTCPeerConnection): Promise<void> {
    const reports = await connection.getStats().catch(() => undefined)
    const stats: Partial<RTCIceCandidatePairStats>[] = [...(reports?.values() ?? [])]
    const roundTripsSeconds = stats.flatMap((report) => report.currentRoundTripTime ?? [])
    if (roundTripsSeconds.length > 0) this.roundTripMs = Math.min(...roundTripsSeconds) * 1000
  }

  #handleMessage(message: unknown): void {
    // A text message becomes an empty packet, which is malformed.
    const packet = (message instanceof Uint8Array ? message : new Uint8Array()) as Bytes
    if (this.state === 'open') this.#handlers.onPacket(packet)
    else if (this.state === 'opening') this.#packetsBeforeOpen.push(packet)
  }

  #handleDrain(dataChannel: RTCDataChannel): void {
    if (this.#backlog) {
      const { startedAtMs, bufferedBytes } = this.#backlog
      const drainedBytes = bufferedBytes - dataChannel.bufferedAmountLowThreshold
      this.#sizer.recordDrain(drainedBytes, performance.now() - startedAtMs, this.roundTripMs)
      dataChannel.bufferedAmountLowThreshold = this.#sizer.bufferBytes / 2
      this.#backlog = undefined
    }
    this.#handlers.onDrain()
  }

  #fail(): void {
    if (this.state === 'closed') return
    this.close()
    // Deferred, because `send` may be on the stack.
    queueMicrotask(() => this.#handlers.onFailure())
  }
}
