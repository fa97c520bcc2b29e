/** The scheduler's inputs and outputs. */
import type {
  Bitfield,
  BroadcastId,
  Milliseconds,
  PeerMessage,
  PieceIndex,
  StoreId,
  StrategyName,
  TabId,
} from '#protocol'

/** Another tab, or the broadcast's HTTP mirror. */
export type PieceSource = TabId | 'mirror'

/** `'connecting'`: on the tracker's relay while ICE runs, where only a little payload may pass. */
export type LinkRoute = 'connecting' | 'direct' | 'relayed'

/** What the scheduler needs to know of a broadcast. */
export interface SwarmOptions {
  readonly id: BroadcastId
  readonly strategy: StrategyName
  readonly publisher: StoreId
  readonly pieceCount: number
  /** The manifest's pieces come first. No other piece can be verified until all of them are local. */
  readonly manifestPieceCount: number
  /** The mean raw length of a piece. */
  readonly pieceBytes: number
  readonly hasMirror: boolean
}

export type SchedulerEvent =
  /** Replaces the set of pieces that this tab's reads require, local ones included. An empty set stops fetching. */
  | { type: 'require'; pieces: Bitfield }
  /** Replaces the required pieces that come first, in order: the manifest, or a stream's next bytes. */
  | { type: 'prioritize'; pieces: PieceIndex[] }
  /** From now on, reads keep pace with the mirror; see `MirrorPacer`. It may be one that the record does not name. */
  | { type: 'pace-mirror' }
  /** While paused, nothing new is requested: the disk has a write backlog. */
  | { type: 'pause'; paused: boolean }
  /** A batch of `bytes` has arrived, unverified. Each piece ends in `gained` or `rejected`, unless it is discarded. */
  | { type: 'arrived'; from: PieceSource; pieces: PieceIndex[]; bytes: number }
  /** The pieces are verified, or were found in the store, and can be served. */
  | { type: 'gained'; pieces: PieceIndex[] }
  /** The piece failed its hash check, or the mirror could not supply it. */
  | { type: 'rejected'; from: PieceSource; piece: PieceIndex }
  | { type: 'lost'; pieces: PieceIndex[] }
  /** Answers `upload`: the network has taken `bytes` for the pieces in `sent`. The other `pieces` could not be sent. */
  | { type: 'uploaded'; peer: TabId; pieces: PieceIndex[]; sent: PieceIndex[]; bytes: number }
  /** Answers `connect`. Also precedes the first message of a peer that connected first. */
  | { type: 'connected'; peer: TabId; route: LinkRoute }
  /** The link failed to open, or closed. */
  | { type: 'disconnected'; peer: TabId }
  | { type: 'rerouted'; peer: TabId; route: LinkRoute }
  | { type: 'message'; peer: TabId; message: PeerMessage }
  /** Answers `find-peers`; empty while the tracker is unreachable. */
  | { type: 'peers-found'; peers: TabId[] }
  /** Answers `locate`; `holders` is `undefined` while the tracker is unreachable. */
  | { type: 'located'; pieces: PieceIndex[]; holders: TabId[][] | undefined; leased: PieceIndex[] }

export type SwarmCommand =
  | { type: 'connect'; peer: TabId }
  /** This broadcast no longer uses the link. */
  | { type: 'release'; peer: TabId }
  /** Close the link, for all broadcasts, and refuse the peer for a while. */
  | { type: 'ban'; peer: TabId }
  | { type: 'send'; peer: TabId; message: PeerMessage }
  /** Send `pieces` as one batch, which also announces the pieces in `have`. */
  | { type: 'upload'; peer: TabId; pieces: PieceIndex[]; have: PieceIndex[] }
  /** Drop these pieces of the batch that has just arrived, unverified: they are local already, or not required. */
  | { type: 'discard'; pieces: PieceIndex[] }
  /** Each piece ends in `arrived` or `rejected`. Consecutive indexes share one HTTP request. */
  | { type: 'fetch-mirror'; pieces: PieceIndex[] }
  | { type: 'find-peers'; count: number; exclude: TabId[] }
  /** With `lease`, also asks the tracker for the right to fetch the pieces from the mirror. */
  | { type: 'locate'; pieces: PieceIndex[]; lease: boolean }

export type SchedulerCommand =
  | (SwarmCommand & { id: BroadcastId })
  /** Replaces the one timer. It serves only for timeouts, since a hidden tab's timers fire up to a second late. */
  | { type: 'set-timer'; atMs: Milliseconds }
