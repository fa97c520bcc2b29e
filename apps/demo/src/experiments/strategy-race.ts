import type { Broadcast, Mesh, StrategyName, TabInfo } from 'tabcast'
import { listOpenTabs } from '../room/status-poller.ts'

export const STRATEGIES = ['mesh', 'spark', 'central'] as const

const WARMUP_BYTES = 16 * 1024
/** Keeps a finished run on screen before the next one replaces it. */
const RUN_INTERVAL_MS = 1000
const CHECK_INTERVAL_MS = 400
/** A participant has cancelled if it is idle for this many checks in a row, once it has started or if it never does. */
const MAX_IDLE_CHECKS = { started: 3, notStarted: 25 }

export interface RaceRun {
  readonly strategy: StrategyName
  startedAtMs?: number
  endedAtMs?: number
}

export interface RaceContext {
  readonly mesh: Mesh
  readonly settings: { readonly pieceSize: number; readonly uploadBytesPerSecond: number }
  ensureReaders(signal: AbortSignal): Promise<void>
  /** Must first destroy the previous run's broadcast, whose pieces would be reused. */
  publish(bytes: Uint8Array, strategy: StrategyName): Promise<Broadcast>
}

/** Times the delivery of one payload by each strategy in turn, to the tabs that are present at the start. */
export class StrategyRace {
  isRunning = true
  /** Why the race ended early. */
  stopReason: string | undefined
  participants: TabInfo[] = []
  readonly runs: RaceRun[] = STRATEGIES.map((strategy) => ({ strategy }))
  readonly settings: RaceContext['settings']
  readonly #context: RaceContext
  readonly #abortController = new AbortController()
  /** The broadcast that is being delivered. */
  #broadcast: Broadcast | undefined

  constructor(context: RaceContext) {
    this.#context = context
    this.settings = context.settings
  }

  async run(payload: Uint8Array): Promise<void> {
    const { mesh, ensureReaders } = this.#context
    const { signal } = this.#abortController
    const unsubscribers = [
      mesh.on(
        'state',
        (state) => state !== 'online' && this.stop('This tab lost its connection to the server.'),
      ),
      mesh.on('removed', ({ id }) => id === this.#broadcast?.id && this.stop('Its sample was removed.')),
    ]
    try {
      await ensureReaders(signal)
      this.participants = await this.#listOtherTabs()
      // Untimed, so that the first strategy does not pay for opening the links that all three use.
      await this.#deliver(payload.slice(0, WARMUP_BYTES), { strategy: 'mesh' })
      for (const run of this.runs) {
        await sleep(RUN_INTERVAL_MS)
        await this.#deliver(payload, run)
      }
    } catch (error) {
      // A removal rejects the pending call before its event, which has the reason, is delivered.
      await sleep(0)
      if (!signal.aborted) throw error
    } finally {
      this.isRunning = false
      for (const unsubscribe of unsubscribers) unsubscribe()
    }
  }

  /** Ends the race, and its transfer with it. */
  async stop(reason: string): Promise<void> {
    if (!this.isRunning) return
    this.isRunning = false
    this.stopReason = reason
    this.#abortController.abort()
    await this.#destroyBroadcast()
  }

  /** Returns `undefined` for a run that has not started or was stopped. */
  getDurationMs({ startedAtMs, endedAtMs }: RaceRun, nowMs: number): number | undefined {
    const endMs = endedAtMs ?? (this.isRunning ? nowMs : undefined)
    return startedAtMs === undefined || endMs === undefined ? undefined : endMs - startedAtMs
  }

  async #deliver(bytes: Uint8Array, run: RaceRun): Promise<void> {
    const { signal } = this.#abortController
    await this.#checkParticipants()
    signal.throwIfAborted()
    const broadcast = await this.#context.publish(bytes, run.strategy)
    this.#broadcast = broadcast
    if (signal.aborted) await this.#destroyBroadcast()
    run.startedAtMs = performance.now()
    // A failed check means that the race has stopped or the run has ended.
    this.#monitorRun(broadcast).catch(() => {})
    await broadcast.delivered({ executors: this.participants.length, signal })
    run.endedAtMs = performance.now()
    this.#broadcast = undefined
  }

  async #monitorRun(broadcast: Broadcast): Promise<void> {
    const startedTabs = new Set<string>()
    const lastActiveCheckByTab = new Map<string, number>()
    for (let checkIndex = 0; ; checkIndex++) {
      const { holders } = await broadcast.status()
      await this.#checkParticipants()
      if (!this.isRunning || this.#broadcast !== broadcast) return
      for (const { tab, reading, pieces } of holders) {
        startedTabs.add(tab)
        if (reading || pieces === broadcast.pieceCount) lastActiveCheckByTab.set(tab, checkIndex)
      }
      const idleTab = this.participants.find(
        ({ id }) =>
          checkIndex - (lastActiveCheckByTab.get(id) ?? 0) >=
          MAX_IDLE_CHECKS[startedTabs.has(id) ? 'started' : 'notStarted'],
      )
      if (idleTab) return this.stop(`${formatLabel(idleTab)} is not fetching it.`)
      await sleep(CHECK_INTERVAL_MS)
    }
  }

  async #checkParticipants(): Promise<void> {
    const tabs = await this.#listOtherTabs()
    const findMissing = (from: TabInfo[], to: TabInfo[]) =>
      from.find((tab) => to.every(({ id }) => id !== tab.id))
    const [departed, joined] = [findMissing(this.participants, tabs), findMissing(tabs, this.participants)]
    if (departed) await this.stop(`${formatLabel(departed)} left.`)
    else if (joined) await this.stop(`${formatLabel(joined)} joined.`)
  }

  async #listOtherTabs(): Promise<TabInfo[]> {
    const { mesh } = this.#context
    return (await listOpenTabs(mesh, this.#abortController.signal)).filter(({ id }) => id !== mesh.tabId)
  }

  async #destroyBroadcast(): Promise<void> {
    // The call rejects if the broadcast is destroyed already.
    await this.#broadcast?.destroy().catch(() => {})
  }
}

const formatLabel = ({ label }: TabInfo) => label || 'A tab'
const sleep = (durationMs: number) => new Promise((resolve) => setTimeout(resolve, durationMs))
