import QuickLRU from 'quick-lru'
import { OperationScope } from '#client/operation'
import type { Broadcast, Mesh, StreamOptions, TransferOptions } from '#client/public'
import { ValueCache } from '#client/value-cache'
import { deserialize, isBlobPayload } from '#pieces'
import type { Bytes, Manifest } from '#protocol'
import { fillBuffer, readChunks, spoolBlob } from './payload-assembly.ts'

/** A `ValueCache` references its value weakly, so this only bounds the number of empty caches. */
export const MAX_VALUE_CACHES = 1000

/** The methods of `Broadcast` whose options and result can be cloned as they are. */
export type ForwardedMethod =
  | 'prefetch'
  | 'files'
  | 'listEmptyDirectories'
  | 'pieces'
  | 'status'
  | 'delivered'
  | 'evict'
  | 'unpersist'
  | 'destroy'

export type BroadcastFields = Pick<
  Broadcast,
  'id' | 'name' | 'version' | 'size' | 'kind' | 'meta' | 'strategy' | 'pieceCount' | 'publisher'
>

/** The page retains the object behind `handle` until the worker releases it. */
export interface Retained<Value> {
  readonly handle: number
  readonly value: Value
}

export interface PayloadSource {
  readonly manifest: Omit<Manifest, 'pieces'>
  /** The entire payload, if workers can share it. Otherwise each worker streams its own copy. */
  readonly sharedContent?: Retained<Blob | SharedArrayBuffer>
}

type ResultStream<Result> = AsyncGenerator<Result, void>

const operations = new OperationScope()
/** For each mesh and broadcast id, the one payload that all workers share. */
const sharedContentCaches = new WeakMap<Mesh, QuickLRU<string, ValueCache>>()

/** What one worker can call in the page. Each method takes the call's signal and progress listener first. */
export class PageService {
  readonly #mesh: Mesh
  readonly #retainedObjects = new Map<number, unknown>()
  #nextHandle = 0

  constructor(mesh: Mesh) {
    this.#mesh = mesh
  }

  async *describeTab(_call: TransferOptions): ResultStream<Pick<Mesh, 'tabId' | 'label' | 'isDriver'>> {
    const { tabId, label, isDriver } = this.#mesh
    yield { tabId, label, isDriver }
  }

  async *find(
    call: TransferOptions,
    method: 'get' | 'latest',
    key: string,
    options: object,
  ): ResultStream<Retained<BroadcastFields>> {
    yield this.#retainBroadcast(await this.#mesh[method](key, { ...options, ...call }))
  }

  async *list(call: TransferOptions, options: object): ResultStream<Retained<BroadcastFields>[]> {
    yield (await this.#mesh.list({ ...options, ...call })).map((broadcast) =>
      this.#retainBroadcast(broadcast),
    )
  }

  async *watch(
    call: TransferOptions,
    name: string,
    options: object,
  ): ResultStream<Retained<BroadcastFields>> {
    for await (const broadcast of this.#mesh.watch(name, { ...options, ...call }))
      yield this.#retainBroadcast(broadcast)
  }

  async *sendMessage(
    call: TransferOptions,
    tabId: string,
    serializedValue: Bytes,
    blobContent: Blob,
    options: object,
  ): ResultStream<void> {
    yield await this.#mesh.sendMessage(tabId, deserialize(serializedValue, undefined, blobContent), {
      ...options,
      ...call,
    })
  }

  async *forward(
    call: TransferOptions,
    handle: number,
    method: ForwardedMethod,
    options: object,
  ): ResultStream<unknown> {
    const broadcast = this.#getBroadcast(handle)
    yield await (method === 'evict' ? broadcast.evict() : broadcast[method]({ ...options, ...call }))
  }

  async *stream(call: TransferOptions, handle: number, options: StreamOptions): ResultStream<Bytes> {
    yield* readChunks(this.#getBroadcast(handle).stream({ ...options, ...call }))
  }

  /** Rejects if the broadcast is destroyed or expired, or the mesh is closed. */
  async *assertReadable(call: TransferOptions, handle: number): ResultStream<void> {
    yield void (await this.#getBroadcast(handle).readManifest(call))
  }

  /** Fetches every piece into the store. */
  async *openPayload(
    call: TransferOptions,
    handle: number,
    usesSharedMemory: boolean,
  ): ResultStream<PayloadSource> {
    const broadcast = this.#getBroadcast(handle)
    await broadcast.prefetch(call)
    const { pieces: _, ...manifest } = await broadcast.readManifest({ signal: call.signal })
    if (!usesSharedMemory && !isBlobPayload(broadcast.kind, manifest)) return yield { manifest }
    const content = await this.#getSharedContent(broadcast, usesSharedMemory, call.signal)
    yield { manifest, sharedContent: this.#retain(content, content) }
  }

  async *release(_call: TransferOptions, handle: number): ResultStream<void> {
    yield void this.#retainedObjects.delete(handle)
  }

  releaseAll(): void {
    this.#retainedObjects.clear()
  }

  #getSharedContent(
    broadcast: Broadcast,
    usesSharedMemory: boolean,
    signal?: AbortSignal,
  ): Promise<Blob | SharedArrayBuffer> {
    const caches = sharedContentCaches.get(this.#mesh) ?? new QuickLRU({ maxSize: MAX_VALUE_CACHES })
    const cache = caches.get(broadcast.id) ?? new ValueCache()
    sharedContentCaches.set(this.#mesh, caches.set(broadcast.id, cache))
    const content = operations.run(signal, (operation) =>
      cache.get(operation, undefined, async (loadSignal) => {
        const chunks = readChunks(broadcast.stream({ joined: true, signal: loadSignal }))
        const value = usesSharedMemory
          ? await fillBuffer(SharedArrayBuffer, broadcast.size, chunks)
          : await spoolBlob(broadcast.size, chunks)
        return { value, buffers: [] }
      }),
    )
    return content as Promise<Blob | SharedArrayBuffer>
  }

  #retainBroadcast(broadcast: Broadcast): Retained<BroadcastFields> {
    return this.#retain(broadcast, { ...broadcast })
  }

  #retain<Value>(object: unknown, value: Value): Retained<Value> {
    this.#retainedObjects.set(this.#nextHandle, object)
    return { handle: this.#nextHandle++, value }
  }

  #getBroadcast(handle: number): Broadcast {
    return this.#retainedObjects.get(handle) as Broadcast
  }
}
