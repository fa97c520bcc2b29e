import type {
  AsyncSigner,
  BroadcastId,
  Bytes,
  IceServer,
  Keyring,
  Logger,
  PeerMessage,
  PieceIndex,
  ServerEvents,
  TabId,
  TrackerNotifications,
} from '#protocol'

/** An encoded batch of pieces in transit between two tabs, `piece` being the first. No field is verified. */
export interface PiecePayload {
  readonly id: BroadcastId
  readonly piece: PieceIndex
  readonly bytes: Bytes
}

/** The connection to one other tab, shared by all broadcasts. */
export interface Link {
  readonly peer: TabId
  /** Control messages arrive in order and have priority over payloads. Those sent in one task share a frame. */
  sendMessage(id: BroadcastId, message: PeerMessage): void
  /**
   * Resolves to `true` when the last byte is in the send buffer, or `false` if the link closed first. Never rejects.
   * The link retains `payload.bytes` for retransmission, so the caller must not modify or transfer them.
   */
  send(payload: PiecePayload): Promise<boolean>
  close(): void
}

export type Route = 'direct' | 'relayed'

/** A `'connecting'` link uses the relay while ICE runs, for control messages and a small amount of payload. */
export type RouteState = 'connecting' | Route

export interface TransportHandlers {
  /** A link opened, dialed by either side. */
  open(link: Link, state: RouteState): void
  /** An open link changed its route. No message or payload is lost or duplicated. */
  reroute(peer: TabId, route: Route): void
  /** A link closed, or a dial failed. */
  close(peer: TabId): void
  message(peer: TabId, id: BroadcastId, message: PeerMessage): void
  /** A fragment of a payload arrived. `isFirst` is true once per payload. */
  receiving(peer: TabId, id: BroadcastId, piece: PieceIndex, isFirst: boolean): void
  /** `route` is that of the last fragment. `payload.bytes` may be a view of a larger buffer. */
  payload(peer: TabId, payload: PiecePayload, route: Route): void
}

/** The part of the tracker connection that links need. */
export interface SignalingChannel {
  /** Returns `false`, and drops the notification, while the tracker is disconnected. */
  notify<Name extends 'signal' | 'relay'>(name: Name, notification: TrackerNotifications[Name]): boolean
  on<Name extends 'signal' | 'relay' | 'peerLeft'>(
    name: Name,
    listener: (event: ServerEvents[Name]) => void,
  ): () => void
  /** Reconnects unless the tracker responds promptly. A silent link may mean that this tab's address has changed. */
  checkConnection(): void
}

export interface TransportContext {
  readonly self: TabId
  /** The store's key, which certifies this tab's key exchange. */
  readonly signer: AsyncSigner
  readonly keyring: Keyring
  readonly signaling: SignalingChannel
  readonly iceServers: () => IceServer[]
  readonly logger: Logger
  readonly handlers: TransportHandlers
}

/** All of one tab's links. */
export interface Transport {
  /** The limit for all links together, or `Infinity`. It can change at any time. */
  uploadBytesPerSecond: number
  /** Ends in `open` or `close`, never synchronously. Does nothing if the link is open or opening. */
  dial(peer: TabId): void
  /** Closes the link, and rejects `peer` for `BAN_DURATION_MS`. */
  banPeer(peer: TabId): void
  close(): void
}
