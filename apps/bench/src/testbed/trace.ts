/** `--trace`: the progress of each reader, and the utilization of each uplink and the processor. */
import { availableParallelism } from 'node:os'
import type { Milliseconds } from '#protocol'
import { getTimestampMs, type TimeSpan } from '../clock.ts'
import type { TraceMark } from '../page/tab.ts'
import { formatTextTable } from '../report/tables.ts'
import { readProcessorSeconds, readSystemProcessorSeconds } from './processes.ts'
import type { TestbedTab } from './testbed.ts'

const SAMPLE_INTERVAL_MS = 100
const MAX_COLUMNS = 16
const MARKS: TraceMark[] = ['tracker', 'connected', 'first', '50%', '90%']

interface CounterSample {
  timestampMs: Milliseconds
  busySeconds: number
  sentBytes: number[]
}

const readHostUsage = async ({ host }: TestbedTab) => ({
  drops: await host.countDroppedPackets(),
  seconds: readProcessorSeconds([host]),
})

/** Starts sampling. `tabs` must exclude killed tabs. The returned function stops, and formats the timeline. */
export async function startTrace(
  tabs: TestbedTab[],
): Promise<(readSpans: Map<TestbedTab, TimeSpan>) => Promise<string>> {
  const before = await Promise.all(tabs.map(readHostUsage))
  const takeSample = (): CounterSample => ({
    timestampMs: getTimestampMs(),
    busySeconds: readSystemProcessorSeconds(),
    sentBytes: tabs.map(({ host }) => host.readCounters().sentBytes),
  })
  const first = takeSample()
  const samples = [first]
  const timer = setInterval(() => samples.push(takeSample()), SAMPLE_INTERVAL_MS).unref()

  return async (readSpans) => {
    clearInterval(timer)
    const last = takeSample()
    const stride = Math.ceil(samples.length / MAX_COLUMNS)
    const boundaries = [...samples.filter((_, index) => index % stride === 0), last]
    const formatElapsed = (timestampMs?: Milliseconds) =>
      timestampMs === undefined ? '' : ((timestampMs - first.timestampMs) / 1000).toFixed(2)
    const formatRates = (getCounter: (sample: CounterSample) => number, digits: number) =>
      boundaries.slice(1).map((boundary, index) => {
        const previous = boundaries[index] ?? first
        return (
          (1000 * (getCounter(boundary) - getCounter(previous))) /
          (boundary.timestampMs - previous.timestampMs)
        ).toFixed(digits)
      })

    const timeline = await Promise.all(
      tabs.map(async (tab, index) => {
        const { drops, seconds } = await readHostUsage(tab)
        const { marks, stats } = await tab.page.evaluate(() => window.tab.getTrace())
        const times = [...MARKS.map((mark) => marks[mark]), readSpans.get(tab)?.endMs].map(formatElapsed)
        const sentMegabytes = ((last.sentBytes[index] ?? 0) - (first.sentBytes[index] ?? 0)) / 1e6
        const usage = [
          drops - (before[index]?.drops ?? 0),
          (seconds - (before[index]?.seconds ?? 0)).toFixed(2),
        ]
        return [tab.label, ...times, sentMegabytes.toFixed(2), ...usage.map(String), stats]
      }),
    )
    return [
      formatTextTable([['seconds', ...MARKS, 'done', 'sent MB', 'drops', 'cpu s', ''], ...timeline]),
      formatTextTable([
        [
          'Mbit/s until',
          ...boundaries
            .slice(1)
            .map(({ timestampMs }) => ((timestampMs - first.timestampMs) / 1000).toFixed(1)),
        ],
        ...tabs.map(({ label }, index) => [
          label,
          ...formatRates(({ sentBytes }) => ((sentBytes[index] ?? 0) * 8) / 1e6, 1),
        ]),
        [
          'machine cpu %',
          ...formatRates(({ busySeconds }) => (100 * busySeconds) / availableParallelism(), 0),
        ],
      ]),
    ].join('\n\n')
  }
}
