import { MiB, type Milliseconds } from '#protocol'

/** Below this round-trip time, the congestion window recovers from a loss before throughput suffers. */
const MIN_ROUND_TRIP_MS = 8
/** Above this rate, the processor limits a connection before the congestion window does. */
const MAX_BYTES_PER_SECOND = 4 * MiB
const PINGS_PER_SAMPLE = 3
/** A gap of this many round trips between two backlogs means that the sender was application-limited. */
const IDLE_GAP_ROUND_TRIPS = 8
/** A round trip this many times the base one indicates queueing: the path is saturated, and striping cannot help. */
const QUEUEING_FACTOR = 1.4
/** In slow start, the rate grows by much more than this factor from one sample to the next. */
const SLOW_START_GROWTH_FACTOR = 1.5

interface LossDetectorContext {
  /** Calls `onSent` when the ping passes the congestion window. The wait for that is not part of the round trip. */
  sendPing(onSent: () => void): void
  getBaseRoundTripMs(): Milliseconds
  getSentBytes(): number
  onLossDetected(): void
}

interface RateSample {
  readonly startedAtMs: Milliseconds
  readonly initialSentBytes: number
  readonly roundTripsMs: Milliseconds[]
}

/**
 * Distinguishes a connection that random loss limits from one that saturates its path. Both have a backlog and a
 * constant rate, but only the second builds a queue, which increases its round-trip time. The detector pings only
 * during a backlog on a high-latency path, and uses no timer.
 */
export class LossDetector {
  readonly #context: LossDetectorContext
  #minRoundTripMs: Milliseconds = Infinity
  #sample: RateSample | undefined
  #pendingPing: { sentAtMs: Milliseconds } | undefined
  #lastBacklogAtMs: Milliseconds = 0
  /** The rate of the previous sample, if that sample was window-limited. */
  #previousBytesPerSecond: number | undefined

  constructor(context: LossDetectorContext) {
    this.#context = context
  }

  /** Records that the send buffer was full and has drained. */
  recordBacklog(): void {
    const baseMs = this.#baseRoundTripMs
    if (baseMs < MIN_ROUND_TRIP_MS) return
    const nowMs = performance.now()
    if (nowMs - this.#lastBacklogAtMs > IDLE_GAP_ROUND_TRIPS * baseMs)
      this.#sample = this.#previousBytesPerSecond = undefined
    this.#lastBacklogAtMs = nowMs
    this.#sendPing()
  }

  recordPong(): void {
    if (!this.#pendingPing) return
    const roundTripMs = performance.now() - this.#pendingPing.sentAtMs
    this.#pendingPing = undefined
    this.#minRoundTripMs = Math.min(this.#minRoundTripMs, roundTripMs)
    if (this.#sample?.roundTripsMs.push(roundTripMs) === PINGS_PER_SAMPLE) this.#evaluateSample(this.#sample)
    else if (this.#sample) this.#sendPing()
  }

  get #baseRoundTripMs(): Milliseconds {
    return Math.min(this.#context.getBaseRoundTripMs(), this.#minRoundTripMs)
  }

  #sendPing(): void {
    if (this.#pendingPing) return
    const ping = { sentAtMs: performance.now() }
    this.#pendingPing = ping
    this.#sample ??= {
      startedAtMs: ping.sentAtMs,
      initialSentBytes: this.#context.getSentBytes(),
      roundTripsMs: [],
    }
    this.#context.sendPing(() => {
      ping.sentAtMs = performance.now()
    })
  }

  #evaluateSample({ startedAtMs, initialSentBytes, roundTripsMs }: RateSample): void {
    const sentBytes = this.#context.getSentBytes() - initialSentBytes
    const bytesPerSecond = (sentBytes * 1000) / (performance.now() - startedAtMs)
    const isQueueing = Math.min(...roundTripsMs) > QUEUEING_FACTOR * this.#baseRoundTripMs
    const isWindowLimited = !isQueueing && bytesPerSecond < MAX_BYTES_PER_SECOND
    const previousRate = this.#previousBytesPerSecond
    this.#sample = undefined
    this.#previousBytesPerSecond = isWindowLimited ? bytesPerSecond : undefined
    if (
      isWindowLimited &&
      previousRate !== undefined &&
      bytesPerSecond < SLOW_START_GROWTH_FACTOR * previousRate
    )
      this.#context.onLossDetected()
  }
}
