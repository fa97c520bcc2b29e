import { KiB, type Milliseconds } from '#protocol'
import { CongestionWindow, type InFlightSample } from '../congestion-window.ts'

/** A batch takes about this long on the uplink. Longer ones save processor time, and delay every message behind them. */
const BATCH_MS = 50
/**
 * Where processors are the bottleneck, the measured rate is far below the link's and each message lowers it further.
 * A batch then takes this multiple of the peers' verification time instead, which is about 1 ms on an idle machine.
 */
const VERIFY_TIME_FACTOR = 16
const MAX_BATCH_MS = 200
const INITIAL_BATCH_BYTES = 16 * KiB
/** About the largest message of a data channel. */
const MAX_BATCH_BYTES = 224 * KiB
/** One delivery can raise the batch size to this multiple of itself, since a short burst overstates the rate. */
const MAX_GROWTH_FACTOR = 1.5
const RATE_HALF_LIFE_MS = 700
/** How long a batch should queue on the uplink. Much longer, and routers drop packets. */
const TARGET_QUEUE_MS = 40
/** A tab with one link delays no other, and needs a deeper queue to cover that link's pauses. */
const SINGLE_LINK_QUEUE_MS = 250
/** A batch's own transmission time is measured as queueing too, so the target is at least this multiple of it. */
const TRANSMISSION_FACTOR = 1.5

export interface UploadSample extends InFlightSample {
  readonly bytes: number
  /** `deliveredBytes` when the batch was sent. */
  readonly deliveredBytesAtStart: number
}

/** Estimates, from acks, how many bytes the tab's uplink should have in flight and how many make one batch. */
export class UplinkEstimator {
  /** In bytes. Its size is 0 until the first upload. */
  readonly window = new CongestionWindow(0)
  /** The smoothed time that a batch queues on the uplink. */
  queueMs: Milliseconds = 0
  /** All bytes that peers have acknowledged. */
  deliveredBytes = 0
  /** A decaying maximum of the delivery rate: a busy processor or an idle moment lowers a sample, and nothing raises one. */
  #bytesPerMs = INITIAL_BATCH_BYTES / BATCH_MS
  #lastSampleAtMs: Milliseconds | undefined
  /** Smoothed over the peers' acks. */
  #loadedBatchMs: Milliseconds = 0

  get batchBytes(): number {
    return Math.min(MAX_BATCH_BYTES, this.#bytesPerMs * Math.max(BATCH_MS, this.#loadedBatchMs))
  }

  recordVerifyTime(verifyMs: Milliseconds): void {
    this.#loadedBatchMs += (Math.min(MAX_BATCH_MS, VERIFY_TIME_FACTOR * verifyMs) - this.#loadedBatchMs) / 8
  }

  /** `queuedMs` is how much longer the batch took to arrive than the fastest batch on its link. */
  recordAck(sample: UploadSample, queuedMs: Milliseconds, nowMs: Milliseconds, linkCount: number): void {
    const elapsedMs = nowMs - sample.startedAtMs
    this.deliveredBytes += sample.bytes
    this.queueMs += (queuedMs - this.queueMs) / 4
    const transmissionMs = (elapsedMs * sample.bytes) / sample.depth
    const targetMs = Math.max(
      linkCount > 1 ? TARGET_QUEUE_MS : SINGLE_LINK_QUEUE_MS,
      TRANSMISSION_FACTOR * transmissionMs,
    )
    this.window.update(sample, sample.bytes, nowMs, targetMs - queuedMs)

    const rate =
      (this.deliveredBytes - sample.deliveredBytesAtStart) / Math.max(elapsedMs, BATCH_MS / MAX_GROWTH_FACTOR)
    const ageMs = Math.min(nowMs - (this.#lastSampleAtMs ?? sample.startedAtMs), elapsedMs)
    this.#bytesPerMs = Math.max(rate, this.#bytesPerMs * 2 ** (-ageMs / RATE_HALF_LIFE_MS))
    this.#lastSampleAtMs = nowMs
  }
}
