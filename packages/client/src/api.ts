/** The types of the public API. `Mesh` and `Broadcast` implement it. */

import type { IceServer, Logger, StorageLevel, StrategyName, TabcastError, TabId } from '#protocol'
import type { Link } from '#transport'
import type { Waiting } from './room-events.ts'

export interface ConnectOptions {
  /** The tracker's URL, with its path prefix if it has one. */
  tracker: string
  /** A driver key or an executor key. */
  key: string
  /** This tab's display name, as other tabs see it. */
  label?: string
  /** Names the store; `false` keeps everything in memory. Tabs of one origin that name the same store share it. */
  store?: string | false
  /** The budget for pieces in memory. Default: 256 MiB. */
  memoryBytes?: number
  /** The budget for pieces on disk. Default: no limit but the system's quota. */
  diskBytes?: number
  /** Default: no limit. */
  uploadBytesPerSecond?: number
  /** How long a call may make no progress before it rejects. Default: 30,000; `Infinity` disables the timeout. */
  stallTimeoutMs?: number
  /** Replaces the tracker's ICE servers. */
  iceServers?: IceServer[]
  /** For a tracker that requires a token to create a room. */
  token?: string
  /** Called with each link as it opens; returns the link to use. For measurement and fault injection. */
  wrapLink?: (link: Link) => Link
  /** Receives connection, link and transfer events, such as `console` or a pino logger. Default: no logging. */
  logger?: Logger
}

export interface WaitOptions {
  signal?: AbortSignal
}

export interface TransferOptions extends WaitOptions {
  onProgress?: (progress: Progress) => void
}

export interface Progress {
  /** Payload bytes completed, before compression. */
  bytes: number
  totalBytes: number
  /** The stall reason, after a second or more without progress. */
  waiting: Waiting | undefined
}

export interface BroadcastOptions extends TransferOptions {
  /** Publishing under a name again creates its next version. */
  name?: string
  /** A small value that is stored in the record, so that readers have it without fetching. */
  meta?: unknown
  /** The mean length of a piece, in bytes. Default: chosen from the payload's size. */
  pieceSize?: number
  /** Deflate pieces where that saves transfer time. Default: `true`. */
  compress?: boolean
  /** Default: `'memory-and-disk'`, or `'memory-only'` with `store: false`. */
  storageLevel?: StorageLevel
  /** Default: `'mesh'`. */
  strategy?: StrategyName
  /** The URL of the same file, or the base URL of the same folder, on a static server. */
  mirror?: string
  /** Check the mirror first, and reject without publishing if it fails. Default: a failed check is a `'warning'`. */
  requireMirror?: boolean
  /** How many versions of the name stay readable, this one included. Default: 8. */
  keepVersions?: number
}

export type RepublishOptions = Pick<BroadcastOptions, 'keepVersions' | 'onProgress' | 'signal'>

export interface StreamOptions extends TransferOptions {
  /** A file of a folder. */
  path?: string
  /** Without a `path`: all of a folder's files concatenated, in the order of `files()`. Much faster for small ones. */
  joined?: boolean
  start?: number
  /** Exclusive. */
  end?: number
}

export interface DeliveryOptions extends WaitOptions {
  /** Default: 1. */
  executors?: number
  /** Also count the stores that had a complete copy during the wait and have disconnected. Default: `false`. */
  departed?: boolean
}

export interface RemoveOptions extends WaitOptions {
  /** Wait until every connected tab has dropped its copy. Default: `false`. */
  blocking?: boolean
}

export interface FileInfo {
  path: string
  size: number
  type: string
  lastModified: number
  /** Present only for an executable file. */
  executable?: true
}

export interface TabInfo {
  id: TabId
  label: string
}

/** The tab that sent a message. `id` and `isDriver` are proven; `label` is what that tab calls itself. */
export interface MessageSenderInfo extends TabInfo {
  isDriver: boolean
}

export interface ReceivedMessage {
  from: MessageSenderInfo
  value: unknown
}

export interface Holder {
  tab: TabId
  /** Whether the tab belongs to the store that published the broadcast. */
  publisher: boolean
  pieces: number
  reading: boolean
  /** It holds every piece, on disk where the storage level uses disk. */
  whole: boolean
}

export interface BroadcastStatus {
  pieceCount: number
  /** The connected tabs that hold pieces of the broadcast or are reading it, including this one. */
  holders: Holder[]
}

/** `'offline'`: the tracker is unreachable, and the tab is reconnecting. Open links and stored broadcasts keep working. */
export type MeshState = 'connecting' | 'online' | 'offline' | 'closed'

export interface Stats {
  /** Bytes of pieces as transferred, by source. */
  receivedBytes: { direct: number; relayed: number; mirror: number }
  /** Bytes of pieces sent to other tabs, as transferred. */
  sentBytes: number
  /** Bytes that reads found in the store and did not have to fetch. */
  reusedBytes: number
  /** Pieces that failed their checksum. */
  rejectedPieces: number
  links: { direct: number; relayed: number }
  memoryBytes: number
  diskBytes: number
}

/** The events of `mesh.on`, besides `broadcast(broadcast)` and `room(events)`. */
export interface MeshEvents {
  state(state: MeshState): void
  removed(removal: { id: string; reason: 'destroyed' | 'expired' | 'unpersisted' }): void
  /** A problem that fails no call yet, such as an unusable disk or a tracker that refuses this tab. */
  warning(warning: TabcastError): void
  /** A value from `sendMessage()`. Senders wait while this tab has no listener. */
  message(message: ReceivedMessage): void
}
