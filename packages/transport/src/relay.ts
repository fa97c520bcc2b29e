import { addRelayTag, type Bytes, KiB, type Milliseconds, RELAY_TAGS } from '#protocol'
import type { SessionCipher } from './handshake.ts'
import type { ChannelType, PacketTransport } from './packet-transport.ts'

const HEADER_BYTES = 20
const MAX_FRAME_BYTES = 32 * KiB
/** The limits of a link's window: its unacknowledged bytes. */
const WINDOW_BYTES = { min: 8 * KiB, initial: 64 * KiB, max: 256 * KiB } as const
/** The window of all relays of a tab. The tracker drops messages when it has queued 1 MiB from one sender. */
const TAB_WINDOW_BYTES = 384 * KiB
/** Control frames may exceed the window by this much, so that they do not wait for an acknowledgement of data. */
const CONTROL_HEADROOM_BYTES = 64 * KiB
/** The window shrinks while acknowledgements take longer. Pings and signals wait in the same WebSocket as data. */
const TARGET_DELAY_MS = 1000

export interface RelayContext {
  readonly cipher: SessionCipher
  /** Shared by all relays of the tab. */
  readonly tabWindow: { unacknowledgedBytes: number }
  sendToTracker(ciphertext: Bytes): void
  onPacket(packet: Bytes): void
  onDrain(): void
  /** The peer has reported that at least one packet was lost. */
  onLoss(): void
}

/**
 * Carries packets through the tracker, with flow control. The tracker keeps their order, but loses some when a tab
 * reconnects. Each message states its offset in the sender's stream, so the receiver detects a gap and reports it.
 */
export class Relay implements PacketTransport {
  /** There is one channel, so a control frame gains nothing from a packet of its own. */
  readonly hasBacklog = false
  readonly #context: RelayContext
  #windowBytes: number = WINDOW_BYTES.initial
  #sentBytes = 0
  #acknowledgedBytes = 0
  readonly #inFlightPackets: { endOffset: number; sentAtMs: Milliseconds }[] = []
  #remoteGapCount = 0
  #receivedBytes = 0
  #gapCount = 0
  #isAckDue = false

  constructor(context: RelayContext) {
    this.#context = context
  }

  get unacknowledgedBytes(): number {
    return this.#sentBytes - this.#acknowledgedBytes
  }

  getSendCapacity(channel: ChannelType): number {
    const windowBytes = this.#windowBytes + (channel === 'control' ? CONTROL_HEADROOM_BYTES : 0)
    if (
      this.unacknowledgedBytes < windowBytes &&
      this.#context.tabWindow.unacknowledgedBytes < TAB_WINDOW_BYTES
    )
      return Math.min(MAX_FRAME_BYTES, this.#windowBytes)
    // Each link keeps its minimum window, so that frozen peers cannot starve it by filling the tab's.
    return this.unacknowledgedBytes < WINDOW_BYTES.min ? WINDOW_BYTES.min : 0
  }

  send(_channel: ChannelType, packet: Bytes): void {
    const message = new Uint8Array(HEADER_BYTES + packet.length)
    const view = new DataView(message.buffer)
    view.setFloat64(0, this.#sentBytes)
    view.setFloat64(8, this.#receivedBytes)
    view.setUint32(16, this.#gapCount)
    message.set(packet, HEADER_BYTES)
    this.#sentBytes += packet.length
    this.#context.tabWindow.unacknowledgedBytes += packet.length
    if (packet.length > 0)
      this.#inFlightPackets.push({ endOffset: this.#sentBytes, sentAtMs: performance.now() })
    this.#isAckDue = false
    this.#context.sendToTracker(addRelayTag('link', this.#context.cipher.encrypt('relay', message)))
  }

  /** Handles a message from the tracker. It ignores one that is forged, replayed or malformed. */
  receive(ciphertext: Uint8Array): void {
    if (ciphertext[0] !== RELAY_TAGS.link) return
    const message = this.#context.cipher.decrypt('relay', ciphertext.subarray(1))
    if (!message || message.length < HEADER_BYTES) return
    const view = new DataView(message.buffer, message.byteOffset)
    const offset = view.getFloat64(0)
    const ackOffset = view.getFloat64(8)
    const remoteGapCount = view.getUint32(16)
    if (!Number.isSafeInteger(offset) || !Number.isSafeInteger(ackOffset)) return
    if (offset < this.#receivedBytes || ackOffset > this.#sentBytes) return

    const packet = message.subarray(HEADER_BYTES)
    const hasGap = offset > this.#receivedBytes
    if (hasGap) this.#gapCount++
    this.#receivedBytes = offset + packet.length
    const hasDrained = ackOffset > this.#acknowledgedBytes
    if (hasDrained) this.#acknowledge(ackOffset)
    if (hasGap || packet.length > 0) this.#isAckDue = true
    if (packet.length > 0) this.#context.onPacket(packet)
    if (remoteGapCount > this.#remoteGapCount) {
      this.#remoteGapCount = remoteGapCount
      this.#context.onLoss()
    }
    if (hasDrained) this.#context.onDrain()
    // Deferred, so that a response to the packet can carry the acknowledgement.
    queueMicrotask(() => this.#isAckDue && this.send('control', new Uint8Array()))
  }

  /** Stops counting the unacknowledged packets against the windows. */
  releaseWindow(): void {
    this.#acknowledge(this.#sentBytes)
  }

  close(): void {
    this.#isAckDue = false
    this.releaseWindow()
  }

  #acknowledge(ackOffset: number): void {
    const byteCount = ackOffset - this.#acknowledgedBytes
    this.#context.tabWindow.unacknowledgedBytes -= byteCount
    this.#acknowledgedBytes = ackOffset
    let delayMs = 0
    for (
      let [packet] = this.#inFlightPackets;
      packet && packet.endOffset <= ackOffset;
      [packet] = this.#inFlightPackets
    ) {
      delayMs = performance.now() - packet.sentAtMs
      this.#inFlightPackets.shift()
    }
    // Per round trip, the window doubles below the target delay and halves above it.
    const windowBytes =
      this.#windowBytes + (delayMs < TARGET_DELAY_MS ? byteCount : -Math.ceil(byteCount / 2))
    this.#windowBytes = Math.min(Math.max(windowBytes, WINDOW_BYTES.min), WINDOW_BYTES.max)
  }
}
