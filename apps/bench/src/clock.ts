import type { Milliseconds } from '#protocol'

export interface TimeSpan {
  startMs: Milliseconds
  endMs: Milliseconds
}

/** Comparable between the testbed and all tabs, since they run on one machine. */
export const getTimestampMs = (): Milliseconds => performance.timeOrigin + performance.now()
