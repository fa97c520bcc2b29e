import { KiB, MiB, type Milliseconds } from '#protocol'

const MIN_BUFFER_BYTES = 32 * KiB
const MAX_BUFFER_BYTES = MiB
/** Half of the buffer must take at least this long to send, to outlast a task on the main thread. */
const MIN_BUFFERED_MS = 15

/** Sizes a data channel's send buffer: large enough to saturate the path, small enough to keep `cancel` effective. */
export class SendBufferSizer {
  bufferBytes = MIN_BUFFER_BYTES

  /** Records that a full buffer sent `drainedBytes` in `elapsedMs`. */
  recordDrain(drainedBytes: number, elapsedMs: Milliseconds, roundTripMs: Milliseconds): void {
    const halfBufferMs = (elapsedMs * this.bufferBytes) / (2 * drainedBytes)
    // SCTP acknowledges in one burst per round trip. A buffer that empties in between limits the congestion window.
    const targetMs = Math.max(MIN_BUFFERED_MS, 1.25 * roundTripMs)
    if (halfBufferMs < targetMs) this.bufferBytes = Math.min(this.bufferBytes * 2, MAX_BUFFER_BYTES)
    if (halfBufferMs > 3 * targetMs) this.bufferBytes = Math.max(this.bufferBytes / 2, MIN_BUFFER_BYTES)
  }
}
