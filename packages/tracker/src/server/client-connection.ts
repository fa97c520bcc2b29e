import type { Duplex } from 'node:stream'
import type { Socket } from 'socket.io'
import { KiB, MiB, TokenBucket, TRACKER_IDLE_TIMEOUT_MS } from '#protocol'

const BURST_SECONDS = 4
// A message costs one token, and one more for each of these amounts.
const TEXT_LENGTH_PER_TOKEN = 1 * KiB
const BYTES_PER_TOKEN = 64 * KiB
const HANDLER_MS_PER_TOKEN = 0.05
/** A tab with this much unsent output is not reading. It is disconnected, and resynchronizes on reconnecting. */
const MAX_UNSENT_BYTES = 16 * MiB
/** Four times the size of the largest `join` request. */
const MAX_UNAUTHENTICATED_BYTES = 16 * KiB
/** A WebSocket header, its mask, and one character. */
const HEARTBEAT_BYTES = 7
const CLOSE_TIMEOUT_MS = 1000

type EnginePacket = { data?: string | Uint8Array }

/**
 * One connection, below socket.io's event layer. It runs message handlers in order at a limited rate, and counts
 * buffered bytes. While handlers are queued it pauses the TCP stream, which applies backpressure to the sender.
 */
export class ClientConnection {
  isAuthenticated = false
  hasSession = false
  /** Bytes of this tab's relay frames that are waiting for the relay's rate limit. */
  relayQueueBytes = 0
  readonly #engineSocket: Socket['conn']
  readonly #stream: Duplex
  readonly #bucket: TokenBucket
  readonly #handlerQueue: (() => void)[] = []
  #isPaused = false
  #unflushedBytes = 0
  #undecodedBytes = 0

  constructor(engineSocket: Socket['conn'], messagesPerSecond: number) {
    this.#engineSocket = engineSocket
    this.#stream = engineSocket.request.socket
    this.#bucket = new TokenBucket({
      capacity: messagesPerSecond * BURST_SECONDS,
      tokensPerSecond: messagesPerSecond,
    })
    const idleTimer = setTimeout(() => this.destroy(), TRACKER_IDLE_TIMEOUT_MS).unref()
    this.#stream.once('close', () => clearTimeout(idleTimer))
    this.#stream.on('data', (chunk: Uint8Array) => {
      idleTimer.refresh()
      this.#undecodedBytes += chunk.length
      this.#bucket.consume(chunk.length / BYTES_PER_TOKEN)
      const exceedsInputLimit = !this.isAuthenticated && this.#undecodedBytes > MAX_UNAUTHENTICATED_BYTES
      if (exceedsInputLimit || this.unsentBytes > MAX_UNSENT_BYTES) this.destroy()
      else this.#runHandlers()
    })
    engineSocket.on('packet', ({ data }: EnginePacket) => {
      this.#bucket.consume(1 + (typeof data === 'string' ? data.length / TEXT_LENGTH_PER_TOKEN : 0))
    })
    engineSocket.on('heartbeat', () => {
      this.#undecodedBytes -= HEARTBEAT_BYTES
    })
    engineSocket.on('packetCreate', ({ data }: EnginePacket) => {
      this.#unflushedBytes += data?.length ?? 0
      if (this.unsentBytes > MAX_UNSENT_BYTES) this.destroy()
    })
    engineSocket.on('flush', () => {
      this.#unflushedBytes = 0
    })
    // The WebSocket closing handshake would keep an unresponsive tab's socket open for another 30 s.
    engineSocket.once('close', () => this.#scheduleDestroy())
  }

  get isOpen(): boolean {
    return this.#engineSocket.readyState === 'open' && !this.#stream.destroyed
  }

  get unsentBytes(): number {
    return this.#unflushedBytes + this.#stream.writableLength
  }

  get bufferedBytes(): number {
    return this.unsentBytes + this.#undecodedBytes + this.relayQueueBytes
  }

  /** Runs `handler` after the handlers of all earlier messages. */
  enqueueHandler(handler: () => void): void {
    this.#undecodedBytes = 0
    this.#handlerQueue.push(handler)
    this.#runHandlers()
  }

  /** Delays the handlers of later messages until `task` settles. */
  async pauseUntil<Result>(task: Promise<Result>): Promise<Result> {
    this.#isPaused = true
    try {
      return await task
    } finally {
      // Deferred, so that the caller processes the result before the next handler runs.
      setImmediate(() => this.#resume())
    }
  }

  /** Resolves once the queued packets are written to the socket, or the connection has closed. */
  async waitUntilFlushed(): Promise<void> {
    if (this.#unflushedBytes === 0 || !this.isOpen) return
    await new Promise<void>((resolve) => {
      const finish = () => {
        this.#engineSocket.off('flush', finish).off('close', finish)
        resolve()
      }
      this.#engineSocket.on('flush', finish).on('close', finish)
    })
  }

  /** Sends the queued packets, then closes the transport. A socket.io client reconnects after this. */
  close(): void {
    this.#engineSocket.close()
    this.#scheduleDestroy()
  }

  destroy(): void {
    this.#stream.destroy()
  }

  #scheduleDestroy(): void {
    if (!this.#stream.destroyed) setTimeout(() => this.destroy(), CLOSE_TIMEOUT_MS).unref()
  }

  #resume(): void {
    this.#isPaused = false
    this.#stream.resume()
    this.#runHandlers()
  }

  #runHandlers(): void {
    while (!this.#isPaused && this.isOpen) {
      const { waitMs } = this.#bucket
      if (waitMs > 0) {
        this.#isPaused = true
        setTimeout(() => this.#resume(), waitMs).unref()
        break
      }
      const handler = this.#handlerQueue.shift()
      if (!handler) return
      const startMs = performance.now()
      handler()
      this.#bucket.consume((performance.now() - startMs) / HANDLER_MS_PER_TOKEN)
    }
    if (this.isOpen) this.#stream.pause()
  }
}

export function sumBufferedBytes(connections: Iterable<ClientConnection>): number {
  return Iterator.from(connections).reduce((sum, { bufferedBytes }) => sum + bufferedBytes, 0)
}
