import { KiB, type Milliseconds, type PieceIndex } from '#protocol'
import type { SchedulerEvent } from '../events.ts'
import { scanPieces, takePieces } from '../piece-scan.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import type { MirrorScheduler } from './mirror-scheduler.ts'

/** Assumed until the mirror has been measured: 100 Mbit/s. */
const ASSUMED_MIRROR_BYTES_PER_MS = 12_500
/** How far a read may lag behind a download from the mirror alone: a constant, and a share of that download's time. */
const LAG_TOLERANCE_MS = 120
const LAG_TOLERANCE_SHARE = 0.05
/** Readers that share the mirror's pieces keep to their leases, unless they lag by this much... */
const SHARED_LAG_TOLERANCE_MS = 2000
/** ...and peers deliver less than this share of the mirror's rate. */
const MIN_PEER_RATE_SHARE = 0.2
/** They also take one batch without a lease whenever nothing has arrived for this long. */
const SHARED_IDLE_TIMEOUT_MS = 600
/** A stream's peers stop and start reading with its consumer. */
const SHARED_READ_TIMEOUT_MS = 2000
/** Credited when fetching resumes, since a plain download would also wait this long for each new request. */
const REQUEST_LATENCY_MS = 25
/** After a longer pause, the lag is measured anew. */
const NEW_READ_PAUSE_MS = 2000
/** A priority piece that a peer has not delivered in this time is fetched from the mirror as well. */
const PRIORITY_TIMEOUT_MS = 400
/** The first request only measures the mirror, so it takes at most this share of the missing pieces. */
const PROBE_SHARE = 1 / 32
const MIN_PROBE_BYTES = 32 * KiB

/**
 * Keeps a read about as fast as a download from the mirror alone. Peers supply what they can. Whenever the read lags
 * behind the mirror's measured rate by more than the tolerance, the next pieces come from the mirror, without a lease.
 */
export class MirrorPacer implements SchedulerComponent {
  readonly #swarm: SwarmState
  readonly #mirror: MirrorScheduler
  /** The time spent fetching in this read, as of `#updatedAtMs`. */
  #activeMs: Milliseconds = 0
  #updatedAtMs: Milliseconds = -Infinity
  #wasFetching = false
  /** The value of `#activeMs` when a piece last arrived. */
  #lastArrivalActiveMs: Milliseconds = 0
  #receivedPieceCount = 0
  #peerPieceCount = 0
  #arePeersTooSlow = false
  #sharedUntilMs: Milliseconds = -Infinity

  constructor(swarm: SwarmState, mirror: MirrorScheduler) {
    this.#swarm = swarm
    this.#mirror = mirror
  }

  handleEvent(event: SchedulerEvent): void {
    const swarm = this.#swarm
    if (event.type === 'pace-mirror') {
      swarm.isMirrorPaced = true
    } else if (!swarm.isMirrorPaced) {
      return
    } else if (event.type === 'arrived') {
      const { length } = event.pieces.filter((piece) => swarm.unverifiedPieces.get(piece) === event.from)
      this.#updateActiveTime()
      if (length > 0) this.#lastArrivalActiveMs = this.#activeMs
      this.#receivedPieceCount += length
      if (event.from !== 'mirror') this.#peerPieceCount += length
    } else if (event.type === 'located' && this.#isLeasedElsewhere(event)) {
      this.#sharedUntilMs = swarm.nowMs + SHARED_READ_TIMEOUT_MS
    }
  }

  emitCommands(): void {
    const swarm = this.#swarm
    if (!swarm.isMirrorPaced) return
    this.#updateActiveTime()
    if (!swarm.isFetching) return
    if (swarm.peers.values().some((peer) => peer.isReading && !this.#mirror.isPreferredTo(peer)))
      this.#sharedUntilMs = swarm.nowMs + SHARED_READ_TIMEOUT_MS
    const capacity = this.#mirror.getRequestCapacity()
    if (capacity === 0) return
    const missingManifest = swarm.getMissingManifestPieces()
    if (missingManifest.length > 0) {
      // The manifest comes from the tracker, which costs the mirror nothing.
      if (swarm.options.hasMirror) this.#mirror.fetchPieces(missingManifest, { duplicatesRequests: true })
    } else if (this.#isLagging()) {
      const count = this.#mirror.bytesPerMs === undefined ? this.#getProbePieceCount(capacity) : capacity
      this.#mirror.fetchPieces(this.#pickPieces(count), { duplicatesRequests: true })
    }
  }

  /** Whether another reader is fetching one of the pieces from the mirror now. */
  #isLeasedElsewhere({ pieces, holders, leased }: Extract<SchedulerEvent, { type: 'located' }>): boolean {
    return (
      leased.length < pieces.length &&
      pieces.some((piece, index) => holders?.[index]?.length === 0 && !leased.includes(piece))
    )
  }

  #updateActiveTime(): void {
    const { nowMs, isFetching } = this.#swarm
    if (!isFetching && !this.#wasFetching) return
    if (this.#wasFetching) this.#activeMs += nowMs - this.#updatedAtMs
    else if (nowMs - this.#updatedAtMs > NEW_READ_PAUSE_MS) this.#restart()
    else this.#activeMs -= REQUEST_LATENCY_MS
    this.#updatedAtMs = nowMs
    this.#wasFetching = isFetching
  }

  #restart(): void {
    this.#activeMs = this.#lastArrivalActiveMs = this.#receivedPieceCount = this.#peerPieceCount = 0
    this.#arePeersTooSlow = false
  }

  #isLagging(): boolean {
    const { deadline, missingPieces, nowMs, options } = this.#swarm
    const msPerPiece = options.pieceBytes / (this.#mirror.bytesPerMs ?? ASSUMED_MIRROR_BYTES_PER_MS)
    const hasBeenActiveFor = (durationMs: Milliseconds) =>
      deadline.checkOrSchedule(nowMs - this.#activeMs + durationMs)
    const mirrorMs = this.#receivedPieceCount * msPerPiece
    if (!this.#arePeersTooSlow && !deadline.checkOrSchedule(this.#sharedUntilMs)) {
      this.#arePeersTooSlow =
        hasBeenActiveFor(mirrorMs + SHARED_LAG_TOLERANCE_MS) &&
        hasBeenActiveFor((this.#peerPieceCount * msPerPiece) / MIN_PEER_RATE_SHARE)
      const isIdle =
        !this.#mirror.isBusy && hasBeenActiveFor(this.#lastArrivalActiveMs + SHARED_IDLE_TIMEOUT_MS)
      return this.#arePeersTooSlow || isIdle
    }
    const totalMirrorMs = mirrorMs + missingPieces.size * msPerPiece
    return hasBeenActiveFor(mirrorMs + LAG_TOLERANCE_MS + LAG_TOLERANCE_SHARE * totalMirrorMs)
  }

  #getProbePieceCount(capacity: number): number {
    const { missingPieces, options } = this.#swarm
    if (this.#mirror.isBusy) return 0
    return Math.min(
      capacity,
      Math.ceil(Math.max(PROBE_SHARE * missingPieces.size, MIN_PROBE_BYTES / options.pieceBytes)),
    )
  }

  /** Overdue priority pieces, then unrequested ones in stream order, and last those that peers have yet to deliver. */
  #pickPieces(count: number): PieceIndex[] {
    const swarm = this.#swarm
    const isAwaited = (piece: PieceIndex) =>
      swarm.missingPieces.has(piece) && !swarm.unverifiedPieces.has(piece) && !this.#mirror.hasRequest(piece)
    const isOverdue = (piece: PieceIndex) =>
      swarm.peers.values().every(({ outgoingRequests }) => {
        const request = outgoingRequests.get(piece)
        return !request || swarm.deadline.checkOrSchedule(request.startedAtMs + PRIORITY_TIMEOUT_MS)
      })
    const position = swarm.priorityPieces[0] ?? 0
    return takePieces(
      count,
      swarm.priorityPieces.values().filter(isAwaited).filter(isOverdue),
      scanPieces(swarm.unrequestedPieces, position).filter(isAwaited),
      scanPieces(swarm.missingPieces, position).filter(isAwaited),
    )
  }
}
