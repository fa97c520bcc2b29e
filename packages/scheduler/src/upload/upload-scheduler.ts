import { getStoreId, MAX_BATCH_HAVES, MiB, type PeerMessage, type PieceIndex } from '#protocol'
import type { SchedulerEvent } from '../events.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SwarmState } from '../state/swarm-state.ts'
import type { TabState } from '../state/tab-state.ts'
import type { UploadSample } from './uplink-estimator.ts'

/** In pieces. The first acks come late, from tabs that are still opening links, and the publisher must not idle. */
const INITIAL_WINDOW_PIECES = { publisher: 6, executor: 3 }
const MAX_BATCHES_IN_FLIGHT = 256
const MIN_ACK_TIMEOUT_MS = 250
const ACK_TIMEOUT_LATENCY_FACTOR = 3
/** Read ahead for each link, so that a fast one never waits for the disk. */
const MAX_UNSENT_BYTES = MiB
const MAX_UNSENT_BATCHES = 16
/** A batch may wait until ICE completes, and meanwhile no other peer gets its pieces. */
const MAX_CONNECTING_BATCHES = 1

export interface PlannedUpload {
  readonly peer: PeerState
  readonly pieces: PieceIndex[]
}

/** Chooses one broadcast's next batch. */
export interface UploadSource {
  /** Whether it has anything to send, now or later. */
  readonly hasBacklog: boolean
  /** Removes the next batch from the backlog. `isOnlyBacklog` is false while other broadcasts have one too. */
  takeUpload(isOnlyBacklog: boolean): PlannedUpload | undefined
}

interface InFlightUpload extends UploadSample {
  readonly swarm: SwarmState
  readonly peer: PeerState
  pieces: PieceIndex[]
  /** An estimate until the batch is sent. */
  bytes: number
  depth: number
  isSent: boolean
}

/** Whether the link to `peer` can take another batch. */
export function canUploadTo({ link }: PeerState): boolean {
  if (link.isAckOverdue) return false
  if (link.route === 'connecting') return link.unacknowledgedBatchCount < MAX_CONNECTING_BATCHES
  return (
    link.unsentBatchCount < 2 ||
    (link.unsentBatchCount < MAX_UNSENT_BATCHES && link.unsentBytes < MAX_UNSENT_BYTES)
  )
}

/**
 * Shares the tab's uplink among all broadcasts, round-robin, through one window that acks reopen. Requests
 * therefore queue in the scheduler, where they can be ordered and cancelled, and not in the network, where they
 * would delay every message.
 */
export class UploadScheduler {
  readonly #tab: TabState
  /** The broadcasts that have a backlog, least recently served first. */
  readonly #backlogs = new Map<SwarmState, UploadSource>()
  /** Oldest first. */
  readonly #inFlight = new Set<InFlightUpload>()

  constructor(tab: TabState) {
    this.#tab = tab
  }

  /** Takes note of an event that `swarm`'s components have handled. */
  handleEvent(swarm: SwarmState, source: UploadSource, event: SchedulerEvent): void {
    if (source.hasBacklog) this.#backlogs.set(swarm, source)
    if (event.type === 'uploaded') {
      const upload = this.#findUpload(swarm, event.peer, event.pieces[0])
      if (upload && !upload.isSent) this.#handleSent(upload, event.sent, event.bytes)
    } else if (event.type === 'message' && event.message.type === 'ack') {
      const upload = this.#findUpload(swarm, event.peer, event.message.piece)
      if (upload) this.#handleAck(upload, event.message)
    }
  }

  removeSwarm(swarm: SwarmState): void {
    this.#backlogs.delete(swarm)
  }

  /** Starts uploads until the window is full. */
  emitCommands(): void {
    for (const upload of this.#inFlight) {
      if (upload.swarm.peers.get(upload.peer.id) !== upload.peer) this.#removeUpload(upload)
    }
    this.#markOverdueLinks()
    while (this.#startNextUpload());
    this.#markOverdueLinks()
  }

  #startNextUpload(): boolean {
    const { self, uplink } = this.#tab
    let inFlightBytes = 0
    for (const { peer, bytes } of this.#inFlight) if (!peer.link.isAckOverdue) inFlightBytes += bytes
    for (const [swarm, source] of this.#backlogs) {
      const { publisher, pieceBytes } = swarm.options
      uplink.window.size ||=
        pieceBytes * INITIAL_WINDOW_PIECES[getStoreId(self) === publisher ? 'publisher' : 'executor']
      const isWindowFull = inFlightBytes + (swarm.batchPieces * swarm.meanWireBytes) / 2 > uplink.window.size
      if (inFlightBytes > 0 && (isWindowFull || this.#inFlight.size >= MAX_BATCHES_IN_FLIGHT)) return false
      const upload = source.takeUpload(this.#backlogs.size === 1)
      if (upload || !source.hasBacklog) this.#backlogs.delete(swarm)
      if (!upload) continue
      if (source.hasBacklog) this.#backlogs.set(swarm, source)
      this.#startUpload(swarm, upload, inFlightBytes)
      return true
    }
    return false
  }

  #startUpload(swarm: SwarmState, { peer, pieces }: PlannedUpload, inFlightBytes: number): void {
    const bytes = Math.ceil(pieces.length * swarm.meanWireBytes)
    this.#inFlight.add({
      swarm,
      peer,
      pieces,
      bytes,
      isSent: false,
      startedAtMs: swarm.nowMs,
      depth: inFlightBytes + bytes,
      deliveredBytesAtStart: this.#tab.uplink.deliveredBytes,
    })
    peer.link.unacknowledgedBatchCount++
    peer.link.unsentBatchCount++
    peer.link.unsentBytes += bytes
    for (const piece of pieces) {
      peer.remotePieces.add(piece)
      peer.unacknowledgedPieces.add(piece)
    }
    if (!peer.isSubscriber) swarm.advertiseBatchSize(peer)
    const have = peer.pendingHaves.splice(0, MAX_BATCH_HAVES).filter((piece) => swarm.localPieces.has(piece))
    if (have.length > 0) peer.lastMessageSentAtMs = swarm.nowMs
    swarm.emit({ type: 'upload', peer: peer.id, pieces, have })
  }

  #findUpload(
    swarm: SwarmState,
    peerId: string,
    firstPiece: PieceIndex | undefined,
  ): InFlightUpload | undefined {
    const peer = swarm.peers.get(peerId)
    return this.#inFlight.values().find((upload) => upload.peer === peer && upload.pieces[0] === firstPiece)
  }

  #handleSent(upload: InFlightUpload, sentPieces: PieceIndex[], bytes: number): void {
    const { swarm, peer } = upload
    this.#markSent(upload)
    if (sentPieces.length < upload.pieces.length) {
      const pieces = upload.pieces.filter((piece) => !sentPieces.includes(piece))
      for (const piece of pieces) {
        peer.remotePieces.delete(piece)
        peer.unacknowledgedPieces.delete(piece)
      }
      swarm.sendMessage(peer, { type: 'dont-have', pieces })
      upload.pieces = sentPieces
    }
    if (sentPieces.length === 0) {
      this.#removeUpload(upload)
      return
    }
    upload.depth += bytes - upload.bytes
    upload.bytes = bytes
    peer.lastTransferAtMs = swarm.nowMs
    swarm.recordWireBytes(bytes, sentPieces)
  }

  /** Measures the one-way delay, since the ack's own delay says nothing about this uplink. */
  #handleAck(
    upload: InFlightUpload,
    { receivedAtMs, verifyMs }: Extract<PeerMessage, { type: 'ack' }>,
  ): void {
    const { nowMs, uplink, links } = this.#tab
    const { link } = upload.peer
    this.#removeUpload(upload)
    uplink.recordVerifyTime(verifyMs)
    if (link.route === 'connecting' || upload.startedAtMs < link.reroutedAtMs) return
    const transitMs = receivedAtMs - upload.startedAtMs
    link.minTransitMs = Math.min(link.minTransitMs, transitMs)
    // The peer's clock may jump, drift or lie, but a batch cannot have queued for longer than its round trip.
    const queuedMs = Math.min(transitMs - link.minTransitMs, nowMs - upload.startedAtMs)
    uplink.recordAck(upload, queuedMs, nowMs, links.size)
  }

  #markSent(upload: InFlightUpload): void {
    if (upload.isSent) return
    upload.isSent = true
    upload.peer.link.unsentBatchCount--
    upload.peer.link.unsentBytes -= upload.bytes
  }

  #removeUpload(upload: InFlightUpload): void {
    const { peer } = upload
    this.#markSent(upload)
    this.#inFlight.delete(upload)
    for (const piece of upload.pieces) peer.unacknowledgedPieces.delete(piece)
    if (--peer.link.unacknowledgedBatchCount === 0) peer.link.isAckOverdue = false
  }

  /** Takes a slow link's batches out of the window, so that it does not hold up the other links. */
  #markOverdueLinks(): void {
    const { links, uplink, deadline } = this.#tab
    if (links.size === 1) return
    const latencyMs = uplink.window.latencyMs ?? MIN_ACK_TIMEOUT_MS
    const timeoutMs = Math.max(MIN_ACK_TIMEOUT_MS, ACK_TIMEOUT_LATENCY_FACTOR * latencyMs)
    for (const { peer, startedAtMs } of this.#inFlight) {
      peer.link.isAckOverdue ||= deadline.checkOrSchedule(startedAtMs + timeoutMs)
    }
  }
}
