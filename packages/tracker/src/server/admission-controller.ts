import { type IncomingMessage, STATUS_CODES } from 'node:http'
import { RateLimiterMemory } from 'rate-limiter-flexible'
import type { EndpointStatus } from '#protocol'
import type { TrackerMetrics } from '../metrics.ts'
import type { TrackerConfig } from '../options.ts'

const RATE_WINDOW_SECONDS = 5
const STATUS_BY_REASON = { upgrade: 400, origin: 403, address: 429, rate: 429, full: 503 }
type RejectionReason = keyof typeof STATUS_BY_REASON

/** Accepts or rejects WebSocket upgrades. CORS does not apply to WebSockets, so the origin is checked here. */
export class AdmissionController {
  readonly #config: TrackerConfig
  readonly #metrics: TrackerMetrics
  readonly #connectionCountByAddress = new Map<string, number>()
  readonly #rateLimiter: RateLimiterMemory
  #connectionCount = 0

  constructor(config: TrackerConfig, metrics: TrackerMetrics) {
    this.#config = config
    this.#metrics = metrics
    const points = Math.min(config.limits.connectionsPerAddress, Number.MAX_SAFE_INTEGER)
    this.#rateLimiter = new RateLimiterMemory({ points, duration: RATE_WINDOW_SECONDS })
    metrics.addGauge('connections', 'Open connections.', () => this.#connectionCount)
  }

  /** Counts the connection until its socket closes, or sends an error response and returns `false`. */
  async admitConnection(request: IncomingMessage): Promise<boolean> {
    const { socket, headers } = request
    const address = this.#getClientAddress(request)
    const { consumedPoints } = await this.#rateLimiter.penalty(address)
    const reason = this.#getRejectionReason(request.url ?? '', headers.origin, address, consumedPoints)
    if (socket.destroyed) return false
    if (reason) {
      this.#metrics.rejectedConnections.inc({ reason })
      this.#config.logger.warn({ address, origin: headers.origin, reason }, 'connection refused')
      const status = STATUS_BY_REASON[reason]
      socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\nConnection: close\r\n\r\n`, () =>
        socket.destroy(),
      )
      return false
    }
    this.#updateConnectionCount(address, 1)
    socket.once('close', () => this.#updateConnectionCount(address, -1))
    return true
  }

  /** Returns what `admitConnection` would decide for a page of `origin` at the address of `request`. */
  async diagnoseConnection(request: IncomingMessage, origin: string | undefined): Promise<EndpointStatus> {
    const address = this.#getClientAddress(request)
    const attemptCount = (await this.#rateLimiter.get(address))?.consumedPoints ?? 0
    return { tabcast: this.#getRejectionReason('', origin, address, attemptCount) ?? 'ok' }
  }

  #getRejectionReason(
    url: string,
    origin: string | undefined,
    address: string,
    attemptCount: number,
  ): RejectionReason | undefined {
    const { origins, limits } = this.#config
    // engine.io would move session `sid` to this socket, where its `ClientConnection` enforces no limits.
    if (new URL(url, 'ws://tracker').searchParams.has('sid')) return 'upgrade'
    // Only browsers send an Origin header. Other clients could forge one, so requiring it would add nothing.
    if (origins && origin !== undefined && !origins.includes(origin)) return 'origin'
    if (this.#connectionCount >= limits.connections) return 'full'
    if ((this.#connectionCountByAddress.get(address) ?? 0) >= limits.connectionsPerAddress) return 'address'
    if (attemptCount > this.#rateLimiter.points) return 'rate'
  }

  #getClientAddress({ headers, socket }: IncomingMessage): string {
    const forwardedFor = this.#config.trustProxy ? headers['x-forwarded-for'] : undefined
    return forwardedFor?.toString().split(',').at(-1)?.trim() ?? socket.remoteAddress ?? ''
  }

  #updateConnectionCount(address: string, delta: 1 | -1): void {
    const count = (this.#connectionCountByAddress.get(address) ?? 0) + delta
    if (count > 0) this.#connectionCountByAddress.set(address, count)
    else this.#connectionCountByAddress.delete(address)
    this.#connectionCount += delta
  }
}
