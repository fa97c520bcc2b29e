import type { Milliseconds } from '#protocol'
import { Operation } from './operation.ts'
import type { StatementSync } from './tracker/statement-sync.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

/** Blocks an operation until the local statement index is recent enough for it. */
export class SyncBarrier {
  readonly #statements: StatementSync
  readonly #tracker: TrackerClient
  readonly #timeoutMs: Milliseconds

  constructor(statements: StatementSync, tracker: TrackerClient, timeoutMs: Milliseconds) {
    this.#statements = statements
    this.#tracker = tracker
    this.#timeoutMs = timeoutMs
  }

  /** For operations that also work offline: waits until the initial statement sync has completed or failed. */
  async waitForInitialSync(operation: Operation): Promise<void> {
    await operation.waitUntil(this.#statements.changes, () => this.#statements.isInitialSyncDone)
  }

  /** For operations that need the tracker: rejects if it is not connected and synced within the timeout. */
  async waitUntilSynced(operation: Operation): Promise<void> {
    if (this.#statements.isSynced) return
    const waiting = new Operation(operation.signal)
    waiting.failOnStall(this.#timeoutMs, () => this.#tracker.getUnavailableError())
    await waiting
      .waitUntil(this.#statements.changes, () => this.#statements.isSynced)
      .finally(() => waiting.end())
  }
}
