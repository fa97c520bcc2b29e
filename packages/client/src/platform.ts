import type { Codec } from '#pieces'
import type { RoomId } from '#protocol'
import type { StorageBackend } from '#storage'
import type { Transport, TransportContext } from '#transport'

/** Everything that differs between a browser tab and a Node process. */
export interface Platform {
  openStorageBackend(store: string, room: RoomId): Promise<StorageBackend>
  createTransport(context: TransportContext): Transport
  createCodec(): Codec
  readonly network: Network
}

/** How the platform reaches the tracker and mirrors. */
export interface Network {
  readonly fetch: typeof fetch
  /** Returns the `http.Agent` for one WebSocket to `url`. It destroys its sockets soon after `closeSignal` aborts. */
  createWebSocketAgent?(url: URL, closeSignal: AbortSignal): unknown
  /** Explains why `fetch(url)` rejected with `error`. */
  diagnoseError(url: URL, error: unknown): ConnectionDiagnosis | Promise<ConnectionDiagnosis>
}

export interface ConnectionDiagnosis {
  /** Completes "The tracker cannot be reached: ". */
  readonly cause: string
  /** True if retrying cannot help until someone changes a setting. */
  readonly isMisconfigured: boolean
}
