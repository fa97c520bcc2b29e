import { setTimeout as sleep } from 'node:timers/promises'
import { hasErrorCode } from './connection.ts'
import { isOperationalError, stopSignal } from './exit.ts'
import { printWarning } from './terminal.ts'

const INITIAL_RETRY_DELAY_MS = 1000
const MAX_RETRY_DELAY_MS = 30_000

/** Exponential backoff for commands that run until stopped. Prints a recurring error only once. */
export class RetryPolicy {
  #delayMs = INITIAL_RETRY_DELAY_MS
  #lastMessage: string | undefined

  /** Prints `error` as a warning. Rethrows it after a stop request, or if it is a bug. */
  reportFailure(error: unknown): void {
    if (stopSignal.aborted || !isOperationalError(error)) throw error
    if (error.message !== this.#lastMessage) printWarning(error.code, error.message)
    this.#lastMessage = error.message
  }

  /** Returns the delay before the next attempt, and doubles it for the attempt after that. */
  takeDelayMs(): number {
    const delayMs = this.#delayMs
    this.#delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)
    return delayMs
  }

  reset(): void {
    this.#delayMs = INITIAL_RETRY_DELAY_MS
    this.#lastMessage = undefined
  }
}

/** Repeats `task` until it succeeds, `signal` aborts, or its broadcast is gone. A full disk or an outage may end. */
export async function retryUntilDone(
  task: (retryPolicy: RetryPolicy) => Promise<void>,
  signal?: AbortSignal,
): Promise<void> {
  const retryPolicy = new RetryPolicy()
  while (!signal?.aborted) {
    try {
      return await task(retryPolicy)
    } catch (error) {
      if (signal?.aborted || hasErrorCode(error, 'closed', 'destroyed', 'expired')) return
      retryPolicy.reportFailure(error)
      await sleep(retryPolicy.takeDelayMs())
    }
  }
}
