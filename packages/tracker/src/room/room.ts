import {
  type Bytes,
  encodeStatementBatches,
  fromBase64,
  parseStatement,
  type RoomId,
  type Statement,
  TabcastError,
  type TabId,
  type TrackerResponses,
  verifyStatement,
} from '#protocol'
import type { TrackerLogger } from '../logger.ts'
import type { TrackerMetrics } from '../metrics.ts'
import type { TrackerLimits } from '../options.ts'
import type { RoomStorage } from '../persistence/room-storage.ts'
import { RoomWriteBuffer } from '../persistence/room-write-buffer.ts'
import { MemoryBudget } from './memory-budget.ts'
import { MessageRouter } from './message-router.ts'
import { MulticastGroup, type RoomMember } from './room-member.ts'
import { RoomRecords } from './room-records.ts'
import { SwarmRegistry } from './swarm-registry.ts'
import { TelemetryRelay } from './telemetry-relay.ts'

const TABS_PER_PAGE = 256
/** The share of `roomBytes` that executors can fill, with reports and subscriptions. The rest is for the driver. */
const SWARM_BUDGET_SHARE = 0.75
/** The stored key that marks a room as created with a token, so that it exists even with no statements. */
const AUTHORIZED_KEY = 'founded'

/** The dependencies that the rooms of one process share. */
export interface RoomContext {
  readonly limits: TrackerLimits
  readonly logger: TrackerLogger
  readonly storage: RoomStorage
  readonly processBudget: MemoryBudget
  readonly metrics: TrackerMetrics
}

/** The in-memory state of a room, which exists while it has members. */
export class Room {
  readonly id: RoomId
  readonly members = new Map<TabId, RoomMember>()
  readonly writeBuffer: RoomWriteBuffer
  readonly records: RoomRecords
  readonly swarms: SwarmRegistry
  readonly router: MessageRouter
  readonly telemetry: TelemetryRelay
  /** True if the room has stored entries, or a member has joined with a valid token. */
  isAuthorized = false
  readonly #driverPublicKey: Bytes
  readonly #context: RoomContext
  readonly #allMembers: MulticastGroup
  readonly #budget: MemoryBudget

  constructor(id: RoomId, driverPublicKey: Bytes, context: RoomContext) {
    const { limits, logger, storage, processBudget, metrics } = context
    this.id = id
    this.#driverPublicKey = driverPublicKey
    this.#context = context
    this.#allMembers = new MulticastGroup(id)
    this.#budget = new MemoryBudget('roomBytes', limits.roomBytes, processBudget)
    this.writeBuffer = new RoomWriteBuffer(storage, id, logger)
    this.records = new RoomRecords(this.writeBuffer, this.#budget, limits)
    const swarmBudget = new MemoryBudget(
      'roomBytes for piece locations',
      limits.roomBytes * SWARM_BUDGET_SHARE,
      this.#budget,
    )
    this.swarms = new SwarmRegistry(id, this.records.index, swarmBudget)
    this.router = new MessageRouter(this.members, limits.relayBytesPerSecond, metrics)
    this.telemetry = new TelemetryRelay(id, this.#allMembers)
  }

  async load(): Promise<void> {
    const entries = await this.#context.storage.openRoom(this.id)
    this.#context.processBudget.assertCapacity(entries.values().reduce((sum, value) => sum + value.length, 0))
    this.records.loadEntries(entries)
    this.isAuthorized = entries.size > 0
  }

  async unload(): Promise<void> {
    await this.writeBuffer.close()
    this.#budget.free(this.#budget.usedBytes)
    await this.#context.storage.closeRoom(this.id)
  }

  markAuthorized(): void {
    this.isAuthorized = true
    this.writeBuffer.put(AUTHORIZED_KEY, '1')
    void this.writeBuffer.flush()
  }

  rewriteEntries(): void {
    if (this.isAuthorized) this.markAuthorized()
    this.records.rewriteEntries()
    void this.writeBuffer.flush()
  }

  addMember(member: RoomMember): void {
    // A tab often reconnects before its previous connection has timed out.
    const staleMember = this.members.get(member.id)
    if (staleMember) {
      this.removeMember(staleMember)
      staleMember.connection.close()
    }
    const { tabsPerRoom } = this.#context.limits
    if (this.members.size >= tabsPerRoom) {
      throw new TabcastError('limit', `The room is at its limit tabsPerRoom, ${tabsPerRoom} tabs.`)
    }
    this.members.set(member.id, member)
    this.#allMembers.add(member)
  }

  removeMember(member: RoomMember): void {
    if (!this.#allMembers.delete(member)) return
    this.members.delete(member.id)
    for (const component of [this.swarms, this.router, this.telemetry]) component.removeMember(member)
  }

  /** Sends every statement to a new member, with backpressure. */
  async sendInitialStatements(member: RoomMember): Promise<void> {
    for (const batch of encodeStatementBatches([...this.records.index.listStatements()])) {
      await member.connection.waitUntilFlushed()
      if (!member.connection.isOpen) return
      member.send('statements', batch)
    }
  }

  /** Adds the new statements and forwards them to the other members. At a limit, adds those that fit and throws. */
  async addStatements(sender: RoomMember, encodedStatements: string[]): Promise<void> {
    const statements = await this.#verifyNewStatements(encodedStatements)
    if (!this.#allMembers.has(sender)) return
    const added: Statement[] = []
    const errors: unknown[] = []
    for (const statement of statements) {
      if (!this.records.index.isNewStatement(statement)) continue
      try {
        for (const id of this.records.addStatement(statement)) this.swarms.reconcileBroadcast(id)
        added.push(statement)
      } catch (error) {
        errors.push(error)
      }
    }
    for (const batch of encodeStatementBatches(added)) this.#allMembers.send('statements', batch, sender)
    void this.writeBuffer.flush()
    if (errors.length > 0) throw errors[0]
  }

  listTabs(after = ''): TrackerResponses['listTabs'] {
    const remaining = [...this.members.values()]
      .filter(({ id }) => id > after)
      .sort((a, b) => (a.id < b.id ? -1 : 1))
    const tabs = remaining
      .slice(0, TABS_PER_PAGE)
      .map(({ id, encryptedLabel }) => ({ tab: id, label: encryptedLabel }))
    return { tabs, more: remaining.length > tabs.length }
  }

  /** Returns the statements that are new to the index. Throws if one of them has an invalid signature. */
  async #verifyNewStatements(encodedStatements: string[]): Promise<Statement[]> {
    const roomKeys = { room: this.id, driverPublicKey: this.#driverPublicKey }
    const verified: Statement[] = []
    for (const encoded of encodedStatements) {
      const statement = parseStatement(fromBase64(encoded))
      if (!statement)
        throw new TabcastError('format', 'The tracker cannot decode a statement of this request.')
      if (!this.records.index.isNewStatement(statement)) continue
      // Sequential, so that a forged batch costs one verification and does not delay joins in the thread pool.
      if (!(await verifyStatement(statement, roomKeys))) {
        throw new TabcastError(
          'not-driver',
          `The ${statement.type} of broadcast ${statement.id} is not signed with the room's driver key.`,
        )
      }
      verified.push(statement)
    }
    return verified
  }
}
