import type { Progress } from 'tabcast'
import { describeError } from './describe-error.ts'
import { RateMeter } from './rate-meter.ts'

export interface TaskOptions {
  readonly signal: AbortSignal
  readonly onProgress: (progress: Progress) => void
}

export type TaskBody = (options: TaskOptions) => Promise<unknown>

/** A publish, download or save that reports progress and can be cancelled. */
export class Task {
  state: 'running' | 'done' | 'cancelled' | 'failed' = 'running'
  errorMessage = ''
  readonly title: string
  readonly meter = new RateMeter()
  /** Never rejects. */
  readonly settled: Promise<void>
  readonly #abortController = new AbortController()

  constructor(title: string, body: TaskBody, onChange: () => void) {
    this.title = title
    this.settled = this.#run(body, onChange)
  }

  cancel(): void {
    this.#abortController.abort()
  }

  async #run(body: TaskBody, onChange: () => void): Promise<void> {
    const { signal } = this.#abortController
    const onProgress = (progress: Progress) => {
      this.meter.recordProgress(progress, performance.now())
      onChange()
    }
    try {
      await body({ signal, onProgress })
      this.state = 'done'
    } catch (error) {
      this.state = signal.aborted ? 'cancelled' : 'failed'
      this.errorMessage = describeError(error)
    }
    onChange()
  }
}
