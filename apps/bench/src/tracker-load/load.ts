/** Measures one tracker process under load, on loopback. All tabs run in this process. */
import { randomBytes } from 'node:crypto'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { TestTab, TrackerProcess } from '#harness'
import {
  type BroadcastId,
  createRoom,
  createSigner,
  deriveKeyring,
  type ServerEvents,
  toBase64,
} from '#protocol'

export const JOINS_PER_SECOND = 200
const PIECE_COUNT = 1024
const REPORTS_PER_SECOND = 5000
const REPORT_ROUNDS = 3
const PIECES_PER_REPORT = 32
const FINAL_STATUS_DELAY_MS = 3000
/** About the size of an encrypted SDP offer. */
const OFFER = toBase64(randomBytes(900))

export interface TrackerLoadMetrics {
  joinMs: number[]
  signalMs: number[]
  residentBytesPerTab: number
  heapBytesPerTab: number
  processorMsPerJoin: number
  /** While only the publisher subscribes to the replication status. */
  report: ReportCost
  /** While every tab does, as if each had called `delivered()`. */
  subscribedReport: ReportCost
}

export interface ReportCost {
  processorMs: number
  sentMessageCount: number
}

interface JoinedTab {
  tab: TestTab
  id: BroadcastId
}

export async function measureLoad(tabCount: number, tabsPerRoom: number): Promise<TrackerLoadMetrics> {
  await using data = await mkdtempDisposable(join(tmpdir(), 'tabcast-load-'))
  const tracker = await TrackerProcess.start({
    port: 0,
    dataDirectory: data.path,
    limits: { connectionsPerAddress: tabCount },
  })
  try {
    const empty = await tracker.getUsage({ collect: true })
    const { members, joinMs, signalMs } = await populateRooms(tracker.url, tabCount, tabsPerRoom)
    const joined = await tracker.getUsage()
    const report = await reportProgress(tracker, members)
    const full = await tracker.getUsage({ collect: true })
    await runAtRate(members, REPORTS_PER_SECOND, ({ tab, id }) => {
      tab.notify('subscribeStatus', { id, enabled: true })
      return tab.sync()
    })
    const subscribedReport = await reportProgress(tracker, members)
    const disconnectedCount = members.filter(({ tab }) => !tab.socket.connected).length
    if (disconnectedCount > 0) throw new Error(`The tracker disconnected ${disconnectedCount} tabs.`)
    return {
      joinMs,
      signalMs,
      residentBytesPerTab: (full.residentBytes - empty.residentBytes) / tabCount,
      heapBytesPerTab: (full.heapBytes - empty.heapBytes) / tabCount,
      processorMsPerJoin: (joined.processorMs - empty.processorMs) / tabCount,
      report,
      subscribedReport,
    }
  } finally {
    await tracker.kill()
  }
}

/** Each room's first tab publishes and subscribes. The others start to read, and signal to a peer. */
async function populateRooms(url: string, tabCount: number, tabsPerRoom: number) {
  const rooms = Array.from({ length: Math.ceil(tabCount / tabsPerRoom) }, () => ({
    keyring: deriveKeyring(createRoom().driverKey),
    published: undefined as Promise<BroadcastId> | undefined,
  }))
  const arrivals = rooms.flatMap((room) =>
    Array.from({ length: tabsPerRoom }, () => ({ room, store: createSigner(randomBytes(32)) })),
  )
  const joinMs: number[] = []
  const signalMs: number[] = []
  const signalResolvers = new Map<string, () => void>()

  async function publishRecord(joined: Promise<TestTab>): Promise<BroadcastId> {
    const tab = await joined
    const { id } = await tab.publishStatement({ pieceCount: PIECE_COUNT })
    tab.notify('subscribeStatus', { id, enabled: true })
    await tab.report(id, { gained: [...Array(PIECE_COUNT).keys()], complete: true })
    return id
  }

  async function startRead(tab: TestTab, id: BroadcastId): Promise<void> {
    tab.notify('report', { id, gained: [], lost: [], reading: true, complete: false, epoch: 0 })
    const to = (await tab.request('getPeers', { id, count: 5, exclude: [] })).at(-1)
    if (!to) throw new Error('The tracker returned no peer for a reader.')
    const sentMs = performance.now()
    tab.notify('signal', { to, ciphertext: OFFER })
    await new Promise<void>((resolve) => signalResolvers.set(tab.id, resolve))
    signalMs.push(performance.now() - sentMs)
  }

  const members = await runAtRate(arrivals, JOINS_PER_SECOND, async ({ room, store }, dueMs) => {
    const tab = new TestTab(url, room.keyring, { store })
    tab.socket.on('signal', ({ from }: ServerEvents['signal']) => signalResolvers.get(from)?.())
    const joined = tab.join()
    const isReader = room.published !== undefined
    room.published ??= publishRecord(joined)
    await joined
    // Measured from `dueMs`, to avoid coordinated omission.
    joinMs.push(performance.now() - dueMs)
    const id = await room.published
    if (isReader) await startRead(tab, id)
    return { tab, id }
  })
  return { members, joinMs, signalMs }
}

/** Every tab reports pieces `REPORT_ROUNDS` times, and a complete copy in the last round. */
async function reportProgress(tracker: TrackerProcess, members: JoinedTab[]): Promise<ReportCost> {
  const countEvents = () => members.reduce((sum, { tab }) => sum + tab.receivedEvents.length, 0)
  const before = { eventCount: countEvents(), ...(await tracker.getUsage()) }
  const reports = Array.from({ length: REPORT_ROUNDS }, (_, round) =>
    members.map((member) => ({ ...member, complete: round === REPORT_ROUNDS - 1 })),
  ).flat()
  await runAtRate(reports, REPORTS_PER_SECOND, async ({ tab, id, complete }) => {
    const gained = Array.from({ length: PIECES_PER_REPORT }, () => Math.floor(Math.random() * PIECE_COUNT))
    tab.notify('report', { id, gained, lost: [], reading: !complete, complete, epoch: 0 })
  })
  await members.at(-1)?.tab.sync()
  // A large room's last status update is delayed. Excluding it would understate the cost.
  await sleep(FINAL_STATUS_DELAY_MS)
  return {
    processorMs: ((await tracker.getUsage()).processorMs - before.processorMs) / reports.length,
    sentMessageCount: (countEvents() - before.eventCount) / reports.length,
  }
}

/** Starts `task` for each item on a fixed schedule, whether or not earlier ones have finished. */
async function runAtRate<Item, Result>(
  items: Item[],
  perSecond: number,
  task: (item: Item, dueMs: number) => Promise<Result>,
): Promise<Result[]> {
  const startMs = performance.now()
  const results: Promise<Result>[] = []
  for (const [index, item] of items.entries()) {
    const dueMs = startMs + (index * 1000) / perSecond
    const delayMs = dueMs - performance.now()
    if (delayMs > 0) await sleep(delayMs)
    const result = task(item, dueMs)
    // A failure is reported below, once the tracker can be cleaned up.
    result.catch(() => {})
    results.push(result)
  }
  return Promise.all(results)
}
