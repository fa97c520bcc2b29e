import type { Milliseconds } from '#protocol'

const WORKER_SOURCE =
  'let timer; onmessage = ({ data }) => { clearTimeout(timer); timer = setTimeout(postMessage, data, 0) }'

/** A one-shot timer that is not throttled in a hidden tab, where page timers fire at most once a second. */
export class WorkerTimer {
  readonly #onTimeout: () => void
  #pageTimer: ReturnType<typeof setTimeout> | undefined
  /** `null` if the content security policy forbids the worker. Only `#pageTimer` fires then. */
  #worker: Worker | null | undefined

  constructor(onTimeout: () => void) {
    this.#onTimeout = onTimeout
  }

  get isPending(): boolean {
    return this.#pageTimer !== undefined
  }

  /** Replaces the pending timeout, if there is one. */
  start(delayMs: Milliseconds): void {
    this.cancel()
    this.#pageTimer = setTimeout(this.#handleTimeout, Math.max(0, delayMs))
    if (!globalThis.document?.hidden) return
    if (this.#worker === undefined) this.#worker = this.#createWorker()
    this.#worker?.postMessage(delayMs)
  }

  cancel(): void {
    clearTimeout(this.#pageTimer)
    this.#pageTimer = undefined
  }

  close(): void {
    this.cancel()
    this.#worker?.terminate()
  }

  readonly #handleTimeout = (): void => {
    if (!this.isPending) return
    this.cancel()
    this.#onTimeout()
  }

  #createWorker(): Worker | null {
    const url = URL.createObjectURL(new Blob([WORKER_SOURCE], { type: 'text/javascript' }))
    try {
      return Object.assign(new Worker(url), { onmessage: this.#handleTimeout })
    } catch {
      return null
    } finally {
      URL.revokeObjectURL(url)
    }
  }
}
