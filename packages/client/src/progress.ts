import type { Progress } from './api.ts'
import type { Waiting } from './room-events.ts'

export type ProgressListener = (progress: Progress) => void

/** About as often as a progress bar is worth redrawing. */
const PROGRESS_INTERVAL_MS = 50

/** Throttles calls to `onProgress`. The first update, the last, and a change of `waiting` are always delivered. */
export class ProgressMeter {
  totalBytes: number
  readonly #onProgress: ProgressListener | undefined
  #lastProgress: Progress | undefined
  #lastReportMs = 0

  constructor(onProgress: ProgressListener | undefined, totalBytes: number) {
    this.#onProgress = onProgress
    this.totalBytes = totalBytes
  }

  update(bytes: number, waiting?: Waiting): void {
    const onProgress = this.#onProgress
    if (!onProgress) return
    const last = this.#lastProgress
    const nowMs = performance.now()
    const isDue = bytes === this.totalBytes || nowMs - this.#lastReportMs >= PROGRESS_INTERVAL_MS
    if (last && waiting === last.waiting && (bytes === last.bytes || !isDue)) return
    const progress = { bytes, totalBytes: this.totalBytes, waiting }
    this.#lastProgress = progress
    this.#lastReportMs = nowMs
    // In a microtask, an exception from the listener is the app's uncaught error and does not fail the transfer.
    queueMicrotask(() => onProgress(progress))
  }
}
