import type { BroadcastId, Milliseconds, TabId } from '#protocol'
import {
  Scheduler,
  type SchedulerCommand,
  type SchedulerEvent,
  type SwarmCommand,
  type SwarmOptions,
} from '#scheduler'

/** Gives the tab's pure scheduler a clock and a timer, and routes each command to its broadcast. */
export class SchedulerRunner {
  readonly #scheduler: Scheduler
  readonly #commandHandlers = new Map<BroadcastId, (command: SwarmCommand) => void>()
  readonly #pendingCommands: SchedulerCommand[] = []
  #timer: ReturnType<typeof setTimeout> | undefined
  #isRunning = false

  constructor(tabId: TabId) {
    this.#scheduler = new Scheduler(tabId, Math.random)
  }

  addBroadcast(options: SwarmOptions, runCommand: (command: SwarmCommand) => void): void {
    this.#scheduler.addBroadcast(options)
    this.#commandHandlers.set(options.id, runCommand)
  }

  removeBroadcast(id: BroadcastId): void {
    this.#commandHandlers.delete(id)
    this.#runCommands(this.#scheduler.removeBroadcast(id, performance.now()))
  }

  /** Returns the commands, which have run or are about to. */
  dispatch(id: BroadcastId, event: SchedulerEvent): SchedulerCommand[] {
    const commands = this.#scheduler.handleEvent(id, event, performance.now())
    this.#runCommands(commands)
    return commands
  }

  /** On the clock of `performance.now()`. */
  getLastTurnWaitTime(id: BroadcastId): Milliseconds {
    return this.#scheduler.getLastTurnWaitTime(id)
  }

  /** Call it after every broadcast has been removed. */
  close(): void {
    clearTimeout(this.#timer)
  }

  #runCommands(commands: SchedulerCommand[]): void {
    for (const command of commands) this.#pendingCommands.push(command)
    // A command may dispatch an event synchronously. That event's commands run after those already pending.
    if (this.#isRunning) return
    this.#isRunning = true
    try {
      for (const command of this.#pendingCommands) {
        if (command.type === 'set-timer') this.#setTimer(command.atMs)
        else this.#commandHandlers.get(command.id)?.(command)
      }
    } finally {
      this.#pendingCommands.length = 0
      this.#isRunning = false
    }
  }

  #setTimer(atMs: Milliseconds): void {
    clearTimeout(this.#timer)
    this.#timer = setTimeout(
      () => this.#runCommands(this.#scheduler.handleTimer(performance.now())),
      Math.max(0, Math.ceil(atMs - performance.now())),
    )
  }
}
