import { type Milliseconds, TabcastError } from '#protocol'

/** Wakes the operations that wait for some state to change. See `Operation.waitUntil`. */
export class ConditionVariable {
  readonly #waiters = new Set<() => void>()

  notify(): void {
    for (const wake of this.#waiters) wake()
  }

  /** Returns the function that unsubscribes. */
  subscribe(wake: () => void): () => void {
    this.#waiters.add(wake)
    return () => this.#waiters.delete(wake)
  }
}

/** A hidden tab's timers fire once a second. A longer interval is time spent suspended, which is not idle time. */
const MAX_TICK_MS = 1500
/** Allows for a large piece on a slow link. Without a bound, a peer could keep a read alive with invalid bytes. */
const UNVERIFIED_TIMEOUT_FACTOR = 10
/** The abort reason of an operation that ended without failing. */
const ENDED = Symbol('operation ended')

/** One call of the public API, from its start until it ends, is aborted, stalls, or its broadcast is removed. */
export class Operation {
  /** Aborts when the operation fails or ends. */
  readonly signal: AbortSignal
  readonly #controller = new AbortController()
  #idleMs: Milliseconds = 0
  #msWithoutProgress: Milliseconds = 0

  constructor(...parentSignals: (AbortSignal | undefined)[]) {
    this.signal = AbortSignal.any([this.#controller.signal, ...parentSignals.filter((signal) => !!signal)])
    this.throwIfFailed()
  }

  /** Runs `cleanup` when the operation fails or ends. */
  defer(cleanup: () => void): void {
    if (this.signal.aborted) cleanup()
    else this.signal.addEventListener('abort', () => cleanup(), { once: true })
  }

  /** Rejects every current and future `wait` with `reason`. */
  fail(reason: unknown): void {
    this.#controller.abort(reason)
  }

  end(): void {
    this.fail(ENDED)
  }

  throwIfFailed(): void {
    this.signal.throwIfAborted()
  }

  onFailure(listener: (reason: unknown) => void): void {
    this.defer(() => this.signal.reason !== ENDED && listener(this.signal.reason))
  }

  /** Settles as `promise` does, or rejects as soon as the operation fails. */
  wait<T>(promise: Promise<T>): Promise<T> {
    const { signal } = this
    return new Promise((resolve, reject) => {
      const abort = () => reject(signal.reason)
      if (signal.aborted) abort()
      signal.addEventListener('abort', abort)
      promise.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort))
    })
  }

  /** Returns the first truthy result of `check`, which runs now and after each notification of `condition`. */
  async waitUntil<T>(condition: ConditionVariable, check: () => T | undefined | false): Promise<T> {
    for (;;) {
      this.throwIfFailed()
      const result = check()
      if (result) return result
      const { promise, resolve } = Promise.withResolvers<void>()
      await this.wait(promise).finally(condition.subscribe(resolve))
    }
  }

  /** Fails with `createError()` after `timeoutMs` without `recordProgress()`. Calls `onTick` periodically until then. */
  failOnStall(
    timeoutMs: Milliseconds,
    createError: () => Error,
    onTick?: (idleMs: Milliseconds) => void,
  ): void {
    let lastTickMs = performance.now()
    const timer = setInterval(
      () => {
        const nowMs = performance.now()
        const elapsedMs = Math.min(nowMs - lastTickMs, MAX_TICK_MS)
        this.#idleMs += elapsedMs
        this.#msWithoutProgress += elapsedMs
        lastTickMs = nowMs
        onTick?.(this.#idleMs)
        const stalledMs = Math.max(this.#idleMs, this.#msWithoutProgress / UNVERIFIED_TIMEOUT_FACTOR)
        if (stalledMs >= timeoutMs) this.fail(createError())
      },
      Math.min(500, timeoutMs / 8),
    )
    this.defer(() => clearInterval(timer))
  }

  recordProgress(): void {
    this.#idleMs = this.#msWithoutProgress = 0
  }

  /** Resets the idle time when unverified bytes arrive. `UNVERIFIED_TIMEOUT_FACTOR` still bounds the operation. */
  recordActivity(): void {
    this.#idleMs = 0
  }
}

/** Resolves after `durationMs`, or rejects and clears its timer when `signal` aborts. */
export async function sleep(durationMs: Milliseconds, signal: AbortSignal): Promise<void> {
  const operation = new Operation(signal)
  const { promise, resolve } = Promise.withResolvers<void>()
  const timer = setTimeout(resolve, durationMs)
  operation.defer(() => clearTimeout(timer))
  await operation.wait(promise)
  operation.end()
}

/** Starts the operations of one mesh, and fails them all when it closes. */
export class OperationScope {
  readonly #controller = new AbortController()
  readonly #running = new Set<Promise<unknown>>()

  get isClosed(): boolean {
    return this.#controller.signal.aborted
  }

  /** The caller must end the operation. */
  start(signal?: AbortSignal): Operation {
    return new Operation(this.#controller.signal, signal)
  }

  /** Runs `task` as one operation, which ends when `task` settles. */
  async run<T>(signal: AbortSignal | undefined, task: (operation: Operation) => Promise<T>): Promise<T> {
    const operation = this.start(signal)
    const running = task(operation)
    this.#running.add(running)
    try {
      return await running
    } finally {
      this.#running.delete(running)
      operation.end()
    }
  }

  /** Fails every operation at once, and resolves when the tasks given to `run` have cleaned up. */
  async close(): Promise<void> {
    this.#controller.abort(
      new TabcastError('closed', 'This mesh has been closed. Call connect() for a new one.'),
    )
    await Promise.allSettled(this.#running)
  }
}
