import { Bitfield, MiB, type Milliseconds, type PieceIndex } from '#protocol'
import type { InFlightSample } from '../congestion-window.ts'
import type { PieceSource, SchedulerEvent } from '../events.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'

/** The most pieces that are requested from one peer at a time. */
export const MAX_OUTSTANDING_REQUESTS = 2048
const MAX_OUTSTANDING_BYTES = 64 * MiB
/** How long a request should queue at a peer that shares its uplink among several tabs. */
const TARGET_QUEUE_MS = 80
/** Requests and acks also queue on this tab's uplink, which must not shrink the request window. */
const UPLINK_QUEUE_FACTOR = 3
const FIRST_RESPONSE_TIMEOUT_MS = 1500
const MIN_SNUB_TIMEOUT_MS = 750
const SNUB_LATENCY_FACTOR = 4
/** Bounds what a super-seeder can push while it withholds the manifest. */
const MAX_UNVERIFIED_BYTES = 64 * MiB

/** Tracks each piece from required through requested and arrived to local, and requeues overdue requests. */
export class RequestTracker implements SchedulerComponent {
  readonly #swarm: SwarmState
  #requiredPieces = new Bitfield(0)
  /** A piece whose verification is being timed. */
  #timedPiece: { piece: PieceIndex; arrivedAtMs: Milliseconds } | undefined
  #lastSnubAtMs: Milliseconds = -Infinity

  constructor(swarm: SwarmState) {
    this.#swarm = swarm
  }

  /** Returns how many pieces to request from `peer` now: a whole number of its batches. */
  getRequestCapacity(peer: PeerState): number {
    const swarm = this.#swarm
    if (!peer.handshakeReceived || peer.isSnubbed || !swarm.isFetching) return 0
    const batchPieces = this.#getBatchPieces(peer)
    const minBatchCount = swarm.peers.size > 2 ? 1 : 2
    const maxPieces = Math.min(MAX_OUTSTANDING_REQUESTS, MAX_OUTSTANDING_BYTES / swarm.options.pieceBytes)
    const windowPieces = Math.max(minBatchCount * batchPieces, peer.requestWindow.size + batchPieces / 2)
    const freePieces = Math.min(windowPieces, Math.max(maxPieces, batchPieces)) - peer.outgoingRequests.size
    return Math.max(0, Math.floor(freePieces / batchPieces) * batchPieces)
  }

  requestPieces(peer: PeerState, pieces: PieceIndex[]): void {
    if (pieces.length === 0) return
    const swarm = this.#swarm
    const { outgoingRequests } = peer
    if (outgoingRequests.size === 0) peer.lastResponseAtMs = swarm.nowMs
    for (const piece of pieces) {
      swarm.unrequestedPieces.delete(piece)
      outgoingRequests.set(piece, { startedAtMs: swarm.nowMs, depth: outgoingRequests.size + 1 })
    }
    swarm.sendMessage(peer, { type: 'request', pieces })
    // `emitCommands` has already run in this turn.
    swarm.deadline.checkOrSchedule(this.#getSnubTime(peer))
  }

  handleEvent(event: SchedulerEvent): void {
    const swarm = this.#swarm
    switch (event.type) {
      case 'require':
        this.#setRequiredPieces(event.pieces)
        break
      case 'prioritize':
        swarm.priorityPieces = event.pieces
        break
      case 'pause':
        swarm.isPaused = event.paused
        break
      case 'arrived':
        this.#handleBatch(event.from, event.pieces, event.bytes)
        break
      case 'gained':
        for (const piece of event.pieces) {
          swarm.localPieces.add(piece)
          swarm.missingPieces.delete(piece)
          swarm.unrequestedPieces.delete(piece)
          swarm.unverifiedPieces.delete(piece)
        }
        this.#recordVerifyTime()
        this.#cancelObsoleteRequests()
        break
      case 'rejected':
        if (swarm.unverifiedPieces.get(event.piece) === event.from) swarm.unverifiedPieces.delete(event.piece)
        swarm.requeuePiece(event.piece)
        break
      case 'lost':
        for (const piece of event.pieces) {
          swarm.localPieces.delete(piece)
          swarm.unverifiedPieces.delete(piece)
          if (this.#requiredPieces.has(piece)) swarm.missingPieces.add(piece)
          swarm.requeuePiece(piece)
        }
        break
      case 'message': {
        const peer = swarm.peers.get(event.peer)
        if (!peer || event.message.type !== 'dont-have') break
        for (const piece of event.message.pieces)
          if (peer.outgoingRequests.delete(piece)) swarm.requeuePiece(piece)
      }
    }
  }

  emitCommands(): void {
    const swarm = this.#swarm
    for (const peer of swarm.peers.values()) {
      if (peer.outgoingRequests.size === 0) peer.isSnubbed = false
      if (peer.outgoingRequests.size === 0 || peer.isSnubbed) continue
      if (!swarm.deadline.checkOrSchedule(this.#getSnubTime(peer))) continue
      peer.isSnubbed = true
      this.#lastSnubAtMs = swarm.nowMs
      for (const piece of peer.outgoingRequests.keys()) swarm.requeuePiece(piece)
    }
  }

  /** Batches shrink at the end of the tab's last read, where the latency of one batch delays completion. */
  #getBatchPieces(peer: PeerState): number {
    const { tab, missingPieces, peers } = this.#swarm
    if (tab.readCount > 1 || peers.size === 1) return peer.remoteBatchPieces
    return this.#swarm.taperBatch(peer.remoteBatchPieces, missingPieces.size, peers.size)
  }

  #getSnubTime({ requestWindow: { latencyMs }, lastResponseAtMs, link }: PeerState): Milliseconds {
    const swarm = this.#swarm
    const timeoutMs = latencyMs
      ? Math.max(swarm.scaleTimeout(MIN_SNUB_TIMEOUT_MS), SNUB_LATENCY_FACTOR * latencyMs)
      : swarm.scaleTimeout(FIRST_RESPONSE_TIMEOUT_MS)
    return Math.max(lastResponseAtMs, link.getTimeoutStart(swarm.options.id)) + timeoutMs
  }

  #setRequiredPieces(required: Bitfield): void {
    const swarm = this.#swarm
    const wasMissing = swarm.missingPieces
    this.#requiredPieces = Bitfield.fromBytes(swarm.options.pieceCount, required.bytes)
    swarm.missingPieces = new Bitfield(swarm.options.pieceCount)
    for (const piece of wasMissing) if (!required.has(piece)) swarm.unrequestedPieces.delete(piece)
    for (const piece of this.#requiredPieces) {
      if (swarm.localPieces.has(piece)) continue
      swarm.missingPieces.add(piece)
      if (!wasMissing.has(piece)) swarm.requeuePiece(piece)
    }
    this.#cancelObsoleteRequests()
  }

  #handleBatch(from: PieceSource, pieces: PieceIndex[], bytes: number): void {
    const swarm = this.#swarm
    const peer = swarm.peers.get(from)
    // A piece that can be verified at once is accepted from anyone, so a late response is not wasted.
    const isVerifiable = from === 'mirror' || swarm.getMissingManifestPieces().length === 0
    const discarded: PieceIndex[] = []
    for (const piece of pieces) {
      const hasCapacity = swarm.unverifiedPieces.size * swarm.options.pieceBytes < MAX_UNVERIFIED_BYTES
      const isPermitted =
        from === 'mirror' ||
        peer?.outgoingRequests.has(piece) ||
        (hasCapacity && (isVerifiable || peer?.mayPush))
      if (isPermitted && swarm.missingPieces.has(piece) && !swarm.unverifiedPieces.has(piece)) {
        swarm.unrequestedPieces.delete(piece)
        swarm.unverifiedPieces.set(piece, from)
        if (isVerifiable) this.#timedPiece ??= { piece, arrivedAtMs: swarm.nowMs }
      } else {
        discarded.push(piece)
      }
    }
    if (discarded.length > 0) swarm.emit({ type: 'discard', pieces: discarded })
    const acceptedCount = pieces.length - discarded.length
    if (acceptedCount > 0) this.#recordArrival(acceptedCount, peer)
    if (!peer) return
    swarm.sendMessage(peer, {
      type: 'ack',
      piece: pieces[0] ?? 0,
      receivedAtMs: Math.round(swarm.nowMs),
      verifyMs: Math.round(swarm.tab.verifyMs),
    })
    if (acceptedCount > 0) {
      peer.lastTransferAtMs = swarm.nowMs
      peer.link.recordDelivery(swarm.options.id, swarm.nowMs)
      swarm.recordWireBytes(bytes, pieces)
    }
    this.#completeRequests(peer, pieces)
  }

  #recordArrival(pieceCount: number, peer: PeerState | undefined): void {
    const swarm = this.#swarm
    // Clamped, since one long gap does not show a slow link.
    const gapMs = Math.min(
      swarm.nowMs - swarm.lastArrivalAtMs,
      8 * pieceCount * swarm.meanPieceIntervalMs + 50,
    )
    // A gap spent waiting for another source's timeout is ignored, or each timeout would lengthen the next.
    const wasTimeout = this.#lastSnubAtMs > swarm.lastArrivalAtMs && !peer?.isSnubbed
    const weight = wasTimeout ? 0 : Math.min(1 / 8, pieceCount / 16)
    swarm.meanPieceIntervalMs += (gapMs / pieceCount - swarm.meanPieceIntervalMs) * weight
    swarm.meanBatchIntervalMs += (gapMs - swarm.meanBatchIntervalMs) * weight
    swarm.lastArrivalAtMs = swarm.tab.lastArrivalAtMs = swarm.nowMs
  }

  #recordVerifyTime(): void {
    const { tab, unverifiedPieces, localPieces, nowMs } = this.#swarm
    const timed = this.#timedPiece
    if (!timed || unverifiedPieces.has(timed.piece)) return
    if (localPieces.has(timed.piece)) tab.verifyMs += (nowMs - timed.arrivedAtMs - tab.verifyMs) / 4
    this.#timedPiece = undefined
  }

  #completeRequests(peer: PeerState, pieces: PieceIndex[]): void {
    const swarm = this.#swarm
    let lastRequest: InFlightSample | undefined
    for (const piece of pieces) {
      lastRequest = peer.outgoingRequests.get(piece) ?? lastRequest
      peer.outgoingRequests.delete(piece)
    }
    if (!lastRequest) return
    const responseMs = swarm.nowMs - lastRequest.startedAtMs
    peer.lastResponseAtMs = peer.lastTransferAtMs = swarm.nowMs
    peer.minResponseMs = Math.min(peer.minResponseMs, responseMs)
    const targetMs = peer.minResponseMs + TARGET_QUEUE_MS + UPLINK_QUEUE_FACTOR * swarm.tab.uplink.queueMs
    peer.requestWindow.update(lastRequest, pieces.length, swarm.nowMs, targetMs - responseMs)
    if (!peer.isSnubbed) return
    peer.isSnubbed = false
    for (const piece of peer.outgoingRequests.keys()) swarm.unrequestedPieces.delete(piece)
  }

  #cancelObsoleteRequests(): void {
    const swarm = this.#swarm
    for (const peer of swarm.peers.values()) {
      if (peer.outgoingRequests.size === 0) continue
      // A snubbed peer keeps one request, since only a response ends the snub.
      const requested = [...peer.outgoingRequests.keys()].slice(peer.isSnubbed && swarm.isReading ? 1 : 0)
      const pieces = requested.filter((piece) => !swarm.missingPieces.has(piece))
      for (const piece of pieces) peer.outgoingRequests.delete(piece)
      if (pieces.length > 0) swarm.sendMessage(peer, { type: 'cancel', pieces })
    }
  }
}
