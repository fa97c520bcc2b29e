import type { BroadcastId } from './ids.ts'
import { LIMITS } from './limits.ts'
import type { BroadcastRecord, Statement, Tombstone, Unpersist, UnsignedStatement } from './statements.ts'

/** The statements about one broadcast. A tombstone replaces the other two. */
export interface BroadcastStatements {
  readonly record?: BroadcastRecord
  readonly unpersist?: Unpersist
  readonly tombstone?: Tombstone
}

type VersionReference = Pick<UnsignedStatement, 'id' | 'version'>
type BroadcastReference = Pick<UnsignedStatement, 'id' | 'nameHash' | 'version'>

interface NameEntry {
  minLiveVersion: number
  /** Unexpired versions, oldest first, destroyed ones included. */
  readonly versions: VersionReference[]
  /** The cascading tombstone with the highest version. */
  cascade?: Tombstone
}

/** Orders versions of a name, oldest first. */
export function compareVersions(a: VersionReference, b: VersionReference): number {
  return a.version - b.version || Number(a.id > b.id) - Number(a.id < b.id)
}

/** Returns the version below which `statement` expires the versions of its name. */
export function getMinLiveVersion(statement: UnsignedStatement): number {
  const isCascading = statement.type === 'tombstone' && statement.cascade
  return isCascading ? statement.version : Math.min(statement.floor, statement.version)
}

/** Returns stored statements in the order in which an index must be rebuilt: tombstones last, oldest first. */
export function sortForReplay(statements: Statement[]): Statement[] {
  return [
    ...statements.filter(({ type }) => type !== 'tombstone'),
    ...statements.filter((statement) => statement.type === 'tombstone').sort(compareTombstones),
  ]
}

/**
 * The current statements of one room. Each tab and the tracker keep one. `add` is idempotent, and commutative up to
 * `maxTombstones`, so any party may resend any statement.
 *
 * Beyond `maxTombstones` the oldest tombstones are garbage-collected. The time of the oldest one that remains is the
 * horizon: an unknown broadcast from before it counts as expired, so no replay can resurrect a destroyed one.
 */
export class StatementIndex {
  readonly #maxTombstones: number
  readonly #entries = new Map<BroadcastId, BroadcastStatements>()
  readonly #names = new Map<string, NameEntry>()
  /** Oldest first. A tombstone outlives the expiry of its version, which a pin may keep in some store. */
  readonly #tombstones: Tombstone[] = []
  #liveCount = 0

  constructor(maxTombstones: number = LIMITS.tombstonesPerRoom) {
    this.#maxTombstones = Math.ceil(maxTombstones)
  }

  /** The number of broadcasts that are neither destroyed nor expired. */
  get liveCount(): number {
    return this.#liveCount
  }

  /** The version of a new broadcast must be above this. */
  get horizon(): number {
    const oldestRetained = this.#tombstones.at(-this.#maxTombstones)
    return oldestRetained ? getTombstoneTimeMs(oldestRetained) : -1
  }

  getStatements(id: BroadcastId): BroadcastStatements {
    return this.#entries.get(id) ?? {}
  }

  /** Returns the broadcast's own tombstone, or the cascading tombstone of its name that covers its version. */
  findTombstone({ id, nameHash, version }: BroadcastReference): Tombstone | undefined {
    const cascade = nameHash === null ? undefined : this.#names.get(nameHash)?.cascade
    return this.getStatements(id).tombstone ?? (cascade && version < cascade.version ? cascade : undefined)
  }

  /** Whether `add` would change anything. Call it before the more expensive signature check. */
  isNewStatement(statement: UnsignedStatement): boolean {
    const { record, unpersist, tombstone } = this.getStatements(statement.id)
    if (tombstone) return false
    if (statement.type === 'tombstone') {
      return this.#entries.has(statement.id) || getTombstoneTimeMs(statement) >= this.horizon
    }
    if (this.hasExpired(statement)) return false
    return statement.type === 'record' ? !record : statement.epoch > (unpersist?.epoch ?? 0)
  }

  hasExpired({ id, nameHash, version }: BroadcastReference): boolean {
    if (version <= this.horizon && !this.#entries.has(id)) return true
    return nameHash !== null && version < (this.#names.get(nameHash)?.minLiveVersion ?? 0)
  }

  /** Adds a verified statement. Returns the statements that are now obsolete: `statement` itself if it is not new. */
  add(statement: Statement): Statement[] {
    if (!this.isNewStatement(statement)) return [statement]
    const { id, nameHash } = statement
    const before = this.#removeEntry(id)
    const after: BroadcastStatements =
      statement.type === 'tombstone' ? { tombstone: statement } : { ...before, [statement.type]: statement }
    this.#entries.set(id, after)
    if (after.record) this.#liveCount++
    return [
      ...flattenStatements(before).filter(({ type }) => after[type] !== before[type]),
      ...(nameHash === null ? [] : this.#insertVersion(nameHash, statement)),
      ...(statement.type === 'tombstone' ? this.#insertTombstone(statement) : []),
    ]
  }

  /** A name's unexpired versions, oldest first, destroyed ones included. */
  getVersions(nameHash: string): readonly VersionReference[] {
    return this.#names.get(nameHash)?.versions ?? []
  }

  /** Yields tombstones last, so that a receiver knows the live broadcasts before it has a horizon. */
  *listStatements(): Generator<Statement> {
    for (const entry of this.#entries.values()) if (!entry.tombstone) yield* flattenStatements(entry)
    yield* this.#tombstones
  }

  #removeEntry(id: BroadcastId): BroadcastStatements {
    const entry = this.getStatements(id)
    this.#entries.delete(id)
    if (entry.record) this.#liveCount--
    return entry
  }

  /** Inserts a version of a name. Removes and returns the records and unpersists of the versions that expire. */
  #insertVersion(nameHash: string, statement: Statement): Statement[] {
    const { id, version } = statement
    const name: NameEntry = this.#names.get(nameHash) ?? { minLiveVersion: 0, versions: [] }
    this.#names.set(nameHash, name)
    name.minLiveVersion = Math.max(name.minLiveVersion, getMinLiveVersion(statement))
    if (statement.type === 'tombstone' && statement.cascade) {
      if (!name.cascade || compareVersions(statement, name.cascade) > 0) name.cascade = statement
    }
    if (!name.versions.some((entry) => entry.id === id)) {
      const predecessorIndex = name.versions.findLastIndex((entry) => compareVersions(entry, statement) < 0)
      name.versions.splice(predecessorIndex + 1, 0, { id, version })
    }
    const expiredCount = name.versions.findIndex((entry) => entry.version >= name.minLiveVersion)
    return name.versions
      .splice(0, expiredCount)
      .filter((entry) => !this.getStatements(entry.id).tombstone)
      .flatMap((entry) => flattenStatements(this.#removeEntry(entry.id)))
  }

  /** Returns the tombstones that are garbage-collected. */
  #insertTombstone(tombstone: Tombstone): Tombstone[] {
    const predecessorIndex = this.#tombstones.findLastIndex(
      (other) => compareTombstones(other, tombstone) < 0,
    )
    this.#tombstones.splice(predecessorIndex + 1, 0, tombstone)
    const collected: Tombstone[] = []
    const retained: Tombstone[] = []
    for (const candidate of this.#tombstones.splice(0, this.#tombstones.length - this.#maxTombstones)) {
      if (this.#tryDeleteTombstone(candidate)) collected.push(candidate)
      else retained.push(candidate)
    }
    this.#tombstones.unshift(...retained)
    return collected
  }

  /** Keeps a tombstone whose name has an older unexpired version, which would otherwise become the latest. */
  #tryDeleteTombstone(tombstone: Tombstone): boolean {
    const { id, nameHash, version } = tombstone
    const name = nameHash === null ? undefined : this.#names.get(nameHash)
    if (name && version >= name.minLiveVersion) {
      if (name.versions[0]?.id !== id) return false
      name.versions.shift()
    }
    if (name?.cascade === tombstone) name.cascade = undefined
    if (nameHash !== null && name?.versions.length === 0) this.#names.delete(nameHash)
    this.#entries.delete(id)
    return true
  }
}

/** Never below `version`, even if the clock of the destroying tab was behind, so that the horizon covers it. */
function getTombstoneTimeMs({ at, version }: Pick<Tombstone, 'at' | 'version'>): number {
  return Math.max(at, version)
}

function compareTombstones(a: Tombstone, b: Tombstone): number {
  return getTombstoneTimeMs(a) - getTombstoneTimeMs(b) || compareVersions(a, b)
}

function flattenStatements({ record, unpersist, tombstone }: BroadcastStatements): Statement[] {
  return [unpersist, record, tombstone].filter((statement) => statement !== undefined)
}
