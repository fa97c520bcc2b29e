import type { Operation } from './operation.ts'
import type { ProgressListener } from './progress.ts'

export interface DecodedValue {
  readonly value: unknown
  /** The value's non-empty buffers. One whose length becomes 0 has been transferred, which invalidates the value. */
  readonly buffers: WeakRef<ArrayBuffer>[]
}

type LoadValue = (signal: AbortSignal, onProgress: ProgressListener) => Promise<DecodedValue>

interface SharedLoad {
  readonly result: Promise<DecodedValue>
  readonly controller: AbortController
  readonly waiters: Map<Operation, ProgressListener | undefined>
}

/** One weakly referenced instance of a broadcast's value for all its readers: Spark's `cachedValues`. */
export class ValueCache {
  #cached: { ref: WeakRef<object>; buffers: DecodedValue['buffers'] } | undefined
  #pendingLoad: SharedLoad | undefined

  /** Returns the cached value, or joins one shared call of `load`, which is aborted when its last waiter leaves. */
  async get(
    operation: Operation,
    onProgress: ProgressListener | undefined,
    load: LoadValue,
  ): Promise<unknown> {
    const cached = this.#cached?.ref.deref()
    if (cached && !this.#cached?.buffers.some((buffer) => buffer.deref()?.byteLength === 0)) return cached

    this.#pendingLoad ??= this.#startLoad(load)
    const sharedLoad = this.#pendingLoad
    sharedLoad.waiters.set(operation, onProgress)
    operation.defer(() => {
      sharedLoad.waiters.delete(operation)
      if (sharedLoad.waiters.size > 0) return
      sharedLoad.controller.abort()
      if (this.#pendingLoad === sharedLoad) this.#pendingLoad = undefined
    })
    return (await operation.wait(sharedLoad.result)).value
  }

  get hasValue(): boolean {
    return this.#cached?.ref.deref() !== undefined
  }

  clear(): void {
    this.#cached = undefined
  }

  #startLoad(load: LoadValue): SharedLoad {
    const controller = new AbortController()
    const waiters: SharedLoad['waiters'] = new Map()
    const result = load(controller.signal, (progress) => {
      for (const onProgress of waiters.values()) onProgress?.(progress)
    }).then((decoded) => {
      // A primitive cannot be weakly referenced, and has no identity to share.
      const { value, buffers } = decoded
      if (typeof value === 'object' && value !== null) this.#cached = { ref: new WeakRef(value), buffers }
      return decoded
    })
    return { result, controller, waiters }
  }
}
