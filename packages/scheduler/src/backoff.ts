import type { Milliseconds } from '#protocol'
import type { SwarmState } from './state/swarm-state.ts'

/** Exponential backoff, with jitter so that tabs do not retry in step. */
export class Backoff {
  readonly #swarm: SwarmState
  readonly #initialMs: Milliseconds
  readonly #maxMs: Milliseconds
  #readyAtMs: Milliseconds = -Infinity
  #delayMs: Milliseconds

  constructor(swarm: SwarmState, initialMs: Milliseconds, maxMs: Milliseconds) {
    this.#swarm = swarm
    this.#initialMs = this.#delayMs = initialMs
    this.#maxMs = maxMs
  }

  isReady(): boolean {
    return this.#swarm.deadline.checkOrSchedule(this.#readyAtMs)
  }

  startDelay(): void {
    this.#readyAtMs = this.#swarm.nowMs + this.#delayMs * (0.75 + this.#swarm.tab.random() / 2)
    this.#delayMs = Math.min(this.#maxMs, this.#delayMs * 2)
  }

  reset(): void {
    this.#readyAtMs = -Infinity
    this.#delayMs = this.#initialMs
  }
}
