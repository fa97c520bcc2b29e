import { KiB, TokenBucket } from '#protocol'

/** What a peer may relay on a new link before it has heard from this side. */
export const INITIAL_CREDIT_BYTES = 32 * KiB
/** Each byte received grants this many more, so that 160 KiB take two round trips. */
const GRANT_FACTOR = 4
const TAB_BUDGET = { capacity: 128 * KiB, tokensPerSecond: 16 * KiB }

/**
 * Limits the payload that a tab receives through the tracker while ICE runs. A small broadcast then arrives without
 * waiting for ICE, and bulk data waits for the direct route. The budget goes to the links that deliver first.
 */
export class RelayCreditBudget {
  readonly #bucket = new TokenBucket(TAB_BUDGET)

  /** Returns the additional credit of a link on which `receivedBytes` of payload have just arrived. */
  grantCredit(receivedBytes: number): number {
    let creditBytes = 0
    for (; creditBytes < GRANT_FACTOR * receivedBytes && this.#bucket.waitMs === 0; creditBytes += KiB)
      this.#bucket.consume(KiB)
    return creditBytes
  }
}
