import {
  type BroadcastRecord,
  type Bytes,
  type Kind,
  type Manifest,
  type PieceRef,
  type StrategyName,
  TabcastError,
} from '#protocol'
import type {
  BroadcastStatus,
  DeliveryOptions,
  FileInfo,
  RemoveOptions,
  StreamOptions,
  TransferOptions,
  WaitOptions,
} from './api.ts'
import type { DeliveryObserver } from './delivery.ts'
import type { RequireDriver } from './driver.ts'
import type { PieceLayout } from './layout.ts'
import { createLazyStream } from './lazy-stream.ts'
import type { MirrorVerifier } from './mirror/mirror-verifier.ts'
import type { Operation, OperationScope } from './operation.ts'
import { parseOptions } from './options.ts'
import type { StartRead } from './read.ts'
import type { Replica } from './replica/replica.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'

/** @internal */
interface BroadcastContext {
  readonly operations: OperationScope
  readonly replicas: ReplicaRegistry
  readonly startRead: StartRead
  readonly requireDriver: RequireDriver
  readonly delivery: DeliveryObserver
  readonly loadMirrorVerifier: () => Promise<MirrorVerifier>
}

/**
 * A published value, which every tab of the room can read and none can change. The handle itself fetches nothing.
 *
 * @example
 * const cities = await mesh.latest<Map<string, City>>('cities')
 * const table = await cities.value()
 */
export class Broadcast<T = unknown> {
  /** A short string to pass around in the app's own messages; `mesh.get` takes it. */
  readonly id: string
  readonly name: string | undefined
  /** Orders the versions of a name. It is approximately the publish time, in milliseconds. */
  readonly version: number
  /** The payload's size in bytes, before compression. */
  readonly size: number
  readonly kind: Kind
  readonly meta: unknown
  readonly strategy: StrategyName
  /** The number of distinct pieces, including the manifest's. */
  readonly pieceCount: number
  /** The id of the store that published it. The ids of that store's tabs start with it. */
  readonly publisher: string
  readonly #context: BroadcastContext
  readonly #record: BroadcastRecord
  #mirrorPacing: { defaultUrl: string | undefined } | undefined

  /** @internal */
  constructor(context: BroadcastContext, record: BroadcastRecord) {
    const { body, meta } = context.replicas.decodeRecord(record)
    this.id = record.id
    this.name = body.name ?? undefined
    this.version = record.version
    this.size = body.size
    this.kind = body.kind
    this.meta = meta
    this.strategy = body.strategy
    this.pieceCount = record.pieceCount
    this.publisher = record.publisher
    this.#context = context
    this.#record = record
  }

  /**
   * The value, as the type that was published; a folder is a `Map<string, Blob>`. All readers in a tab share one
   * instance, so do not change it: `copy` gives a private one.
   */
  async value(options?: TransferOptions & { copy?: boolean }): Promise<T> {
    const { copy, onProgress, signal } = parseOptions('value', options)
    const { startRead } = this.#context
    return this.#run(signal, async (operation, replica) => {
      if (copy) return (await startRead(replica, operation, onProgress).readValue()).value as T
      return replica.values.get(operation, onProgress, (sharedSignal, onSharedProgress) =>
        this.#run(sharedSignal, (shared) => startRead(replica, shared, onSharedProgress).readValue()),
      ) as Promise<T>
    })
  }

  /**
   * Fetches and stores every piece without decoding. `pin` sets or clears the exemption from eviction and expiry.
   * `pin: true` rejects with `'quota'` unless the copy is durable.
   */
  async prefetch(options?: TransferOptions & { pin?: boolean }): Promise<void> {
    const { pin, onProgress, signal } = parseOptions('prefetch', options)
    return this.#run(signal, async (operation, replica) => {
      await this.#context.startRead(replica, operation, onProgress).prefetch()
      if (pin !== undefined) await replica.storage.setPin('app', pin)
    })
  }

  /**
   * Verified bytes in order, while the rest is still arriving. The range is clamped to the size, as by `Blob.slice`.
   *
   * @example
   * const header = await new Response(model.stream({ path: 'weights.bin', end: 1024 })).arrayBuffer()
   */
  stream(options?: StreamOptions): ReadableStream<Bytes> {
    const cancellation = new AbortController()
    return createLazyStream(
      (controller) => this.#streamChunks(options, controller, cancellation.signal),
      () => cancellation.abort(),
    )
  }

  /** A folder's listing in path order, or a file's one entry. Fetches only the manifest. */
  async files(options?: WaitOptions): Promise<FileInfo[]> {
    const { manifest } = await this.#readLayout(options)
    return manifest.files.map(({ offset, length, ...file }) => ({ ...file, size: length }))
  }

  /** A folder's empty directories, in path order. Fetches only the manifest. */
  async listEmptyDirectories(options?: WaitOptions): Promise<string[]> {
    const { manifest } = await this.#readLayout(options)
    return [...(manifest.emptyDirectories ?? [])]
  }

  /**
   * Each piece's SHA-256 and raw length, by index. With `payloadOrder`, the pieces whose concatenation is the payload:
   * repeats included, the manifest's own excluded. Fetches only the manifest.
   */
  async pieces(options?: WaitOptions & { payloadOrder?: boolean }): Promise<PieceRef[]> {
    const { payloadOrder, signal } = parseOptions('pieces', options)
    const { pieces, manifest } = await this.#readLayout({ signal })
    return (payloadOrder ? manifest.pieces : pieces).map(({ hash, length }) => ({ hash, length }))
  }

  /** @internal A worker needs the manifest to decode the payload. */
  async readManifest({ signal }: WaitOptions): Promise<Manifest> {
    return (await this.#readLayout({ signal })).manifest
  }

  /** @internal */
  get hasMirror(): boolean {
    return this.#context.replicas.decodeRecord(this.#record).body.mirror !== null
  }

  /** @internal Keeps this handle's reads at the pace of the record's mirror, or else of the one at `defaultUrl`. */
  enableMirrorPacing(defaultUrl: string | undefined): void {
    this.#mirrorPacing = { defaultUrl }
  }

  /** Drops this store's copy, pinned or not, unless it is the publisher's. A later read fetches again. */
  evict(): Promise<void> {
    return this.#run(undefined, async (_, replica) => {
      if (replica.isPublisher) return replica.values.clear()
      await replica.drop()
      await this.#context.replicas.reconcile(replica)
    })
  }

  /** How many pieces each connected tab holds, according to the tracker. */
  async status(options?: WaitOptions): Promise<BroadcastStatus> {
    const { signal } = parseOptions('wait', options)
    return this.#run(signal, (operation, replica) => this.#context.delivery.getStatus(operation, replica))
  }

  /**
   * Waits until that many executors' stores, other than this one, have a complete copy: on disk, where the storage
   * level uses disk. It triggers no fetch and has no timeout; pass a `signal` to bound it.
   */
  async delivered(options?: DeliveryOptions): Promise<void> {
    const { executors, departed = false, signal } = parseOptions('delivered', options)
    return this.#run(signal, (operation, replica) =>
      this.#context.delivery.waitUntilDelivered(operation, replica, { executors, departed }),
    )
  }

  /**
   * Resolves once the broadcast can be read with no tab holding it: the mirror has every file's size and a sample
   * of the pieces, and the tracker has stored the record and the manifest.
   */
  async confirmMirror(options?: WaitOptions): Promise<void> {
    const { signal } = parseOptions('wait', options)
    return this.#run(signal, async (operation, replica) =>
      (await this.#context.loadMirrorVerifier()).confirm(operation, replica, 'all-sizes'),
    )
  }

  /**
   * Drops the executors' copies; a later read fetches again. Needs the driver key, and either the publisher with a
   * complete copy or a mirror whose every piece verifies.
   */
  unpersist(options?: RemoveOptions): Promise<void> {
    return this.#remove('unpersist', options)
  }

  /** Drops every copy permanently. A tab that is offline drops its copy when it reconnects. Needs the driver key. */
  destroy(options?: RemoveOptions): Promise<void> {
    return this.#remove('destroy', options)
  }

  async #remove(method: 'unpersist' | 'destroy', options: RemoveOptions | undefined): Promise<void> {
    const { blocking, signal } = parseOptions(method, options)
    return this.#run(signal, async (operation, replica) => {
      const { remover } = this.#context.requireDriver(method)
      await remover[method](operation, replica)
      if (blocking) await remover.waitUntilApplied(operation, [this.id])
    })
  }

  async *#streamChunks(
    options: StreamOptions | undefined,
    controller: ReadableStreamDefaultController<Bytes>,
    cancelSignal: AbortSignal,
  ): AsyncGenerator<Bytes> {
    const { signal, onProgress, ...range } = parseOptions('stream', options)
    if (range.end !== undefined && range.end < range.start) {
      throw new TabcastError(
        'bad-argument',
        `Invalid option end: expected at least start (${range.start}), received ${range.end}.`,
      )
    }
    const operation = this.#context.operations.start(signal)
    cancelSignal.addEventListener('abort', () => operation.end())
    // An abort or a destroy must also error a stream that has no pending read.
    operation.onFailure((reason) => controller.error(reason))
    try {
      const replica = this.#acquireReplica(operation)
      yield* this.#context.startRead(replica, operation, onProgress).stream(range)
    } finally {
      operation.end()
    }
  }

  #readLayout(options: WaitOptions | undefined): Promise<PieceLayout> {
    return this.#run(
      parseOptions('wait', options).signal,
      async (operation, replica) =>
        replica.storage.layout ?? this.#context.startRead(replica, operation).readLayout(),
    )
  }

  #run<R>(
    signal: AbortSignal | undefined,
    task: (operation: Operation, replica: Replica) => Promise<R>,
  ): Promise<R> {
    return this.#context.operations.run(signal, async (operation) =>
      task(operation, this.#acquireReplica(operation)),
    )
  }

  #acquireReplica(operation: Operation): Replica {
    const replica = this.#context.replicas.acquire(this.#record, operation)
    if (this.#mirrorPacing) replica.transfer.enableMirrorPacing(this.#mirrorPacing.defaultUrl)
    return replica
  }
}
