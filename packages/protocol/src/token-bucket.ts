import type { Milliseconds } from './units.ts'

export interface TokenBucketOptions {
  /** The most tokens that the bucket holds, which is the largest burst. It starts full. */
  readonly capacity: number
  readonly tokensPerSecond: number
}

/** A token bucket whose balance may go negative, so that work can be charged after its cost is known. */
export class TokenBucket {
  readonly #capacity: number
  readonly #msPerToken: Milliseconds
  /** When the balance is zero, on the clock of `performance.now()`. */
  #emptyAtMs: Milliseconds = -Infinity

  constructor({ capacity, tokensPerSecond }: TokenBucketOptions) {
    this.#capacity = capacity
    this.#msPerToken = 1000 / tokensPerSecond
  }

  /** The time until the balance is no longer negative. */
  get waitMs(): Milliseconds {
    return Math.max(0, this.#emptyAtMs - performance.now())
  }

  /** Subtracts `tokenCount` from the balance. Returns `false` if the balance is now negative. */
  consume(tokenCount = 1): boolean {
    if (this.#msPerToken === 0) return true
    const nowMs = performance.now()
    const balance = Math.min(this.#capacity, (nowMs - this.#emptyAtMs) / this.#msPerToken) - tokenCount
    this.#emptyAtMs = nowMs - balance * this.#msPerToken
    return balance > -1e-6
  }
}
