import { KiB, MAX_LOCATE_PIECES, MiB, type Milliseconds, type PieceIndex } from '#protocol'
import { Backoff } from '../backoff.ts'
import type { SchedulerEvent } from '../events.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'

const INITIAL_BATCH_BYTES = 256 * KiB
/** Two batches must fit well within a stream's read-ahead window. */
const MAX_BATCH_BYTES = 2 * MiB
/** The mean rate of fewer bytes may be that of a burst. */
const MIN_SAMPLE_BYTES = 512 * KiB
/** A batch should complete well within the tracker's lease of ten seconds. */
const TARGET_BATCH_MS = 1000
/** A stale mirror's pieces arrive before they are rejected, so only this long without a failure resets the backoff. */
const BACKOFF_RESET_MS = 20_000

/** Fetches from the HTTP mirror in batches sized to its speed, two at a time, and backs off when it fails. */
export class MirrorScheduler implements SchedulerComponent {
  /** The highest mean rate so far, since peers that share the downlink can only lower it. Unknown before a payload piece. */
  bytesPerMs: number | undefined
  readonly #swarm: SwarmState
  readonly #requestTimes = new Map<PieceIndex, Milliseconds>()
  readonly #backoff: Backoff
  #batchPieces: number
  /** The time during which any request was outstanding, as of `#busySinceMs`. */
  #busyMs: Milliseconds = 0
  #busySinceMs: Milliseconds = 0
  #receivedBytes = 0
  #lastFailureAtMs: Milliseconds = -Infinity

  constructor(swarm: SwarmState) {
    this.#swarm = swarm
    this.#backoff = new Backoff(swarm, 500, 8000)
    this.#batchPieces = this.#clampBatchPieces(INITIAL_BATCH_BYTES / swarm.options.pieceBytes)
  }

  get isBusy(): boolean {
    return this.#requestTimes.size > 0
  }

  hasRequest(piece: PieceIndex): boolean {
    return this.#requestTimes.has(piece)
  }

  /** Returns how many pieces to fetch now. */
  getRequestCapacity(): number {
    const { options, isFetching, isMirrorPaced } = this.#swarm
    const batchPieces = Math.floor(this.#batchPieces)
    const isReady =
      (options.hasMirror || isMirrorPaced) &&
      isFetching &&
      this.#requestTimes.size <= batchPieces &&
      this.#backoff.isReady()
    return isReady ? batchPieces : 0
  }

  /** Whether payload pieces should come from the mirror rather than from `peer`, whose link crosses the tracker. */
  isPreferredTo(peer: PeerState): boolean {
    return peer.link.route === 'relayed' && this.#swarm.options.hasMirror && this.#isHealthy
  }

  /**
   * Fetches payload pieces only once the manifest is local, since it gives their offsets in the mirror's files.
   * With `duplicatesRequests`, also fetches pieces that are requested from a peer.
   */
  fetchPieces(candidates: PieceIndex[], { duplicatesRequests = false } = {}): void {
    if (candidates.length === 0) return
    const swarm = this.#swarm
    const missingManifest = swarm.getMissingManifestPieces()
    const pieces = candidates
      .filter((piece) => missingManifest.length === 0 || missingManifest.includes(piece))
      .filter(
        (piece) =>
          swarm.unrequestedPieces.delete(piece) ||
          (duplicatesRequests && swarm.missingPieces.has(piece) && !swarm.unverifiedPieces.has(piece)),
      )
      .filter((piece) => !this.#requestTimes.has(piece))
    if (!this.isBusy) this.#busySinceMs = swarm.nowMs
    for (const piece of pieces) this.#requestTimes.set(piece, swarm.nowMs)
    if (pieces.length > 0) swarm.emit({ type: 'fetch-mirror', pieces: pieces.sort((a, b) => a - b) })
  }

  handleEvent(event: SchedulerEvent): void {
    if (event.type === 'arrived' && event.from === 'mirror') {
      if (event.pieces.some((piece) => piece >= this.#swarm.options.manifestPieceCount))
        this.#measureRate(event.bytes)
      for (const piece of event.pieces) this.#handleArrival(piece)
    } else if (event.type === 'rejected' && event.from === 'mirror') {
      this.#requestTimes.delete(event.piece)
      this.#batchPieces = 1
      if (this.#backoff.isReady()) this.#backoff.startDelay()
      this.#lastFailureAtMs = this.#swarm.nowMs
    }
  }

  get #isHealthy(): boolean {
    return this.#swarm.nowMs > this.#lastFailureAtMs + BACKOFF_RESET_MS
  }

  #handleArrival(piece: PieceIndex): void {
    const { nowMs } = this.#swarm
    const elapsedMs = nowMs - (this.#requestTimes.get(piece) ?? nowMs)
    this.#requestTimes.delete(piece)
    if (this.#isHealthy) this.#backoff.reset()
    this.#batchPieces = this.#clampBatchPieces(this.#batchPieces + (elapsedMs < TARGET_BATCH_MS ? 1 : -0.5))
  }

  #measureRate(bytes: number): void {
    const { nowMs } = this.#swarm
    this.#busyMs += nowMs - this.#busySinceMs
    this.#busySinceMs = nowMs
    this.#receivedBytes += bytes
    const meanRate = this.#receivedBytes / Math.max(1, this.#busyMs)
    this.bytesPerMs =
      this.#receivedBytes < MIN_SAMPLE_BYTES ? meanRate : Math.max(this.bytesPerMs ?? 0, meanRate)
  }

  #clampBatchPieces(pieceCount: number): number {
    return Math.max(
      1,
      Math.min(pieceCount, MAX_LOCATE_PIECES, MAX_BATCH_BYTES / this.#swarm.options.pieceBytes),
    )
  }
}
