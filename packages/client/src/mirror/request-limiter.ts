import pLimit from 'p-limit'
import type { Milliseconds } from '#protocol'

/** One piece of a folder can span thousands of small files, each of which takes a request. */
const MAX_CONCURRENCY = 16
const INITIAL_BACKOFF_MS = 250
const MAX_BACKOFF_MS = 4000
/** Bounds the effect of a wrong `Retry-After`, or of a date that is compared with a wrong clock. */
const MAX_RETRY_AFTER_MS = 600_000

/** Adapts concurrency to a server's refusals: additive increase, multiplicative decrease, and a shared pause. */
export class RequestLimiter {
  readonly #limit = pLimit(MAX_CONCURRENCY)
  #concurrency = MAX_CONCURRENCY
  #backoffMs = INITIAL_BACKOFF_MS
  #resumeAtMs = 0

  /** The time until the next request may be sent. */
  get remainingPauseMs(): Milliseconds {
    return Math.max(0, this.#resumeAtMs - performance.now())
  }

  run<T>(task: () => Promise<T>): Promise<T> {
    return this.#limit(task)
  }

  recordSuccess(): void {
    if (this.remainingPauseMs > 0) return
    this.#backoffMs = INITIAL_BACKOFF_MS
    this.#setConcurrency(this.#concurrency + 1 / this.#concurrency)
  }

  /** The refusals of requests that were in flight together count once. */
  recordRefusal(retryAfter: string | null): void {
    if (this.remainingPauseMs === 0) {
      this.#setConcurrency(this.#concurrency / 2)
      this.#pause(this.#backoffMs)
      this.#backoffMs = Math.min(MAX_BACKOFF_MS, 2 * this.#backoffMs)
    }
    if (retryAfter === null) return
    // RFC 9110 allows a number of seconds or a date.
    const delayMs = /^\d+$/.test(retryAfter) ? Number(retryAfter) * 1000 : Date.parse(retryAfter) - Date.now()
    if (delayMs > 0) this.#pause(Math.min(delayMs, MAX_RETRY_AFTER_MS))
  }

  #pause(durationMs: Milliseconds): void {
    this.#resumeAtMs = Math.max(this.#resumeAtMs, performance.now() + durationMs)
  }

  #setConcurrency(concurrency: number): void {
    this.#concurrency = Math.min(MAX_CONCURRENCY, Math.max(1, concurrency))
    this.#limit.concurrency = Math.floor(this.#concurrency)
  }
}
