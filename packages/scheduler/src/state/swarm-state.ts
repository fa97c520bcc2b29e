import {
  Bitfield,
  KiB,
  MAX_BATCH_PIECES,
  MiB,
  type Milliseconds,
  type PeerMessage,
  type PieceIndex,
  type TabId,
} from '#protocol'
import type { PieceSource, SchedulerEvent, SwarmCommand, SwarmOptions } from '../events.ts'
import { Deadline } from './deadline.ts'
import type { PeerState } from './peer-state.ts'
import type { TabState } from './tab-state.ts'

/** A timeout is at least this many mean intervals between pieces, and between batches. */
const TIMEOUT_PIECE_INTERVALS = 10
const TIMEOUT_BATCH_INTERVALS = 4
/** The download rate that is assumed until pieces arrive. */
const INITIAL_BYTES_PER_MS = 1000
/** Bounds the work of one batch where pieces compress well. */
const MAX_BATCH_RAW_BYTES = MiB
const MIN_TAPERED_BYTES = 16 * KiB
/** The batch size is advertised again once it has changed by this factor. */
const BATCH_CHANGE_FACTOR = 1.4

/** One responsibility within a strategy. In each turn every component handles the event before any emits commands. */
export interface SchedulerComponent {
  handleEvent?(event: SchedulerEvent): void
  emitCommands?(): void
}

/** What this tab knows of one broadcast's swarm. */
export class SwarmState {
  readonly tab: TabState
  readonly options: SwarmOptions
  readonly deadline: Deadline
  readonly peers = new Map<TabId, PeerState>()
  /** A view of the store's state, fed by `gained` and `lost`. */
  readonly localPieces: Bitfield
  /** Required and not local. */
  missingPieces: Bitfield
  /** Missing, and neither requested from any source nor being verified. */
  unrequestedPieces: Bitfield
  /** Arrived, and waiting for `gained` or `rejected`. */
  readonly unverifiedPieces = new Map<PieceIndex, PieceSource>()
  priorityPieces: PieceIndex[] = []
  isPaused = false
  isMirrorPaced = false
  /** The read waits in the `ReadQueue`. */
  isQueued = false
  lastArrivalAtMs: Milliseconds = -Infinity
  meanPieceIntervalMs: Milliseconds
  meanBatchIntervalMs: Milliseconds = 0
  /** The mean length of a piece on the wire, after compression. */
  meanWireBytes: number
  #wireSampleCount = 0

  constructor(tab: TabState, options: SwarmOptions) {
    this.tab = tab
    this.options = options
    this.deadline = new Deadline(tab)
    this.localPieces = new Bitfield(options.pieceCount)
    this.missingPieces = new Bitfield(options.pieceCount)
    this.unrequestedPieces = new Bitfield(options.pieceCount)
    this.meanPieceIntervalMs = options.pieceBytes / INITIAL_BYTES_PER_MS
    this.meanWireBytes = options.pieceBytes
  }

  get nowMs(): Milliseconds {
    return this.tab.nowMs
  }

  get isReading(): boolean {
    return this.missingPieces.size > 0
  }

  /** Whether new requests may be sent. */
  get isFetching(): boolean {
    return this.isReading && !this.isPaused && !this.isQueued
  }

  /** How many pieces this tab sends in one batch. */
  get batchPieces(): number {
    const fitted = Math.round(this.tab.uplink.batchBytes / this.meanWireBytes)
    const max = Math.min(MAX_BATCH_PIECES, Math.floor(MAX_BATCH_RAW_BYTES / this.options.pieceBytes))
    return Math.max(1, Math.min(fitted, max))
  }

  /** Reduces `batchPieces` so that `remainingCount` pieces make `minBatchCount` batches, unless those would be tiny. */
  taperBatch(batchPieces: number, remainingCount: number, minBatchCount: number): number {
    const minPieces = Math.max(1, Math.floor(MIN_TAPERED_BYTES / this.meanWireBytes))
    return Math.min(batchPieces, Math.max(minPieces, Math.ceil(remainingCount / minBatchCount)))
  }

  getMissingManifestPieces(): PieceIndex[] {
    return [...Array(this.options.manifestPieceCount).keys()].filter((piece) => !this.localPieces.has(piece))
  }

  emit(command: SwarmCommand): void {
    this.tab.commands.push(Object.assign(command, { id: this.options.id }))
  }

  sendMessage(peer: PeerState, message: PeerMessage): void {
    peer.lastMessageSentAtMs = this.nowMs
    this.emit({ type: 'send', peer: peer.id, message })
  }

  /** Tells `peer` this tab's batch size, if it differs enough from the one that `peer` knows. */
  advertiseBatchSize(peer: PeerState): void {
    const { batchPieces } = this
    const ratio = batchPieces / peer.advertisedBatchPieces
    if (!peer.isReading || Math.max(ratio, 1 / ratio) < BATCH_CHANGE_FACTOR) return
    peer.advertisedBatchPieces = batchPieces
    this.sendMessage(peer, { type: 'batch-size', batchPieces })
  }

  /** Updates `meanWireBytes` with a batch that was sent or received. */
  recordWireBytes(bytes: number, pieces: PieceIndex[]): void {
    if (pieces.some((piece) => piece < this.options.manifestPieceCount)) return
    const weight = 1 / Math.min(8, ++this.#wireSampleCount)
    this.meanWireBytes += (Math.max(1, bytes / pieces.length) - this.meanWireBytes) * weight
  }

  /** Lengthens `minMs` where pieces are large or links are slow. */
  scaleTimeout(minMs: Milliseconds): Milliseconds {
    return Math.max(
      minMs,
      TIMEOUT_PIECE_INTERVALS * this.meanPieceIntervalMs,
      TIMEOUT_BATCH_INTERVALS * this.meanBatchIntervalMs,
    )
  }

  /** Marks a missing piece as unrequested, unless a source is still expected to deliver it. */
  requeuePiece(piece: PieceIndex): void {
    if (!this.missingPieces.has(piece) || this.unverifiedPieces.has(piece) || this.countRequests(piece) > 0)
      return
    this.unrequestedPieces.add(piece)
    for (const peer of this.peers.values()) if (peer.remotePieces.has(piece)) peer.candidatePieces.add(piece)
  }

  /** Counts the peers that have a request for `piece` and are not snubbed. */
  countRequests(piece: PieceIndex): number {
    let count = 0
    for (const peer of this.peers.values()) if (peer.outgoingRequests.has(piece) && !peer.isSnubbed) count++
    return count
  }

  /** Counts the peers that have `piece` and are not snubbed. */
  countHolders(piece: PieceIndex): number {
    let count = 0
    for (const peer of this.peers.values()) if (peer.remotePieces.has(piece) && !peer.isSnubbed) count++
    return count
  }

  filterPeers(predicate: (peer: PeerState) => boolean): PeerState[] {
    const found: PeerState[] = []
    for (const peer of this.peers.values()) if (predicate(peer)) found.push(peer)
    return found
  }

  /** When another broadcast's batch last arrived while this one was waiting for its turn behind it. */
  getLastTurnWaitTime(): Milliseconds {
    if (this.isQueued) return this.tab.lastArrivalAtMs
    const sources = this.filterPeers((peer) => peer.isSubscribedTo || peer.outgoingRequests.size > 0)
    return Math.max(...sources.map(({ link }) => link.getOtherDeliveryTime(this.options.id)))
  }
}
