import { KiB, type Milliseconds } from '#protocol'
import { WorkerTimer } from './worker-timer.ts'

/** A frame holds at most this much time at the limited rate, so that the flow is smooth and links alternate. */
const MAX_FRAME_MS = 20
const MIN_CATCH_UP_MS = 10
const MAX_CATCH_UP_MS = 2000

/**
 * Paces all links of a tab together. Unlike a token bucket it accrues no burst while idle, so a short transfer also
 * keeps to the rate. It compensates only for late timers, so a busy tab still reaches the rate.
 */
export class UploadRateLimiter {
  #bytesPerSecond = Number.POSITIVE_INFINITY
  #nextSendAtMs: Milliseconds = 0
  #lastTimeout = { firedAtMs: 0, latenessMs: 0 }
  readonly #blockedSenders = new Set<() => void>()
  readonly #timer = new WorkerTimer(() => this.#resumeSenders())

  get bytesPerSecond(): number {
    return this.#bytesPerSecond
  }

  set bytesPerSecond(bytesPerSecond: number) {
    if (bytesPerSecond === this.#bytesPerSecond) return
    this.#bytesPerSecond = bytesPerSecond
    this.#nextSendAtMs = performance.now()
    this.#scheduleResume()
  }

  /** Returns the maximum size of the next frame. If that is 0, `resume` is called when the sender may continue. */
  getSendCapacity(resume: () => void): number {
    if (this.#nextSendAtMs <= performance.now())
      return Math.max(KiB, Math.floor((this.#bytesPerSecond * MAX_FRAME_MS) / 1000))
    this.#blockedSenders.add(resume)
    if (!this.#timer.isPending) this.#scheduleResume()
    return 0
  }

  consume(byteCount: number): void {
    const nowMs = performance.now()
    const { firedAtMs, latenessMs } = this.#lastTimeout
    // The scheduler supplies a few payloads at a time, so the compensation stays valid for `MAX_CATCH_UP_MS`.
    const catchUpMs =
      nowMs - firedAtMs < MAX_CATCH_UP_MS ? Math.min(MIN_CATCH_UP_MS + 2 * latenessMs, MAX_CATCH_UP_MS) : 0
    this.#nextSendAtMs =
      Math.max(this.#nextSendAtMs, nowMs - catchUpMs) + (byteCount * 1000) / this.#bytesPerSecond
  }

  close(): void {
    this.#timer.close()
    this.#blockedSenders.clear()
  }

  #scheduleResume(): void {
    if (this.#blockedSenders.size === 0) this.#timer.cancel()
    else this.#timer.start(Math.ceil(Math.min(this.#nextSendAtMs - performance.now(), MAX_CATCH_UP_MS)))
  }

  #resumeSenders(): void {
    const nowMs = performance.now()
    this.#lastTimeout = { firedAtMs: nowMs, latenessMs: Math.max(0, nowMs - this.#nextSendAtMs) }
    // Round robin: a sender that blocks again is appended to the set.
    for (const resume of this.#blockedSenders) {
      if (this.#nextSendAtMs > nowMs) break
      this.#blockedSenders.delete(resume)
      resume()
    }
    this.#scheduleResume()
  }
}
