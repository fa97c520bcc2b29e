import QuickLRU from 'quick-lru'
import { createLazyStream } from '#client/lazy-stream'
import { OperationScope } from '#client/operation'
import { parseOptions } from '#client/options'
import type { Broadcast, StreamOptions, TransferOptions } from '#client/public'
import { type DecodedValue, ValueCache } from '#client/value-cache'
import { decodePayload } from '#pieces'
import { type Bytes, TabcastError } from '#protocol'
import { type PageClient, splitOptions } from './page-client.ts'
import {
  type BroadcastFields,
  type ForwardedMethod,
  MAX_VALUE_CACHES,
  type Retained,
} from './page-service.ts'
import { fillBuffer } from './payload-assembly.ts'

export interface WorkerValueOptions extends TransferOptions {
  /** Returns a private instance instead of the one that all readers in this worker share. */
  copy?: boolean
  /** Returns a byte value on one `SharedArrayBuffer` for all of the tab's workers. */
  shared?: boolean
}

/** A `Broadcast` in a worker. The page fetches and stores the pieces, and the worker decodes them. */
export interface WorkerBroadcast<T = unknown>
  extends BroadcastFields,
    Pick<Broadcast<T>, ForwardedMethod | 'stream'> {
  value(options?: WorkerValueOptions): Promise<T>
}

const operations = new OperationScope()
const valueCaches = new QuickLRU<string, ValueCache>({ maxSize: MAX_VALUE_CACHES })

export function createWorkerBroadcast<T>(
  page: PageClient,
  { handle, value: fields }: Retained<BroadcastFields>,
): WorkerBroadcast<T> {
  // Every closure below references `remote`, so the handle outlives a stream or a call that outlives the broadcast.
  const remote = { handle }
  page.releaseWith(remote, handle)

  const forward = <Method extends ForwardedMethod>(method: Method) =>
    (async (options: TransferOptions = {}) => {
      const [call, rest] = splitOptions(options)
      return page.call(call, 'forward', remote.handle, method, rest)
    }) as Broadcast[Method]

  async function loadValue(call: TransferOptions, shared: boolean): Promise<DecodedValue> {
    const { manifest, sharedContent } = await page.call(call, 'openPayload', remote.handle, shared)
    if (sharedContent) page.releaseWith(sharedContent.value, sharedContent.handle)
    const content =
      sharedContent?.value ??
      (await fillBuffer(
        ArrayBuffer,
        fields.size,
        page.iterate({ signal: call.signal }, 'stream', remote.handle, {}),
      ))
    const buffers: DecodedValue['buffers'] = []
    const payload = content instanceof Blob ? content : (new Uint8Array(content) as Bytes)
    const value = await decodePayload(fields.kind, manifest, payload, (buffer) => {
      if (buffer.byteLength > 0) buffers.push(new WeakRef(buffer))
    })
    return { value, buffers }
  }

  async function readValue(options: WorkerValueOptions = {}): Promise<T> {
    const { copy, shared = false, signal, onProgress } = parseOptions('workerValue', options)
    if (shared) assertShareable(fields, copy)
    if (copy) return (await loadValue({ signal, onProgress }, false)).value as T
    const key = `${fields.id} ${shared}`
    const cache = valueCaches.get(key) ?? new ValueCache()
    valueCaches.set(key, cache)
    if (cache.hasValue) await page.call({ signal }, 'assertReadable', remote.handle)
    const value = await operations.run(signal, (operation) =>
      cache.get(operation, onProgress, (signal, onProgress) => loadValue({ signal, onProgress }, shared)),
    )
    return value as T
  }

  function openStream(options: StreamOptions = {}): ReadableStream<Bytes> {
    const [{ signal, onProgress }, rest] = splitOptions(options)
    const cancellation = new AbortController()
    const call = { signal: AbortSignal.any([cancellation.signal, ...(signal ? [signal] : [])]), onProgress }
    return createLazyStream(
      () => page.iterate(call, 'stream', remote.handle, rest),
      () => cancellation.abort(),
    )
  }

  return {
    ...fields,
    value: readValue,
    stream: openStream,
    prefetch: forward('prefetch'),
    files: forward('files'),
    listEmptyDirectories: forward('listEmptyDirectories'),
    pieces: forward('pieces'),
    status: forward('status'),
    delivered: forward('delivered'),
    evict: forward('evict'),
    unpersist: forward('unpersist'),
    destroy: forward('destroy'),
  }
}

function assertShareable({ id, kind }: BroadcastFields, copy: boolean | undefined): void {
  const reject = (message: string): never => {
    throw new TabcastError('bad-argument', message)
  }
  if (copy) reject('The options copy and shared exclude each other.')
  if (kind !== 'bytes')
    reject(`Invalid option shared: expected a broadcast of kind 'bytes', but ${id} is of kind '${kind}'.`)
  if (globalThis.crossOriginIsolated === false) {
    reject(
      'value({ shared: true }) requires cross-origin isolation. Serve the page and the worker over HTTPS or from localhost, ' +
        'with Cross-Origin-Opener-Policy: same-origin and Cross-Origin-Embedder-Policy: require-corp.',
    )
  }
}
