import { KiB, type Milliseconds } from '#protocol'

/** Idle time is subtracted from busy time with this weight, so the excess grows only above 80% utilization. */
const IDLE_WEIGHT = 4
const OVERLOAD_MS = 300
/** Caps one interval, which may be a pause of the whole machine. */
const MAX_STEP_MS = 100
/** With this many bytes queued, the worker does not go idle while the main thread is busy. */
const FULL_QUEUE_BYTES = 128 * KiB

/** Distinguishes sustained overload of a thread from a burst of jobs. */
export class OverloadDetector {
  #jobCount = 0
  #queuedBytes = 0
  #excessBusyMs: Milliseconds = 0
  #updatedAtMs: Milliseconds = 0

  get isOverloaded(): boolean {
    return this.#jobCount > 1 && this.#queuedBytes > FULL_QUEUE_BYTES && this.#excessBusyMs > OVERLOAD_MS
  }

  async run<Result>(bytes: number, job: () => Promise<Result>): Promise<Result> {
    this.#updateLoad(1, bytes)
    try {
      return await job()
    } finally {
      this.#updateLoad(-1, bytes)
    }
  }

  #updateLoad(change: 1 | -1, bytes: number): void {
    const nowMs = performance.now()
    const stepMs = nowMs - this.#updatedAtMs
    const excessMs = this.#jobCount > 0 ? Math.min(stepMs, MAX_STEP_MS) : -IDLE_WEIGHT * stepMs
    this.#excessBusyMs = Math.max(0, Math.min(2 * OVERLOAD_MS, this.#excessBusyMs + excessMs))
    this.#updatedAtMs = nowMs
    this.#jobCount += change
    this.#queuedBytes += change * bytes
  }
}
