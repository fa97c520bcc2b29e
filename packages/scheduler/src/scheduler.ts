import type { BroadcastId, Milliseconds, TabId } from '#protocol'
import { ReadQueue } from './download/read-queue.ts'
import type { SchedulerCommand, SchedulerEvent, SwarmOptions } from './events.ts'
import type { RandomSource } from './random.ts'
import { SwarmState } from './state/swarm-state.ts'
import { TabState } from './state/tab-state.ts'
import { createStrategy, type Strategy } from './strategies.ts'
import { UploadScheduler } from './upload/upload-scheduler.ts'

/**
 * Decides, for all of one tab's broadcasts, who sends which piece to whom. It is pure: each turn takes an event and
 * the time, and returns commands. The client, the simulator and the property tests therefore run the same code.
 */
export class Scheduler {
  readonly #tab: TabState
  readonly #readQueue: ReadQueue
  readonly #uploads: UploadScheduler
  readonly #strategies = new Map<BroadcastId, Strategy>()
  /** Those that have a deadline. */
  readonly #timedStrategies = new Set<Strategy>()
  #timerAtMs: Milliseconds = Infinity
  /** The earliest deadline that this turn has seen. */
  #deadlineMs: Milliseconds = Infinity

  constructor(self: TabId, random: RandomSource) {
    this.#tab = new TabState(self, random)
    this.#readQueue = new ReadQueue(this.#tab)
    this.#uploads = new UploadScheduler(this.#tab)
  }

  /** Adds a broadcast, of which the tab has no piece and requires none. */
  addBroadcast(options: SwarmOptions): void {
    this.#strategies.set(options.id, createStrategy(new SwarmState(this.#tab, options)))
  }

  /** Returns the commands of the other broadcasts, which get this one's share of the uplink. */
  removeBroadcast(id: BroadcastId, nowMs: Milliseconds): SchedulerCommand[] {
    const strategy = this.#strategies.get(id)
    if (!strategy) return []
    this.#tab.nowMs = nowMs
    this.#strategies.delete(id)
    this.#timedStrategies.delete(strategy)
    strategy.peerManager.close()
    this.#readQueue.removeRead(strategy.swarm)
    this.#uploads.removeSwarm(strategy.swarm)
    return this.#finishTurn()
  }

  /** The commands may concern any broadcast. */
  handleEvent(id: BroadcastId, event: SchedulerEvent, nowMs: Milliseconds): SchedulerCommand[] {
    const strategy = this.#strategies.get(id)
    if (!strategy) return []
    this.#tab.nowMs = nowMs
    for (const component of strategy.components) component.handleEvent?.(event)
    this.#uploads.handleEvent(strategy.swarm, strategy.requestServer, event)
    this.#readQueue.updateRead(strategy.swarm)
    this.#runStrategy(strategy)
    return this.#finishTurn()
  }

  /** Answers `set-timer`. */
  handleTimer(nowMs: Milliseconds): SchedulerCommand[] {
    this.#tab.nowMs = nowMs
    this.#timerAtMs = Infinity
    for (const strategy of this.#timedStrategies) {
      const { atMs } = strategy.swarm.deadline
      if (atMs <= nowMs) this.#runStrategy(strategy)
      else this.#deadlineMs = Math.min(this.#deadlineMs, atMs)
    }
    return this.#finishTurn()
  }

  /** When another broadcast's batch last arrived while `id` was waiting for its turn, which is not a stall. */
  getLastTurnWaitTime(id: BroadcastId): Milliseconds {
    return this.#strategies.get(id)?.swarm.getLastTurnWaitTime() ?? -Infinity
  }

  #runStrategy(strategy: Strategy): void {
    const { deadline } = strategy.swarm
    deadline.clear()
    for (const component of strategy.components) component.emitCommands?.()
    this.#deadlineMs = Math.min(this.#deadlineMs, deadline.atMs)
    if (deadline.atMs < Infinity) this.#timedStrategies.add(strategy)
    else this.#timedStrategies.delete(strategy)
  }

  #finishTurn(): SchedulerCommand[] {
    const tab = this.#tab
    tab.deadline.clear()
    for (const { options } of this.#readQueue.activateQueuedReads()) {
      const strategy = this.#strategies.get(options.id)
      if (strategy) this.#runStrategy(strategy)
    }
    this.#uploads.emitCommands()
    const atMs = Math.min(this.#deadlineMs, tab.deadline.atMs)
    this.#deadlineMs = Infinity
    // A timer that fires too early costs one idle turn, which is cheaper than moving it at every event.
    if (atMs < this.#timerAtMs) {
      this.#timerAtMs = atMs
      tab.commands.push({ type: 'set-timer', atMs })
    }
    return tab.commands.splice(0)
  }
}
