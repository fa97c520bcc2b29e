import {
  type BroadcastId,
  fromBase64,
  getMinLiveVersion,
  getStatementKey,
  KiB,
  LIMITS,
  parseStatement,
  type Statement,
  StatementIndex,
  type StoreId,
  sortForReplay,
  TabcastError,
  TRACKER_BATCH_BYTES,
  type TrackerRequests,
  toBase64,
} from '#protocol'
import type { TrackerLimits } from '../options.ts'
import type { RoomWriteBuffer } from '../persistence/room-write-buffer.ts'
import type { MemoryBudget } from './memory-budget.ts'

/** The estimated heap size of the objects around one entry. */
const ENTRY_OVERHEAD_BYTES = 1 * KiB
/** Enough for a manifest with the maximum number of pieces, each of the maximum size. */
const MAX_MANIFEST_PARTS = (LIMITS.manifestPieces * LIMITS.pieceBytes) / TRACKER_BATCH_BYTES

// The key prefixes of stored format 1.
const STATEMENT_PREFIX = 'statement'
const MANIFEST_PREFIX = 'deposit'

const formatStatementKey = (statement: Statement) => `${STATEMENT_PREFIX} ${getStatementKey(statement)}`
const formatManifestKey = (id: BroadcastId, part: number) => `${MANIFEST_PREFIX} ${id} ${part}`

/** The persistent state of a room: its statements, and the encrypted manifests of its mirrored broadcasts. */
export class RoomRecords {
  readonly index: StatementIndex
  readonly #writeBuffer: RoomWriteBuffer
  readonly #budget: MemoryBudget
  readonly #limits: TrackerLimits
  readonly #manifestParts = new Map<BroadcastId, Map<number, string>>()

  constructor(writeBuffer: RoomWriteBuffer, budget: MemoryBudget, limits: TrackerLimits) {
    this.index = new StatementIndex(limits.tombstonesPerRoom)
    this.#writeBuffer = writeBuffer
    this.#budget = budget
    this.#limits = limits
  }

  /** Loads stored entries. Their signatures were verified before they were stored. */
  loadEntries(entries: ReadonlyMap<string, string>): void {
    const statements = [...entries]
      .filter(([key]) => key.startsWith(`${STATEMENT_PREFIX} `))
      .flatMap(([, encoded]) => parseStatement(fromBase64(encoded)) ?? [])
    for (const statement of sortForReplay(statements)) this.#indexStatement(statement)
    for (const [key, ciphertext] of entries) {
      const [prefix, id = '', part] = key.split(' ')
      if (prefix !== MANIFEST_PREFIX) continue
      if (this.index.getStatements(id).record) this.#indexManifestPart(id, Number(part), ciphertext)
      else this.#writeBuffer.delete(key)
    }
  }

  /** Buffers a write of every entry, for a storage that may have lost them. */
  rewriteEntries(): void {
    for (const statement of this.index.listStatements()) this.#writeStatement(statement)
    for (const [id, parts] of this.#manifestParts) {
      for (const [part, ciphertext] of parts) this.#writeBuffer.put(formatManifestKey(id, part), ciphertext)
    }
  }

  /** Adds a new, verified statement, or throws at a limit. Returns the ids of the broadcasts that changed. */
  addStatement(statement: Statement): BroadcastId[] {
    // A statement that frees capacity must be accepted even at a limit.
    if (!this.#removesRecord(statement)) {
      const { broadcastsPerRoom } = this.#limits
      if (statement.type === 'record' && this.index.liveCount >= broadcastsPerRoom) {
        throw new TabcastError(
          'limit',
          `The room is at its limit broadcastsPerRoom, ${broadcastsPerRoom} live broadcasts. Destroy some, or publish versions of a name.`,
        )
      }
      this.#assertCapacity(statement.signed.length)
    } else if (statement.type === 'record') {
      this.#budget.assertCapacity(statement.signed.length - LIMITS.statementBytes)
    }
    this.#writeStatement(statement)
    return [statement, ...this.#indexStatement(statement)].map(({ id }) => id)
  }

  putManifestPart(store: StoreId, { id, part, ciphertext }: TrackerRequests['putManifestPart']): void {
    const { record } = this.index.getStatements(id)
    if (!record) throw new TabcastError('not-found', `The tracker has no live broadcast ${id}.`)
    if (record.publisher !== store) {
      throw new TabcastError(
        'refused',
        `Only store ${record.publisher} can upload the manifest of broadcast ${id}, not store ${store}.`,
      )
    }
    if (part >= MAX_MANIFEST_PARTS) {
      throw new TabcastError(
        'limit',
        `Invalid manifest part: expected below ${MAX_MANIFEST_PARTS}, received ${part}.`,
      )
    }
    if (this.getManifestPart(id, part) === ciphertext) return
    this.#assertCapacity(ciphertext.length)
    this.#indexManifestPart(id, part, ciphertext)
    this.#writeBuffer.put(formatManifestKey(id, part), ciphertext)
  }

  getManifestPart(id: BroadcastId, part: number): string | undefined {
    return this.#manifestParts.get(id)?.get(part)
  }

  #assertCapacity(bytes: number): void {
    this.#budget.assertCapacity(ENTRY_OVERHEAD_BYTES + bytes)
    this.#writeBuffer.assertQuota(bytes)
  }

  /** Whether the statement destroys a record, or expires an older version that has one. */
  #removesRecord(statement: Statement): boolean {
    const { type, id, nameHash } = statement
    if (type === 'tombstone' && this.index.getStatements(id).record) return true
    for (const older of nameHash === null ? [] : this.index.getVersions(nameHash)) {
      if (older.version >= getMinLiveVersion(statement)) break
      if (this.index.getStatements(older.id).record) return true
    }
    return false
  }

  #writeStatement(statement: Statement): void {
    this.#writeBuffer.put(formatStatementKey(statement), toBase64(statement.signed))
  }

  /** Returns the statements that became obsolete. */
  #indexStatement(statement: Statement): Statement[] {
    this.#budget.forceAllocate(ENTRY_OVERHEAD_BYTES + statement.signed.length)
    const obsoleteStatements = this.index.add(statement)
    for (const obsolete of obsoleteStatements) this.#deleteStatement(obsolete)
    return obsoleteStatements
  }

  #deleteStatement(statement: Statement): void {
    this.#budget.free(ENTRY_OVERHEAD_BYTES + statement.signed.length)
    this.#writeBuffer.delete(formatStatementKey(statement))
    if (statement.type !== 'record') return
    for (const [part, ciphertext] of this.#manifestParts.get(statement.id) ?? []) {
      this.#budget.free(ENTRY_OVERHEAD_BYTES + ciphertext.length)
      this.#writeBuffer.delete(formatManifestKey(statement.id, part))
    }
    this.#manifestParts.delete(statement.id)
  }

  #indexManifestPart(id: BroadcastId, part: number, ciphertext: string): void {
    const parts = this.#manifestParts.getOrInsert(id, new Map())
    const previous = parts.get(part)
    if (previous !== undefined) this.#budget.free(ENTRY_OVERHEAD_BYTES + previous.length)
    this.#budget.forceAllocate(ENTRY_OVERHEAD_BYTES + ciphertext.length)
    parts.set(part, ciphertext)
  }
}
