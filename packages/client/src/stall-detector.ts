import { type Milliseconds, type StatementIndex, TabcastError } from '#protocol'
import { createExpiredError } from './errors.ts'
import type { Operation } from './operation.ts'
import type { Replica } from './replica/replica.ts'
import type { Waiting } from './room-events.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

/** The idle time after which `Progress.waiting` is set. */
const WAITING_THRESHOLD_MS = 1000

const STALL_DESCRIPTIONS: Record<Exclude<Waiting, 'tracker'>, string> = {
  holders: 'no tab that holds it is connected. Reconnect its publisher, or any tab that has read it',
  links: 'no link to its holders could be opened. Check the network between them and the tracker',
  pieces: 'no connected tab sends the missing pieces. Reconnect its publisher, or a tab with a complete copy',
  mirror: 'no tab holds the missing pieces, and its mirror does not respond. Check the mirror',
  disk: 'the disk has stopped accepting writes. Check its free space',
}

interface MonitoredRead {
  /** True while the consumer is slower than the transfer. That time does not count as a stall. */
  isBackpressured(): boolean
  /** Called periodically, with the stall reason once the read has been idle for `WAITING_THRESHOLD_MS`. */
  onTick(waiting: Waiting | undefined): void
}

/** Fails reads that make no progress, with an error that names the cause. */
export class StallDetector {
  readonly #index: StatementIndex
  readonly #tracker: TrackerClient
  readonly #timeoutMs: Milliseconds

  constructor(index: StatementIndex, tracker: TrackerClient, timeoutMs: Milliseconds) {
    this.#index = index
    this.#tracker = tracker
    this.#timeoutMs = timeoutMs
  }

  /** Monitors `read` until `operation` ends. */
  monitor(operation: Operation, replica: Replica, read: MonitoredRead): void {
    operation.failOnStall(
      this.#timeoutMs,
      () => this.#createStallError(replica),
      (idleMs) => {
        const isWaitingForTurn = replica.transfer.isWaitingForTurn(idleMs)
        if (read.isBackpressured() || isWaitingForTurn) return operation.recordProgress()
        const waiting = idleMs < WAITING_THRESHOLD_MS ? undefined : replica.transfer.getStallReason()
        replica.setWaiting(waiting ?? null)
        read.onTick(waiting)
      },
    )
  }

  #createStallError({ record, transfer }: Replica): TabcastError {
    const waiting = transfer.getStallReason()
    if (this.#index.hasExpired(record)) return createExpiredError(record.id)
    if (waiting === 'tracker') return this.#tracker.getUnavailableError()
    if (waiting === 'mirror' && transfer.mirror?.failure) return transfer.mirror.failure
    return new TabcastError(
      waiting === 'mirror' ? 'mirror' : 'unavailable',
      `Broadcast ${record.id} made no progress for ${this.#timeoutMs} ms: ${STALL_DESCRIPTIONS[waiting]}. The pieces received so far are kept.`,
    )
  }
}
