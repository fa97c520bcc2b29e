import { MiB } from '#protocol'

/** The measurements of one run. A metric that does not apply to the implementation or scenario is absent. */
export type RunMetrics = {
  payloadBytes: number
  readerCount: number
  /** T, the lower bound on `seconds`. */
  lowerBoundSeconds?: number
  /** Until the slowest reader finished, excluding readers that joined during churn. */
  seconds: number
  joinerSeconds?: number
  /** Bytes sent by the source's interface, divided by `payloadBytes`. */
  copies: number
  /** Bytes sent by all interfaces, including the tracker's. */
  networkBytes?: number
  relayedBytes?: number
  /** Calls of `RTCDataChannel.send` in all tabs, including the source. */
  sendCount?: number
  /** Summed over all browsers. */
  processorSeconds?: number
  /** `processorSeconds` over the duration of the whole delivery, which exceeds `seconds` if readers start late. */
  busyCores?: number
  /** On the source's main thread; 0 if no task exceeded 50 ms. */
  longestTaskMs?: number
  memoryGrowthBytes?: number
}

/** The payload received by all readers together, or published if there are no readers. */
export const getReceivedMiB = ({ payloadBytes, readerCount }: RunMetrics): number =>
  (payloadBytes * Math.max(readerCount, 1)) / MiB

export const getMiBPerSecond = (run: RunMetrics): number => getReceivedMiB(run) / run.seconds

export const getLowerBoundRatio = ({ seconds, lowerBoundSeconds = NaN }: RunMetrics): number =>
  seconds / lowerBoundSeconds

export function computeMedian(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b)
  const middle = (sorted.length - 1) / 2
  return ((sorted[Math.floor(middle)] ?? NaN) + (sorted[Math.ceil(middle)] ?? NaN)) / 2
}

export const computeSum = (values: number[]): number => values.reduce((sum, value) => sum + value, 0)
