/** The page's entry point. The testbed calls it through `window.tab`. */
import type { Milliseconds } from '#protocol'
import { getTimestampMs, type TimeSpan } from '../clock.ts'
import type { AdapterFactory, BenchmarkValue, LibraryAdapter, LibraryName, TabConfig } from './adapter.ts'
import { emulateHiddenTab } from './hidden-timers.ts'
import { computeDigest, createValue, type ValueSpec } from './values.ts'

export type TraceMark = 'tracker' | 'connected' | 'first' | '50%' | '90%'

interface ReadValuesRequest {
  joinToken: string
  valueIds: (string | null)[]
  /** The index in `values` of the first result. */
  firstIndex: number
}

const ADAPTER_MODULES: Record<LibraryName, () => Promise<{ createAdapter: AdapterFactory }>> = {
  tabcast: () => import('./tabcast.ts'),
  // The page's import map selects the build.
  'other-build': () => import('./tabcast.ts'),
  webtorrent: () => import('./webtorrent.ts'),
  channel: () => import('./channel.ts'),
  socket: () => import('./socket.ts'),
  indexeddb: () => import('./indexeddb.ts'),
}

let adapter: LibraryAdapter
let joinPromise: Promise<void> | undefined
/** The values that this tab last created or read. */
let values: BenchmarkValue[] = []
let marks: Partial<Record<TraceMark, Milliseconds>> = {}
let sendCount = 0
const longTasks: PerformanceEntry[] = []

function recordMark(name: TraceMark): void {
  marks[name] ??= getTimestampMs()
}

function installSendCounter(): void {
  const { send } = RTCDataChannel.prototype
  RTCDataChannel.prototype.send = function (this: RTCDataChannel, data: unknown) {
    sendCount++
    Reflect.apply(send, this, [data])
  }
}

const tab = {
  /** Opens no connection. */
  async loadLibrary(config: TabConfig): Promise<void> {
    if (config.isHidden) emulateHiddenTab()
    installSendCounter()
    new PerformanceObserver((list) => longTasks.push(...list.getEntries())).observe({ type: 'longtask' })
    const { createAdapter } = await ADAPTER_MODULES[config.library]()
    adapter = createAdapter(config, {
      onTrackerResponse: () => recordMark('tracker'),
      onPeerConnected: () => recordMark('connected'),
      onProgress(fraction) {
        if (fraction > 0) recordMark('first')
        if (fraction >= 0.5) recordMark('50%')
        if (fraction >= 0.9) recordMark('90%')
      },
    })
  },

  createRoom(): Promise<string> {
    joinPromise = Promise.resolve()
    return adapter.createRoom()
  },

  joinRoom(joinToken: string): Promise<void> {
    joinPromise ??= adapter.joinRoom(joinToken)
    return joinPromise
  },

  async showVisualizer(joinToken: string): Promise<void> {
    await tab.joinRoom(joinToken)
    await adapter.showVisualizer?.()
  },

  createValues(specs: ValueSpec[]): void {
    values = specs.map(createValue)
  },

  /** Publishes the value at `onlyIndex`, or by default all values concurrently. */
  async publishValues(onlyIndex?: number): Promise<TimeSpan & { valueIds: string[] }> {
    const startMs = getTimestampMs()
    const valueIds = await Promise.all(
      values.flatMap((value, index) =>
        index === (onlyIndex ?? index) ? adapter.publishValue(value, `payload-${index}`) : [],
      ),
    )
    return { startMs, endMs: getTimestampMs(), valueIds }
  },

  async readValues({ joinToken, valueIds, firstIndex }: ReadValuesRequest): Promise<TimeSpan> {
    const startMs = getTimestampMs()
    marks = {}
    await tab.joinRoom(joinToken)
    values.splice(firstIndex, Infinity, ...(await Promise.all(valueIds.map((id) => adapter.readValue(id)))))
    return { startMs, endMs: getTimestampMs() }
  },

  /** Returns the time of completion. */
  async destroyValues(valueIds: string[]): Promise<Milliseconds> {
    await Promise.all(valueIds.map((id) => adapter.destroyValue?.(id)))
    return getTimestampMs()
  },

  computeDigest: () => computeDigest(values),

  getSendCount: () => sendCount,

  /** Returns 0 if no task exceeded 50 ms, the browser's reporting threshold. */
  getLongestTaskMs({ startMs, endMs }: TimeSpan): number {
    const overlappingTasks = longTasks.filter(({ startTime, duration }) => {
      const taskStartMs = performance.timeOrigin + startTime
      return taskStartMs < endMs && taskStartMs + duration > startMs
    })
    return Math.max(0, ...overlappingTasks.map(({ duration }) => duration))
  },

  getTrace: () => ({ marks, stats: adapter.formatStats?.() ?? '' }),
}

declare global {
  interface Window {
    tab: typeof tab
  }
}

window.tab = tab
