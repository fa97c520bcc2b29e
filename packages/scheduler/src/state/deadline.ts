import type { Milliseconds } from '#protocol'

/** Collects the earliest future time at which a component has to run again. */
export class Deadline {
  atMs: Milliseconds = Infinity
  readonly #clock: { readonly nowMs: Milliseconds }

  constructor(clock: { readonly nowMs: Milliseconds }) {
    this.#clock = clock
  }

  /** Returns whether `timeMs` has passed. If it has not, schedules a turn for that time. */
  checkOrSchedule(timeMs: Milliseconds): boolean {
    if (timeMs <= this.#clock.nowMs) return true
    this.atMs = Math.min(this.atMs, timeMs)
    return false
  }

  clear(): void {
    this.atMs = Infinity
  }
}
