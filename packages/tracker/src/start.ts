import { createPrivateKey, X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { createServer, type Server } from 'node:http'
import { createServer as createHttpsServer } from 'node:https'
import { type AddressInfo, isIPv6 } from 'node:net'
import { collectDefaultMetrics } from 'prom-client'
import { TabcastError } from '#protocol'
import { attachToServer } from './attach.ts'
import { TrackerMetrics } from './metrics.ts'
import { parseTrackerOptions, type ServerOptions } from './options.ts'
import { AdmissionController } from './server/admission-controller.ts'
import { createRequestListener } from './server/http-routes.ts'
import { type StunResponder, startStunResponder } from './server/stun-responder.ts'

const LOOPBACK_ADDRESS = '127.0.0.1'
/** After a restart, every tab reconnects within a few seconds. */
const LISTEN_BACKLOG = 4096

/** A running tracker. */
export interface Tracker {
  /** The `tracker` option of `connect`, for tabs on this machine. */
  readonly url: string
  /** Stops listening, disconnects the tabs, which then reconnect, and flushes pending writes. */
  close(): Promise<void>
}

/**
 * Starts a tracker on its own server, with a health check at `<prefix>/healthz` and STUN on the same UDP port.
 *
 * @example
 * const tracker = await startTracker({ port: 4700, dataDirectory: './tabcast-data' })
 * const mesh = await connect({ tracker: tracker.url, key })
 */
export async function startTracker(options: ServerOptions): Promise<Tracker> {
  const { port, host = LOOPBACK_ADDRESS, tls } = options
  const config = parseTrackerOptions(options)
  const { prefix, dataDirectory, limits, logger } = config
  // Node treats a missing port as any port, and an empty host as every interface.
  if (!Number.isInteger(port)) {
    throw new TabcastError(
      'bad-argument',
      `Invalid tracker option "port": expected an integer, received ${port}.`,
    )
  }
  if (host === '') {
    throw new TabcastError('bad-argument', 'Invalid tracker option "host": expected an address, received "".')
  }
  const metrics = new TrackerMetrics()
  const server = tls ? createTlsServer(tls) : createServer()
  const admission = new AdmissionController(config, metrics)
  const tracker = await attachToServer(server, config, metrics, admission)
  server.on('request', createRequestListener(tracker, admission, { ...options, prefix, logger }))

  try {
    await once(server.listen({ port, host, backlog: LISTEN_BACKLOG }), 'listening')
  } catch (cause) {
    await tracker.close()
    const isInUse = (cause as NodeJS.ErrnoException).code === 'EADDRINUSE'
    const reason = isInUse ? 'another program is using it. Stop that program, or choose another port.' : cause
    throw new TabcastError(
      'bad-argument',
      `The tracker cannot listen on port ${port} of ${host}: ${reason}`,
      {
        cause,
      },
    )
  }
  // Errors such as EMFILE are transient, and must not end the process.
  server.on('error', (err) => logger.error({ err }, 'could not accept a connection'))
  if (options.metrics) collectDefaultMetrics({ register: metrics.registry })

  const address = server.address() as AddressInfo
  let stunResponder: StunResponder | undefined
  if (!config.stun) {
    try {
      stunResponder = await startStunResponder(address, config, metrics)
      config.stunPort = address.port
    } catch (err) {
      logger.warn(
        { err, port: address.port },
        'cannot listen for STUN on UDP; tabs behind NAT will use the relay',
      )
    }
  }

  const url = `${tls ? 'https' : 'http'}://${formatUrlHost(host)}:${address.port}${prefix}`
  logger.info({ url, host, dataDirectory, limits }, 'tracker listening')

  let closePromise: Promise<void> | undefined
  async function closeServer(): Promise<void> {
    const closed = once(server.close(), 'close')
    await Promise.all([tracker.close(), stunResponder?.close()])
    server.closeAllConnections()
    await closed
    logger.info({ url }, 'tracker closed')
  }
  return {
    url,
    close() {
      closePromise ??= closeServer()
      return closePromise
    },
  }
}

function formatUrlHost(host: string): string {
  if (host === '0.0.0.0' || host === '::') return LOOPBACK_ADDRESS
  return isIPv6(host) ? `[${host}]` : host
}

function createTlsServer({ cert, key }: NonNullable<ServerOptions['tls']>): Server {
  try {
    const pem = { cert: Buffer.from(cert), key: Buffer.from(key) }
    // OpenSSL accepts an RSA key for an elliptic-curve certificate, and then fails every handshake.
    if (!new X509Certificate(pem.cert).checkPrivateKey(createPrivateKey(pem.key))) {
      throw new Error('the key does not match the certificate')
    }
    return createHttpsServer(pem)
  } catch (cause) {
    throw new TabcastError(
      'bad-argument',
      `Invalid tracker option "tls": expected a certificate and its private key in PEM. ${cause}`,
      { cause },
    )
  }
}
