import { KiB } from '#protocol'
import type { ExperimentResult } from '../results.ts'
import { JOINS_PER_SECOND, measureLoad, type ReportCost, type TrackerLoadMetrics } from './load.ts'

const TAB_COUNT = 10_000
const [SMALL_ROOM, LARGE_ROOM] = [50, 5000]
const MAX_LATENCY_MS = 100

const computePercentile = (values: number[], quantile: number): number =>
  values.toSorted((a, b) => a - b)[Math.ceil(values.length * quantile) - 1] ?? Number.NaN
const formatLatencies = (times: number[]): string =>
  `${[0.5, 0.99, 1].map((quantile) => computePercentile(times, quantile).toFixed(1)).join(' / ')} ms`
const formatReportCost = ({ processorMs, sentMessageCount }: ReportCost): string =>
  `${(processorMs * 1000).toFixed(0)} µs, ${sentMessageCount.toFixed(3)}`

const ROW_FORMATTERS: Record<string, (load: TrackerLoadMetrics) => string> = {
  'Connect and join: median / p99 / worst': ({ joinMs }) => formatLatencies(joinMs),
  'Signal, tab to tab: median / p99 / worst': ({ signalMs }) => formatLatencies(signalMs),
  'Memory per tab: resident (heap)': (load) =>
    `${(load.residentBytesPerTab / KiB).toFixed(1)} (${(load.heapBytesPerTab / KiB).toFixed(1)}) KiB`,
  'Processor time per join, heartbeats included': (load) => `${load.processorMsPerJoin.toFixed(2)} ms`,
  'Per report, the publisher subscribed: processor time, messages sent': ({ report }) =>
    formatReportCost(report),
  'Per report, every tab subscribed': ({ subscribedReport }) => formatReportCost(subscribedReport),
}

/** One tracker process with 10,000 tabs: first in small rooms, then in large ones. */
export async function runTrackerLoadExperiment(): Promise<ExperimentResult> {
  const small = await measureLoad(TAB_COUNT, SMALL_ROOM)
  const large = await measureLoad(TAB_COUNT, LARGE_ROOM)
  const evaluateLatency = (operation: string, times: (load: TrackerLoadMetrics) => number[]) => {
    const worstMs = Math.max(...[small, large].map((load) => computePercentile(times(load), 0.99)))
    return {
      description: `${operation} p99 under ${MAX_LATENCY_MS} ms at ${JOINS_PER_SECOND} joins a second`,
      measured: `${worstMs.toFixed(1)} ms`,
      met: worstMs < MAX_LATENCY_MS,
    }
  }
  const growth = Math.max(
    large.report.processorMs / small.report.processorMs,
    large.subscribedReport.processorMs / small.subscribedReport.processorMs,
  )
  return {
    rows: [
      ['10,000 tabs', 'in rooms of 50', 'in rooms of 5,000'],
      ...Object.entries(ROW_FORMATTERS).map(([name, format]) => [name, format(small), format(large)]),
    ],
    targetResults: [
      evaluateLatency('join', ({ joinMs }) => joinMs),
      evaluateLatency('signaling', ({ signalMs }) => signalMs),
      {
        description: 'a report costs ≤ 2× in a room 100× the size',
        measured: `${growth.toFixed(2)}×`,
        met: growth <= 2,
      },
    ],
  }
}
