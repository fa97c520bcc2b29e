/** The program that `TrackerProcess` runs. */
import { type ServerOptions, startTracker } from '#tracker'
import type { ProcessUsage } from './tracker-process.ts'

const options: ServerOptions = JSON.parse(process.argv[2] ?? '')
const tracker = await startTracker(options)
process.once('disconnect', () => process.exit())
process.on('message', (collect) => {
  if (collect) globalThis.gc?.()
  const { user, system } = process.cpuUsage()
  const { rss, heapUsed } = process.memoryUsage()
  process.send?.({
    processorMs: (user + system) / 1000,
    residentBytes: rss,
    heapBytes: heapUsed,
  } satisfies ProcessUsage)
})
process.send?.(tracker.url)
