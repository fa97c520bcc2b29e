import { MiB, type Milliseconds, type TabId } from '#protocol'
import { SimulatedTab } from './simulated-tab.ts'
import { PUBLISHER_STORE, Simulation } from './simulation.ts'
import type { SimulatedTabOptions, SimulationOptions } from './simulation-options.ts'

/** Connecting to the tracker, joining the room and receiving the record. */
const JOIN_ROUND_TRIPS = 4
const JOIN_MS = 100
/** A reader that has not finished this long after T counts as never finishing. */
const TIMEOUT_MS = 600_000
const IDLE_CHECK_DELAY_MS = 180_000

export interface SimulationResult {
  /** When the last honest reader that did not crash finished; `Infinity` if one never did. */
  finishedMs: Milliseconds
  /** The same for each broadcast. */
  broadcastFinishedMs: Milliseconds[]
  /** The longest time that one of those readers took from joining to finishing. */
  longestReadMs: Milliseconds
  /** T, before which no schedule can finish. */
  limitMs: Milliseconds
  pieceCount: number
  /** The bytes that left the source, and the mirror, divided by the payloads' bytes. */
  copies: number
  mirrorCopies: number
  /** The pieces that a reader discarded, divided by `pieceCount`. */
  discardedShare: number
  /** Data-channel messages of all tabs, for each MiB of payload that a reader received. */
  sendsPerMiB: number
  trackerMessagesPerReader: number
  /** Real time. */
  schedulingMsPerReader: Milliseconds
  sourceLinkCount: number
  /** The most batches that an honest tab had waiting for the network at once. */
  maxUnsentBatchCount: number
  /** Tabs that still have a timer or an attached peer three minutes after the finish. */
  nonIdleTabCount: number
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0)

/** Runs the real scheduler in every tab of a room, on a virtual clock. Equal options give an equal result. */
export function simulate(options: SimulationOptions): SimulationResult {
  const simulation = new Simulation(options)
  const { clock, broadcasts } = simulation
  const tabs = new Map<TabId, SimulatedTab>()
  const addTab = (id: TabId, tabOptions: SimulatedTabOptions) =>
    tabs.getOrInsert(id, new SimulatedTab(simulation, tabs, id, tabOptions))
  const source = addTab(`${PUBLISHER_STORE}.0`, {
    uplinkMbps: options.sourceMbps,
    crashesAtMs: options.sourceCrashesAtMs,
  })
  const readerOptions: SimulatedTabOptions[] =
    typeof options.readers === 'number' ? Array(options.readers).fill({}) : options.readers
  const readers = readerOptions.map((tabOptions, index) => addTab(`reader${index}.0`, tabOptions))
  source.startReads()
  for (const reader of readers) {
    const joinMs = JOIN_ROUND_TRIPS * options.roundTripMs + JOIN_MS * (0.5 + simulation.random())
    clock.scheduleAt((reader.options.joinsAtMs ?? 0) + joinMs, () => reader.startReads())
  }

  const honestReaders = readers.filter(({ options }) => !options.fault && options.crashesAtMs === undefined)
  const payloadBytes = sum([options.payloadBytes].flat())
  const limitMs = computeLimit(payloadBytes, options, readerOptions)
  for (const replica of honestReaders.flatMap(({ replicas }) => [...replicas.values()])) {
    while (replica.finishedAtMs === undefined && clock.nowMs < limitMs + TIMEOUT_MS && clock.runNextTask());
  }
  const computeMean = (measure: (tab: SimulatedTab) => number) => sum(readers.map(measure)) / readers.length
  const pieceCount = sum(broadcasts.map((broadcast) => broadcast.pieceCount))
  const broadcastFinishedMs = broadcasts.map(({ id }) =>
    Math.max(...honestReaders.map(({ replicas }) => replicas.get(id)?.finishedAtMs ?? Infinity)),
  )
  const result = {
    finishedMs: Math.max(...broadcastFinishedMs),
    broadcastFinishedMs,
    longestReadMs: Math.max(
      ...honestReaders.flatMap(({ replicas, options }) =>
        [...replicas.values()].map(({ finishedAtMs = Infinity }) => finishedAtMs - (options.joinsAtMs ?? 0)),
      ),
    ),
    limitMs,
    pieceCount,
    copies: source.host.uplink.sentBytes / payloadBytes,
    mirrorCopies:
      sum([...simulation.mirrorUplinks.values()].map(({ sentBytes }) => sentBytes)) / payloadBytes,
    discardedShare:
      computeMean((tab) => sum([...tab.replicas.values()].map((replica) => replica.discardedCount))) /
      pieceCount,
    sendsPerMiB:
      sum([...tabs.values()].map(({ host }) => host.sendCount)) / ((readers.length * payloadBytes) / MiB),
    trackerMessagesPerReader: simulation.trackerMessageCount / readers.length,
    schedulingMsPerReader: computeMean((tab) => tab.schedulingMs),
    sourceLinkCount: source.host.links.size,
    maxUnsentBatchCount: Math.max(...[source, ...honestReaders].map((tab) => tab.maxUnsentBatchCount)),
  }

  const idleCheckAtMs = clock.nowMs + IDLE_CHECK_DELAY_MS
  while (clock.nowMs < idleCheckAtMs && clock.runNextTask());
  return { ...result, nonIdleTabCount: [source, ...honestReaders].filter((tab) => !isIdle(tab)).length }
}

function isIdle({ host, timerAtMs, replicas }: SimulatedTab): boolean {
  return (
    host.hasCrashed ||
    (timerAtMs === undefined && replicas.values().every(({ attachedPeers }) => attachedPeers.size === 0))
  )
}

function computeLimit(
  payloadBytes: number,
  { uplinkMbps, sourceMbps = uplinkMbps }: SimulationOptions,
  readers: SimulatedTabOptions[],
): Milliseconds {
  const totalMbps = sourceMbps + sum(readers.map((reader) => reader.uplinkMbps ?? uplinkMbps))
  return ((payloadBytes * 8) / 1000) * Math.max(1 / sourceMbps, readers.length / totalMbps)
}
