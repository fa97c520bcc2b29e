import { createNanoEvents, type Emitter } from 'nanoevents'
import type { Folder } from '#pieces'
import {
  type BroadcastId,
  type BroadcastRecord,
  compareVersions,
  type Keyring,
  TabcastError,
  type TabId,
} from '#protocol'
import type {
  BroadcastOptions,
  MeshEvents,
  MeshState,
  RemoveOptions,
  RepublishOptions,
  Stats,
  TabInfo,
  TransferOptions,
  WaitOptions,
} from './api.ts'
import type { Broadcast } from './broadcast.ts'
import type { RequireDriver } from './driver.ts'
import { createDestroyedError, createExpiredError } from './errors.ts'
import type { MessageReceiver } from './messaging/message-receiver.ts'
import type { MessageSender } from './messaging/message-sender.ts'
import type { Operation, OperationScope } from './operation.ts'
import { assertArgument, type ClientConfig, describeValue, parseOptions } from './options.ts'
import type { PeerMultiplexer } from './replica/peer-multiplexer.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { RoomEvent } from './room-events.ts'
import type { SyncBarrier } from './sync-barrier.ts'
import type { StatementSync } from './tracker/statement-sync.ts'
import type { TelemetryClient } from './tracker/telemetry-client.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'
import type { VersionWatcher } from './watch.ts'

/** @internal */
interface MeshContext {
  readonly tabId: TabId
  readonly config: Pick<ClientConfig, 'label' | 'stallTimeoutMs'>
  readonly keyring: Keyring
  readonly operations: OperationScope
  readonly warnings: Emitter<Pick<MeshEvents, 'warning'>>
  readonly tracker: TrackerClient
  readonly statements: StatementSync
  readonly syncBarrier: SyncBarrier
  readonly telemetry: TelemetryClient
  readonly multiplexer: PeerMultiplexer
  readonly replicas: ReplicaRegistry
  readonly messageSender: MessageSender
  readonly messageReceiver: MessageReceiver
  readonly requireDriver: RequireDriver
  createBroadcast<T>(record: BroadcastRecord): Broadcast<T>
  createWatcher(name: string, operation: Operation): VersionWatcher
  getStats(): Stats
  shutDown(): Promise<void>
}

export interface Listeners extends MeshEvents {
  /** This tab has published a broadcast, or received the record of one. */
  broadcast(broadcast: Broadcast): void
  /** Per-piece telemetry from every tab of the room. Tabs send it only while there is a listener. */
  room(events: RoomEvent[]): void
}

/** The type that `value()` returns for a published `T`. */
export type Received<T> = T extends Folder ? Map<string, Blob> : T

/**
 * One tab's membership of a room: Spark's `BroadcastManager`. `connect()` creates it.
 *
 * @example
 * const mesh = await connect({ tracker: 'http://localhost:4700', key: driverKey })
 * await mesh.broadcast(new Map(rows), { name: 'cities' })
 */
export class Mesh {
  readonly tabId: string
  /** The room's public id, as `listStores()` and the tracker show it. */
  readonly roomId: string
  readonly label: string
  /** Whether this tab has the driver key. */
  readonly isDriver: boolean
  readonly #context: MeshContext
  readonly #events = createNanoEvents<Record<string, (event: never) => void>>()
  /** By error code, the last warning raised while there was no listener, such as a disk that failed to open. */
  readonly #pendingWarnings = new Map<string, TabcastError>()
  #closing: Promise<void> | undefined

  /** @internal */
  constructor(context: MeshContext) {
    const { warnings, tracker, replicas, statements, telemetry, multiplexer } = context
    this.tabId = context.tabId
    this.roomId = context.keyring.room
    this.label = context.config.label
    this.isDriver = context.keyring.driver !== undefined
    this.#context = context

    warnings.on('warning', (warning) => {
      if (this.#hasListener('warning')) this.#emit('warning', warning)
      else this.#pendingWarnings.set(warning.code, warning)
    })
    context.messageReceiver.listen({
      hasListener: () => this.#hasListener('message'),
      onMessage: (message) => this.#emit('message', message),
    })
    tracker.events.on('state', (state) => this.#emit('state', state))
    replicas.events.on('removed', (removal) => this.#emit('removed', removal))
    statements.events.on('added', (statement) => {
      if (statement.type === 'record' && this.#hasListener('broadcast') && replicas.isDecodable(statement))
        this.#emit('broadcast', context.createBroadcast(statement))
    })
    telemetry.events.on('snapshot', () => {
      this.#recordTabEvent({ snapshot: true })
      for (const [peer, state] of multiplexer.listRoutes())
        telemetry.recordEvent({ type: 'link', peer, state })
      replicas.recordSnapshot()
    })
  }

  get state(): MeshState {
    return this.#context.tracker.state
  }

  /** The limit on this tab's total upload rate; `Infinity` for none. It can be changed at any time. */
  get uploadBytesPerSecond(): number {
    return this.#context.multiplexer.links.uploadBytesPerSecond
  }

  set uploadBytesPerSecond(limit: number) {
    assertArgument('uploadBytesPerSecond', limit)
    this.#context.multiplexer.links.uploadBytesPerSecond = limit
    this.#recordTabEvent({ snapshot: false })
  }

  /**
   * Publishes a structured value, bytes, a `Blob`, a `File` or a `folder()`. Takes a snapshot synchronously, stores
   * it, and only then announces it and resolves. Needs the driver key.
   */
  async broadcast<T>(value: T, options?: BroadcastOptions): Promise<Broadcast<Received<T>>> {
    const config = parseOptions('broadcast', options)
    const { operations, requireDriver, createBroadcast } = this.#context
    return operations.run(config.signal, async (operation) => {
      const { publisher, createPublishRequest } = requireDriver('broadcast')
      return createBroadcast(await publisher.publish(operation, createPublishRequest(value, config)))
    })
  }

  /**
   * Publishes the content, name and `meta` of `broadcast` again as the newest version: a rollback. Tabs that still
   * hold `broadcast` fetch nothing. This store first fetches what it lacks. Needs the driver key.
   */
  async republish<T>(broadcast: Broadcast<T>, options?: RepublishOptions): Promise<Broadcast<T>> {
    const config = parseOptions('republish', options)
    const { operations, requireDriver, replicas, createBroadcast } = this.#context
    if (typeof broadcast?.id !== 'string') {
      throw new TabcastError(
        'bad-argument',
        `Invalid broadcast: expected a Broadcast, received ${describeValue(broadcast)}.`,
      )
    }
    return operations.run(config.signal, async (operation) => {
      const { publisher } = requireDriver('republish')
      const record = this.#getLiveRecord(broadcast.id)
      if (!record) throw createExpiredError(broadcast.id)
      return createBroadcast(
        await publisher.republish(operation, replicas.acquire(record, operation), config),
      )
    })
  }

  /**
   * Destroys every version of a name, including expired ones that some tab has pinned, and returns those that were
   * live. The name can be published again. Needs the driver key.
   */
  async destroy(name: string, options?: RemoveOptions): Promise<Broadcast[]> {
    assertArgument('name', name)
    const { blocking = false, signal } = parseOptions('destroy', options)
    const { operations, requireDriver } = this.#context
    return operations.run(signal, async (operation) =>
      this.#createBroadcasts(await requireDriver('destroy').remover.destroyName(operation, name, blocking)),
    )
  }

  /** The broadcast with this id. Waits up to the stall timeout for it to appear. */
  async get<T = unknown>(id: string, options?: WaitOptions): Promise<Broadcast<T>> {
    assertArgument('id', id)
    return this.#waitForBroadcast(() => id, `with the id ${JSON.stringify(id)}. It may have expired`, options)
  }

  /** The newest version of a name. Waits up to the stall timeout for one to appear. */
  async latest<T = unknown>(name: string, options?: WaitOptions): Promise<Broadcast<T>> {
    assertArgument('name', name)
    const nameHash = await this.#context.keyring.hashName(name)
    return this.#waitForBroadcast(
      () => this.#context.statements.getLatestId(nameHash),
      `named ${JSON.stringify(name)}. Check the name`,
      options,
    )
  }

  /** Every broadcast that is neither destroyed nor expired, oldest first. Skips, with a warning, one that does not decode. */
  async list(options?: WaitOptions): Promise<Broadcast[]> {
    const { signal } = parseOptions('wait', options)
    const { operations, syncBarrier, statements } = this.#context
    return operations.run(signal, async (operation) => {
      await syncBarrier.waitForInitialSync(operation)
      const records = [...statements.index.listStatements()].filter(
        (statement) => statement.type === 'record',
      )
      return this.#createBroadcasts(records.sort(compareVersions))
    })
  }

  /**
   * The current version of a name and then each newer one, until the mesh closes. With `complete` it fetches them,
   * yields only those that are completely stored, and keeps the last one pinned, across reloads too.
   *
   * @example
   * for await (const playlist of mesh.watch('playlist', { complete: true })) show(await playlist.value())
   */
  async *watch<T = unknown>(
    name: string,
    options?: TransferOptions & { complete?: boolean },
  ): AsyncGenerator<Broadcast<T>, void> {
    const { operations, createWatcher, createBroadcast } = this.#context
    assertArgument('name', name)
    const { complete, onProgress, signal } = parseOptions('watch', options)
    const operation = operations.start(signal)
    const watcher = createWatcher(name, operation)
    try {
      for (;;)
        yield createBroadcast<T>(
          await (complete ? watcher.getNextCompleteVersion(onProgress) : watcher.getNextVersion()),
        )
    } catch (error) {
      if (!operations.isClosed) throw error
    } finally {
      operation.end()
    }
  }

  /** The tabs that are in the room now, including this one. */
  async tabs(options?: WaitOptions): Promise<TabInfo[]> {
    const { signal } = parseOptions('wait', options)
    const { operations, syncBarrier, tracker } = this.#context
    return operations.run(signal, async (operation) => {
      await syncBarrier.waitUntilSynced(operation)
      const tabs: TabInfo[] = []
      for (let hasMore = true; hasMore;) {
        const page = await operation.wait(tracker.request('listTabs', { after: tabs.at(-1)?.id }))
        for (const { tab, label } of page.tabs)
          tabs.push({ id: tab, label: tracker.decryptLabel(tab, label) })
        hasMore = page.more
      }
      return tabs
    })
  }

  /**
   * Sends a structured value of up to 1 MiB to one tab, from any key. Takes a snapshot synchronously, and resolves
   * when that tab's `'message'` listeners have it. Messages from one tab to another arrive once and in order.
   *
   * @example
   * mesh.on('message', ({ from, value }) => mesh.sendMessage(from.id, runTask(value)))
   */
  async sendMessage(tabId: string, value: unknown, options?: WaitOptions): Promise<void> {
    assertArgument('tabId', tabId)
    const { signal } = parseOptions('wait', options)
    const { operations, messageSender } = this.#context
    return operations.run(signal, async (operation) => messageSender.send(operation, tabId, value))
  }

  /** Returns the function that unsubscribes. */
  on<Name extends keyof Listeners>(event: Name, listener: Listeners[Name]): () => void {
    assertArgument('event', event)
    assertArgument('listener', listener)
    if (event === 'room') return this.#context.telemetry.subscribe(listener as Listeners['room'])
    const unsubscribe = this.#events.on<string>(event, (payload: never) =>
      queueMicrotask(() => listener(payload)),
    )
    if (event === 'warning') {
      for (const warning of this.#pendingWarnings.values()) this.#emit('warning', warning)
      this.#pendingWarnings.clear()
    }
    return unsubscribe
  }

  stats(): Stats {
    return this.#context.getStats()
  }

  /** Leaves the room, and rejects the calls in progress with `'closed'`. Stored data is kept. */
  close(): Promise<void> {
    this.#closing ??= this.#context.shutDown()
    return this.#closing
  }

  /** `description` completes the `'not-found'` message. */
  #waitForBroadcast<T>(
    getId: () => BroadcastId | undefined,
    description: string,
    options: WaitOptions | undefined,
  ): Promise<Broadcast<T>> {
    const { signal } = parseOptions('wait', options)
    const { operations, syncBarrier, statements, tracker, config, createBroadcast } = this.#context
    return operations.run(signal, async (operation) => {
      await syncBarrier.waitForInitialSync(operation)
      operation.failOnStall(config.stallTimeoutMs, () =>
        tracker.isOnline
          ? new TabcastError(
              'not-found',
              `The room has no broadcast ${description}, or its publisher may not have connected yet.`,
            )
          : tracker.getUnavailableError(),
      )
      return createBroadcast<T>(
        await operation.waitUntil(statements.changes, () => this.#getLiveRecord(getId() ?? '')),
      )
    })
  }

  #createBroadcasts(records: BroadcastRecord[]): Broadcast[] {
    const { replicas, createBroadcast } = this.#context
    return records.filter((record) => replicas.isDecodable(record)).map((record) => createBroadcast(record))
  }

  /** Throws if the broadcast is destroyed. */
  #getLiveRecord(id: BroadcastId): BroadcastRecord | undefined {
    const { tombstone } = this.#context.statements.index.getStatements(id)
    if (tombstone) throw createDestroyedError(tombstone)
    return this.#context.replicas.getRecord(id)
  }

  #hasListener(event: keyof Listeners): boolean {
    return (this.#events.events[event]?.length ?? 0) > 0
  }

  #emit<Name extends keyof Listeners>(event: Name, payload: Parameters<Listeners[Name]>[0]): void {
    this.#events.emit<string>(event, payload as never)
  }

  #recordTabEvent({ snapshot }: { snapshot: boolean }): void {
    const limit = this.uploadBytesPerSecond
    this.#context.telemetry.recordEvent({
      type: 'tab',
      label: this.label,
      driver: this.isDriver,
      uploadBytesPerSecond: Number.isFinite(limit) ? limit : null,
      snapshot,
    })
  }
}
