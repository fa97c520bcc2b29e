import { Bitfield, type Milliseconds, type PieceIndex, type TabId } from '#protocol'
import { CongestionWindow, type InFlightSample } from '../congestion-window.ts'
import { PiecePool } from '../piece-pool.ts'
import type { LinkState } from './link-state.ts'

/** Another tab with which this one exchanges the pieces of one broadcast. */
export class PeerState {
  readonly id: TabId
  readonly link: LinkState
  readonly connectedAtMs: Milliseconds
  /** The pieces that it claims to have, and those sent to it. */
  readonly remotePieces: Bitfield
  /** Every unrequested piece that it has, and some that have been requested since. */
  readonly candidatePieces: PiecePool
  handshakeReceived = false
  /** It had every piece at the handshake. */
  isSeed = false
  isReading = false
  lastMessageReceivedAtMs: Milliseconds
  lastMessageSentAtMs: Milliseconds
  /** When a piece last moved in either direction. */
  lastTransferAtMs: Milliseconds

  readonly outgoingRequests = new Map<PieceIndex, InFlightSample>()
  /** In pieces. */
  readonly requestWindow = new CongestionWindow(1)
  /** How many pieces it sends in one batch. */
  remoteBatchPieces = 1
  minResponseMs: Milliseconds = Infinity
  /** When it last answered a request, or got one while it had none. */
  lastResponseAtMs: Milliseconds = 0
  /** Its responses are overdue, so its pieces may be requested from other peers. */
  isSnubbed = false
  /** This tab has subscribed to it at some time, so it may push unrequested pieces. */
  mayPush = false
  /** That subscription is open. */
  isSubscribedTo = false

  /** Oldest first. */
  readonly incomingRequests = new Set<PieceIndex>()
  /** When the first of `incomingRequests` reached the front. */
  lastServedAtMs: Milliseconds = 0
  /** The pieces of the batches that it has not acknowledged. */
  readonly unacknowledgedPieces = new Set<PieceIndex>()
  /** It has an open subscription to this tab as a super-seeder. */
  isSubscriber = false
  /** The batch size that it was last told. */
  advertisedBatchPieces = 1
  readonly pendingHaves: PieceIndex[] = []

  constructor(id: TabId, link: LinkState, pieceCount: number, nowMs: Milliseconds) {
    this.id = id
    this.link = link
    this.remotePieces = new Bitfield(pieceCount)
    this.candidatePieces = new PiecePool(pieceCount)
    this.connectedAtMs =
      this.lastMessageReceivedAtMs =
      this.lastMessageSentAtMs =
      this.lastTransferAtMs =
        nowMs
  }
}
