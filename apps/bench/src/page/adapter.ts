/** The interface between the benchmark's page and each library. */
import type { Bytes, StrategyName } from '#protocol'

export type BenchmarkValue = Bytes | Blob | Map<string, Blob>

export type LibraryName = 'tabcast' | 'other-build' | 'webtorrent' | 'channel' | 'socket' | 'indexeddb'

export interface TabConfig {
  library: LibraryName
  /** The library's signaling server. */
  trackerUrl: string
  label: string
  /** The length of a piece, message or record. Default: the library's. */
  pieceBytes?: number
  strategy?: StrategyName
  isTuned?: boolean
  /** Reads a stream into memory, or into a file. Default: reads the complete value. */
  readMode?: 'stream' | 'save'
  uploadBytesPerSecond?: number
  isFreeRider?: boolean
  isHidden?: boolean
  isTraced?: boolean
}

/** Receives the events of a read, for `--trace`. */
export interface TraceListener {
  onTrackerResponse(): void
  onPeerConnected(): void
  onProgress(fraction: number): void
}

export interface LibraryAdapter {
  /** Connects the source, and returns the token for `joinRoom`. */
  createRoom(): Promise<string>
  joinRoom(joinToken: string): Promise<void>
  /** Resolves with an id for `readValue` once readers can start. */
  publishValue(value: BenchmarkValue, name: string): Promise<string>
  /** If `valueId` is null, reads the next value that is published. */
  readValue(valueId: string | null): Promise<BenchmarkValue>
  destroyValue?(valueId: string): Promise<void>
  showVisualizer?(): Promise<void>
  /** The library's own statistics, for `--trace`. */
  formatStats?(): string
}

export type AdapterFactory = (config: TabConfig, listener: TraceListener) => LibraryAdapter

export function requireInstance<Instance>(
  value: BenchmarkValue,
  type: new (...args: never[]) => Instance,
): Instance {
  if (value instanceof type) return value
  throw new Error(`This implementation requires a ${type.name}, received a ${value.constructor.name}.`)
}
