import {
  type BroadcastId,
  type ControlBatch,
  type ControlFrame,
  type DataFrame,
  encodeControlBatch,
  encodePacket,
  FRAGMENT_ALIGNMENT_BYTES,
  KiB,
  type LinkAck,
  MAX_CONTROL_BATCH_BYTES,
  MAX_CONTROL_FRAME_BYTES,
  MiB,
  type Milliseconds,
  type PeerMessage,
} from '#protocol'
import type { PiecePayload } from './link.ts'
import type { ChannelType, PacketTransport } from './packet-transport.ts'
import type { UploadRateLimiter } from './upload-rate-limiter.ts'

/** The most that is retained for retransmission, of payloads and of control frames. */
const MAX_RETAINED_BYTES = 32 * MiB
/** Added to the size of each retained entry, so that the number of small ones is bounded too. */
const ENTRY_OVERHEAD_BYTES = KiB

export interface SendQueueContext {
  readonly rateLimiter: UploadRateLimiter
  /** The first transport carries the control frames. */
  getTransports(): readonly PacketTransport[]
  /** The total payload bytes that may be sent. */
  getCreditBytes(): number
  /** Called for each packet, which carries the result to the peer. */
  createAck(): LinkAck
}

interface OutgoingPayload {
  readonly sequence: number
  readonly payload: PiecePayload
  readonly resolve: (isSent: boolean) => void
  /** The offset of the next fragment. A retransmission resets it to 0. */
  offset: number
  /** The highest value that `offset` has had. */
  sentBytes: number
}

const getRetainedBytes = ({ bytes }: ControlFrame | PiecePayload): number =>
  bytes.length + ENTRY_OVERHEAD_BYTES

/**
 * Splits the messages and payloads of one link into frames, and sends them in order as its transports have capacity.
 * It retains them until the peer acknowledges them, so that a link loses nothing when its route fails.
 */
export class SendQueue {
  /** The payload bytes sent, retransmissions excluded. */
  sentBytes = 0
  lastPayloadSentAtMs: Milliseconds = -Infinity
  readonly #context: SendQueueContext
  #isClosed = false

  readonly #batch: ControlBatch = []
  #pendingControlFrames: ControlFrame[] = []
  #unacknowledgedControlFrames: ControlFrame[] = []
  #retainedControlBytes = 0
  #nextControlSequence = 0
  #controlStallMs: Milliseconds = 0

  #pendingPayloads: OutgoingPayload[] = []
  #unacknowledgedPayloads: OutgoingPayload[] = []
  #retainedPayloadBytes = 0
  #nextPayloadSequence = 0
  #acknowledgedBytes = 0
  #payloadStallMs: Milliseconds = 0

  constructor(context: SendQueueContext) {
    this.#context = context
  }

  /** How long frames of one type have been in flight with none acknowledged. */
  get stallMs(): Milliseconds {
    return Math.max(this.#controlStallMs, this.#payloadStallMs)
  }

  /** Whether the peer has left too many control frames unacknowledged. */
  get hasOverflowed(): boolean {
    return this.#retainedControlBytes > MAX_RETAINED_BYTES
  }

  sendMessage(id: BroadcastId, message: PeerMessage): void {
    if (!this.#isClosed && this.#batch.push([id, message]) === 1) queueMicrotask(this.flush)
  }

  send(payload: PiecePayload): Promise<boolean> {
    if (this.#isClosed) return Promise.resolve(false)
    return new Promise((resolve) => {
      this.#pendingPayloads.push({
        sequence: this.#nextPayloadSequence++,
        payload,
        resolve,
        offset: 0,
        sentBytes: 0,
      })
      this.flush()
    })
  }

  /** Sends all that the transports, the rate limit and the credit allow. */
  readonly flush = (): void => {
    if (this.#isClosed) return
    if (this.#batch.length > 0) this.#fragmentBatch(this.#batch.splice(0))
    const transports = this.#context.getTransports()
    const [firstTransport] = transports
    while (firstTransport && this.#sendControlFrame(firstTransport));
    for (const transport of transports) while (this.#sendDataFrame(transport));
  }

  /** Releases what `ack` covers. Returns `false` if it acknowledges more than was sent. */
  acknowledge({ controlSequence, payloadSequence, payloadBytes }: LinkAck): boolean {
    if (payloadBytes > this.sentBytes) return false
    if (payloadBytes > this.#acknowledgedBytes) {
      this.#acknowledgedBytes = payloadBytes
      this.#payloadStallMs = 0
    }
    for (const { payload } of removeBelow(this.#unacknowledgedPayloads, payloadSequence))
      this.#retainedPayloadBytes -= getRetainedBytes(payload)
    for (const frame of removeBelow(this.#unacknowledgedControlFrames, controlSequence)) {
      this.#retainedControlBytes -= getRetainedBytes(frame)
      this.#controlStallMs = 0
    }
    return true
  }

  /** Sends every unacknowledged frame again. The peer discards those that it already has. */
  retransmit(): void {
    this.#pendingControlFrames = this.#unacknowledgedControlFrames.concat(this.#pendingControlFrames)
    this.#pendingPayloads = this.#unacknowledgedPayloads.concat(this.#pendingPayloads)
    for (const outgoing of this.#pendingPayloads) outgoing.offset = 0
    this.#unacknowledgedControlFrames = []
    this.#unacknowledgedPayloads = []
    this.#retainedPayloadBytes = this.#controlStallMs = this.#payloadStallMs = 0
    this.flush()
  }

  tick(elapsedMs: Milliseconds): void {
    if (this.#unacknowledgedControlFrames.length > 0) this.#controlStallMs += elapsedMs
    if (this.#acknowledgedBytes < this.sentBytes) this.#payloadStallMs += elapsedMs
  }

  close(): void {
    this.#isClosed = true
    for (const { resolve } of this.#pendingPayloads) resolve(false)
    this.#pendingControlFrames = []
    this.#unacknowledgedControlFrames = []
    this.#pendingPayloads = []
    this.#unacknowledgedPayloads = []
  }

  #fragmentBatch(batch: ControlBatch): void {
    const encoded = encodeControlBatch(batch)
    if (encoded.length > MAX_CONTROL_BATCH_BYTES && batch.length > 1) {
      for (const message of batch) this.#fragmentBatch([message])
      return
    }
    for (let start = 0; start < encoded.length; start += MAX_CONTROL_FRAME_BYTES) {
      const bytes = encoded.subarray(start, start + MAX_CONTROL_FRAME_BYTES)
      const frame = {
        sequence: this.#nextControlSequence++,
        isLast: start + bytes.length === encoded.length,
        bytes,
      }
      this.#pendingControlFrames.push(frame)
      this.#retainedControlBytes += getRetainedBytes(frame)
    }
  }

  /** The rate limit counts control frames but never delays them: a late request costs more than it saves. */
  #sendControlFrame(transport: PacketTransport): boolean {
    const [control] = this.#pendingControlFrames
    if (!control || transport.getSendCapacity('control') === 0) return false
    this.#pendingControlFrames.shift()
    this.#unacknowledgedControlFrames.push(control)
    // Each send is expensive, so the last control frame shares a packet with a payload unless it would wait there.
    const canShare = this.#pendingControlFrames.length === 0 && this.#pendingPayloads.length > 0
    const data = canShare && !transport.hasBacklog ? this.#createDataFrame(transport, control) : undefined
    this.#sendPacket(transport, data ? 'data' : 'control', control, data)
    return true
  }

  #sendDataFrame(transport: PacketTransport): boolean {
    const data = this.#createDataFrame(transport)
    if (data) this.#sendPacket(transport, 'data', undefined, data)
    return data !== undefined
  }

  #sendPacket(
    transport: PacketTransport,
    channel: ChannelType,
    control?: ControlFrame,
    data?: DataFrame,
  ): void {
    const packet = encodePacket({ ack: this.#context.createAck(), control, data })
    this.#context.rateLimiter.consume(packet.length)
    transport.send(channel, packet)
  }

  /** Dequeues the next fragment. Beside `control`, it dequeues only the complete remainder of a payload. */
  #createDataFrame(transport: PacketTransport, control?: ControlFrame): DataFrame | undefined {
    const [outgoing] = this.#pendingPayloads
    if (!outgoing || this.#retainedPayloadBytes > MAX_RETAINED_BYTES) return undefined
    const { sequence, payload, offset } = outgoing
    const { length } = payload.bytes
    const capacity = this.#getCapacity(transport) - (control?.bytes.length ?? 0)
    const isLast = length - offset <= capacity
    if (!isLast && (control || capacity < FRAGMENT_ALIGNMENT_BYTES)) return undefined

    const end = isLast ? length : offset + capacity - (capacity % FRAGMENT_ALIGNMENT_BYTES)
    this.sentBytes += Math.max(0, end - outgoing.sentBytes)
    this.lastPayloadSentAtMs = performance.now()
    outgoing.sentBytes = Math.max(outgoing.sentBytes, end)
    outgoing.offset = end
    if (isLast) {
      this.#pendingPayloads.shift()
      this.#unacknowledgedPayloads.push(outgoing)
      this.#retainedPayloadBytes += getRetainedBytes(payload)
      outgoing.resolve(true)
    }
    return { ...payload, sequence, length, offset, bytes: payload.bytes.subarray(offset, end) }
  }

  #getCapacity(transport: PacketTransport): number {
    const capacity = Math.min(
      transport.getSendCapacity('data'),
      this.#context.getCreditBytes() - this.sentBytes,
    )
    return capacity > 0 ? Math.min(capacity, this.#context.rateLimiter.getSendCapacity(this.flush)) : 0
  }
}

/** Removes and returns the leading elements of `entries` whose sequence number is below `sequence`. */
function removeBelow<Entry extends { sequence: number }>(entries: Entry[], sequence: number): Entry[] {
  return entries.splice(0, sequence - (entries[0]?.sequence ?? sequence))
}
