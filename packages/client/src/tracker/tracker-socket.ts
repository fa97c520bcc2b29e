import { io, type ManagerOptions, type Socket } from 'socket.io-client'
import { type RoomId, TRACKER_IDLE_TIMEOUT_MS } from '#protocol'
import type { Network } from '../platform.ts'

export interface TrackerSocketHandlers {
  onEvent(name: string, payload: unknown): void
  /** Not called after `close()`. */
  onClose(reason: string): void
}

/** The tracker's socket.io endpoint. */
export function getEndpointUrl(trackerUrl: string): URL {
  const { origin, pathname } = new URL(trackerUrl)
  return new URL(`${origin}${pathname.replace(/\/$/, '')}/tabcast/`)
}

/**
 * One connection attempt. It never reconnects, because socket.io would send the packets that it buffered for the
 * old connection before the next join.
 */
export class TrackerSocket {
  /** Whether the socket.io handshake has completed. */
  hasConnected = false
  packetCount = 0
  readonly #socket: Socket
  readonly #closeController = new AbortController()
  readonly #pendingRejections = new Set<() => void>()
  /** Wall-clock time, because `performance.now()` stops while the machine sleeps. */
  #lastPacketMs = Date.now()

  constructor(endpoint: URL, room: RoomId, network: Network, handlers: TrackerSocketHandlers) {
    const agent = network.createWebSocketAgent?.(endpoint, this.#closeController.signal)
    this.#socket = io(endpoint.origin, {
      path: endpoint.pathname,
      query: { room },
      transports: ['websocket'],
      forceNew: true,
      reconnection: false,
      agent: agent as ManagerOptions['agent'],
    })
    const handleClose = (reason: string | Error) => {
      if (!this.#closeController.signal.aborted) handlers.onClose(String(reason))
    }
    this.#socket.io.engine.on('packet', () => {
      // Packets that were queued during a sleep do not revive a session that the tracker has already ended.
      if (this.hasExpired) return
      this.#lastPacketMs = Date.now()
      this.packetCount++
    })
    this.#socket
      .onAny((name, payload) => handlers.onEvent(name, payload))
      .on('connect', () => {
        this.hasConnected = true
      })
      .on('disconnect', handleClose)
      .on('connect_error', handleClose)
  }

  /** True once no packet has arrived for `TRACKER_IDLE_TIMEOUT_MS`. */
  get hasExpired(): boolean {
    return Date.now() - this.#lastPacketMs > TRACKER_IDLE_TIMEOUT_MS
  }

  send(name: string, message: unknown): void {
    this.#socket.emit(name, message)
  }

  /** Rejects, without a reason, if the socket closes first. */
  request(name: string, message: unknown): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.#pendingRejections.add(reject)
      this.#socket.emit(name, message, (response: unknown) => {
        this.#pendingRejections.delete(reject)
        resolve(response)
      })
    })
  }

  close(): void {
    const { engine } = this.#socket.io
    const isOpening = engine.readyState === 'opening'
    this.#closeController.abort()
    this.#socket.offAny().close()
    // engine.io leaves a transport that is still opening.
    if (isOpening) engine.transport?.close()
    for (const reject of this.#pendingRejections) reject()
  }
}
