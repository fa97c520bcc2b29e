import { KiB, type Milliseconds } from '#protocol'
import type { VirtualClock } from './virtual-clock.ts'

/** IP, UDP, DTLS and SCTP headers on full packets. */
const FRAMING_FACTOR = 1.084
/** The same headers on a packet with almost no payload. */
export const PACKET_HEADER_BYTES = 110
/** The receiver acknowledges every second packet. */
export const ACK_BYTES_PER_BYTE = 0.04
/** The shaper, a token bucket, queues a burst and this much more. Congestion control holds back the rest. */
const QUEUE_MS = 50
const BURST_BYTES = 32 * KiB
const CHUNK_BYTES = 16 * KiB
/** A data channel accepts a payload once no more than this is queued before it. */
const SEND_BUFFER_BYTES = 64 * KiB

export interface SimulatedPayload {
  bytes: number
  onAccepted?: () => void
  /** Called in advance, with the time at which the last byte leaves. */
  onSent(atMs: Milliseconds): void
}

/** One host's uplink: a queue with a fixed rate, which its connections fill round-robin. */
export class SimulatedUplink {
  sentBytes = 0
  readonly #clock: VirtualClock
  readonly #bytesPerMs: number
  readonly #burstMs: Milliseconds
  readonly #queuesByConnection = new Map<unknown, SimulatedPayload[]>()
  #idleAtMs: Milliseconds = 0
  #isFlushScheduled = false

  constructor(clock: VirtualClock, mbps: number) {
    this.#clock = clock
    this.#bytesPerMs = (mbps * 1e6) / 8 / 1000
    this.#burstMs = BURST_BYTES / this.#bytesPerMs
  }

  /** Queues `bytes` without flow control, and returns when the last of them leaves. */
  sendPackets(bytes: number): Milliseconds {
    const { nowMs } = this.#clock
    this.sentBytes += bytes
    this.#idleAtMs = Math.max(this.#idleAtMs, nowMs - this.#burstMs) + bytes / this.#bytesPerMs
    return Math.max(this.#idleAtMs, nowMs)
  }

  sendPayload(connection: unknown, payload: SimulatedPayload): void {
    const queue = this.#queuesByConnection.getOrInsert(connection, [])
    queue.push(payload)
    this.#acceptPayloads(queue)
    if (!this.#isFlushScheduled) this.#flush()
  }

  closeConnection(connection: unknown): void {
    this.#queuesByConnection.delete(connection)
  }

  #flush(): void {
    this.#isFlushScheduled = false
    for (const [connection, queue] of this.#queuesByConnection) {
      const capacityAtMs = this.#idleAtMs - QUEUE_MS - this.#burstMs / 2
      if (capacityAtMs > this.#clock.nowMs) {
        this.#isFlushScheduled = true
        this.#clock.scheduleAt(capacityAtMs, () => this.#flush())
        return
      }
      this.#queuesByConnection.delete(connection)
      this.#sendChunk(queue)
      if (queue.length > 0) this.#queuesByConnection.set(connection, queue)
    }
  }

  #sendChunk(queue: SimulatedPayload[]): void {
    const [payload] = queue
    if (!payload) return
    const bytes = Math.min(CHUNK_BYTES, payload.bytes)
    const leavesAtMs = this.sendPackets(bytes * FRAMING_FACTOR)
    payload.bytes -= bytes
    this.#acceptPayloads(queue)
    if (payload.bytes > 0) return
    queue.shift()
    payload.onSent(leavesAtMs)
  }

  #acceptPayloads(queue: SimulatedPayload[]): void {
    let bufferedBytes = 0
    for (const payload of queue) {
      if (bufferedBytes > SEND_BUFFER_BYTES) return
      bufferedBytes += payload.bytes
      if (payload.onAccepted) this.#clock.scheduleAfter(0, payload.onAccepted)
      payload.onAccepted = undefined
    }
  }
}
