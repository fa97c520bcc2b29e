import type { Milliseconds } from '#protocol'

const SMOOTHING = 1 / 4

/** Recorded when a batch is requested or sent. */
export interface InFlightSample {
  readonly startedAtMs: Milliseconds
  /** The amount in flight at that time, this batch included, in the window's unit. */
  readonly depth: number
}

/**
 * How much to keep in flight on a path: enough to saturate it, and so little that it queues only briefly. It is
 * driven by delay alone, and works in any unit.
 */
export class CongestionWindow {
  size: number
  /** The smoothed time in flight, once there is a sample. */
  latencyMs: Milliseconds | undefined

  constructor(initialSize: number) {
    this.size = initialSize
  }

  /** Accounts for a delivery of `amount`. `slackMs` is how much longer it could have queued; negative if too long. */
  update(
    { startedAtMs, depth }: InFlightSample,
    amount: number,
    nowMs: Milliseconds,
    slackMs: Milliseconds,
  ): void {
    const elapsedMs = Math.max(1, nowMs - startedAtMs)
    this.latencyMs = (this.latencyMs ?? elapsedMs) * (1 - SMOOTHING) + elapsedMs * SMOOTHING
    // Little's law: the path delivered `depth` in `elapsedMs`.
    const targetSize = (depth * (elapsedMs + slackMs)) / elapsedMs
    const wasApplicationLimited = slackMs > 0 && targetSize < this.size
    if (wasApplicationLimited) return
    const step = (targetSize - this.size) * Math.min(SMOOTHING, amount / this.size)
    this.size = Math.max(1, this.size + Math.min(amount, step))
  }
}
