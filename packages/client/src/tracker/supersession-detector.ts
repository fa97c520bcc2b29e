import {
  type BroadcastRecord,
  compareVersions,
  type Milliseconds,
  type Statement,
  TabcastError,
} from '#protocol'
import type { StatementSync } from './statement-sync.ts'
import type { TrackerClient } from './tracker-client.ts'

/** The error of `TrackerClient.now()` that is tolerated before a version counts as being in the future. */
const CLOCK_TOLERANCE_MS = 2000

interface PublishedVersion {
  readonly name: string
  readonly record: BroadcastRecord
  /** When other drivers could first see it. `Infinity` until the tracker has it. */
  announcedAtMs: Milliseconds
}

/**
 * Warns when a version that this tab published loses to one that was not published in succession to it: one from
 * the same outage, or from a clock that is ahead. An ordinary later version raises no warning.
 */
export class SupersessionDetector {
  readonly #statements: StatementSync
  readonly #tracker: TrackerClient
  readonly #warn: (cause: unknown) => void
  readonly #publishedByNameHash = new Map<string, PublishedVersion>()

  constructor(statements: StatementSync, tracker: TrackerClient, warn: (cause: unknown) => void) {
    this.#statements = statements
    this.#tracker = tracker
    this.#warn = warn
    statements.events.on('added', (statement) => this.#handleStatement(statement))
    statements.events.on('synced', () => {
      for (const published of this.#publishedByNameHash.values()) {
        if (published.announcedAtMs === Infinity) published.announcedAtMs = tracker.now()
      }
    })
  }

  /** Call this once `record` has been announced, or the attempt has found the tracker offline. */
  trackRecord(name: string | null, record: BroadcastRecord): void {
    if (name === null || record.nameHash === null) return
    const latest = this.#statements.index.getVersions(record.nameHash).at(-1)
    const published = { name, record, announcedAtMs: this.#statements.isSynced ? record.version : Infinity }
    if (latest && compareVersions(latest, record) > 0) this.#warnSuperseded(published, latest)
    else this.#publishedByNameHash.set(record.nameHash, published)
  }

  #handleStatement(statement: Statement): void {
    const { nameHash, version } = statement
    const published = nameHash === null ? undefined : this.#publishedByNameHash.get(nameHash)
    if (nameHash === null || !published) return
    const order = compareVersions(statement, published.record)
    if (order < 0 || (order === 0 && statement.type !== 'tombstone')) return
    this.#publishedByNameHash.delete(nameHash)
    if (statement.type !== 'record' || statement.publisher === published.record.publisher) return
    const isInFuture = version > Math.max(this.#tracker.now(), published.record.version) + CLOCK_TOLERANCE_MS
    if (version < published.announcedAtMs || isInFuture) this.#warnSuperseded(published, statement)
  }

  #warnSuperseded({ name, record }: PublishedVersion, latest: Pick<Statement, 'id' | 'version'>): void {
    this.#warn(
      new TabcastError(
        'superseded',
        `Broadcast ${record.id} of the name ${JSON.stringify(name)} is superseded: another driver published ${latest.id} with a version ${latest.version - record.version} ms higher, and readers get that one. Publish again to replace it.`,
      ),
    )
  }
}
