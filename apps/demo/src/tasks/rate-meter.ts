import type { Progress } from 'tabcast'

const WINDOW_MS = 4000
const MIN_MEASUREMENT_MS = 400

/** A transfer's latest progress, and its rate over the last `WINDOW_MS`. */
export class RateMeter {
  progress: Progress = { bytes: 0, totalBytes: 0, waiting: undefined }
  readonly #samples: { timestampMs: number; bytes: number }[] = []

  get fraction(): number {
    return this.progress.totalBytes === 0 ? 0 : this.progress.bytes / this.progress.totalBytes
  }

  recordProgress(progress: Progress, timestampMs: number): void {
    this.progress = progress
    // Stored pieces are reported in one step from 0 bytes, which must not count toward the rate.
    if (progress.bytes === 0) return
    this.#samples.push({ timestampMs, bytes: progress.bytes })
    while (timestampMs - (this.#samples[1]?.timestampMs ?? timestampMs) > WINDOW_MS) this.#samples.shift()
  }

  estimateRate(nowMs: number): { bytesPerSecond: number; remainingMs: number } | undefined {
    const [first] = this.#samples
    const { bytes, totalBytes, waiting } = this.progress
    if (!first || waiting || bytes <= first.bytes || nowMs - first.timestampMs < MIN_MEASUREMENT_MS)
      return undefined
    const bytesPerMs = (bytes - first.bytes) / (nowMs - first.timestampMs)
    return { bytesPerSecond: 1000 * bytesPerMs, remainingMs: (totalBytes - bytes) / bytesPerMs }
  }
}
