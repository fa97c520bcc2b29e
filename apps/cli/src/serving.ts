/** Runs a tracker and the demo until the process receives a stop signal. */
import { readFile } from 'node:fs/promises'
import { join, resolve } from 'node:path'
import { destination, type Logger, pino, stdTimeFunctions } from 'pino'
import { defaultDirectory } from 'tabcast/node'
import { DEFAULT_TRACKER_LIMITS, type ServerOptions, startTracker } from 'tabcast/tracker'
import { formatBytes, MiB, TabcastError } from '#protocol'
import { getNetworkUrls, startDemoServer } from './demo-server.ts'
import { stopRequested } from './exit.ts'
import { escapeUnprintable, formatCount, printEvent } from './terminal.ts'

const WILDCARD_ADDRESS = '0.0.0.0'

export interface ServeFlags
  extends Pick<ServerOptions, 'port' | 'host' | 'prefix' | 'trustProxy' | 'origins' | 'tokens'>,
    Pick<ServerOptions, 'hostnames' | 'stun' | 'redis' | 'limits' | 'metrics'> {
  lan?: true
  tlsCert?: string
  tlsKey?: string
  noDemo?: true
  noStun?: true
  turn?: string[]
  turnSecret?: string
  relayRate?: number
  data?: string
  quota?: number
  noData?: true
  expiryDays?: number
  json?: true
  logLevel?: string
}

export async function runServer(flags: ServeFlags, demoDirectory: string): Promise<void> {
  const options = await createServerOptions(flags)
  const server = await (flags.noDemo
    ? startTracker(options)
    : startDemoServer({ ...options, staticDirectory: demoDirectory }))
  if (!flags.json) {
    const instruction = flags.noDemo ? `Tabs connect to ${server.url}` : `Open ${server.url} in a few tabs.`
    printEvent(
      'listening',
      {},
      `Tabcast is running. ${instruction}`,
      describeAddresses(server.url, options),
      describePersistence(options),
    )
  }
  await stopRequested
  await server.close()
}

async function createServerOptions(flags: ServeFlags): Promise<ServerOptions> {
  const { tlsCert, tlsKey, turn, turnSecret, data, redis, noData, quota } = flags
  assertArgument(!tlsCert === !tlsKey, 'Expected --tls-cert and --tls-key together.')
  assertArgument(!turn === !turnSecret, 'Expected --turn and --turn-secret together.')
  assertArgument(
    [data, redis, noData].filter(Boolean).length <= 1,
    'Expected only one of --data, --redis and --no-data.',
  )
  assertArgument(
    !(quota && (redis || noData)),
    '--quota applies only to a data directory. For Redis, set maxmemory.',
  )
  assertArgument(!(flags.stun && flags.noStun), 'Expected only one of --stun and --no-stun.')
  const { port, prefix, trustProxy, origins, hostnames, tokens, metrics } = flags
  return {
    ...{ port, prefix, trustProxy, origins, hostnames, tokens, metrics, redis },
    stun: flags.noStun ? false : flags.stun,
    host: flags.host ?? (flags.lan && WILDCARD_ADDRESS),
    tls: tlsCert && tlsKey ? { cert: await readPem(tlsCert), key: await readPem(tlsKey) } : undefined,
    turn: turn && turnSecret ? { urls: turn, secret: turnSecret } : undefined,
    dataDirectory: redis || noData ? undefined : resolve(data ?? join(defaultDirectory(), 'tracker')),
    limits: {
      relayBytesPerSecond: flags.relayRate,
      diskBytes: quota,
      abandonedRoomDays: flags.expiryDays,
      ...flags.limits,
    },
    logger: createLogger(flags),
  }
}

function assertArgument(condition: boolean, message: string): void {
  if (!condition) throw new TabcastError('bad-argument', message)
}

function readPem(path: string): Promise<Buffer> {
  return readFile(path).catch((cause) => {
    throw new TabcastError('bad-argument', `Cannot read ${path} for TLS: ${cause.message}`, { cause })
  })
}

function createLogger({ json, logLevel = json ? 'info' : 'warn' }: ServeFlags): Logger {
  // A write error in the log, as on a full disk, must not stop the server.
  const output = destination({ sync: true, maxLength: 1 * MiB }).on('error', () => {})
  return pino(
    {
      level: logLevel,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
      hooks: { streamWrite: (line) => `${escapeUnprintable(json ? line.trimEnd() : formatLogLine(line))}\n` },
    },
    output,
  )
}

function formatLogLine(line: string): string {
  const { time, level, msg, pid: _pid, hostname: _hostname, ...fields } = JSON.parse(line)
  const pairs = Object.entries(fields).map(([name, value]) => `${name}=${JSON.stringify(value)}`)
  return [time, `${level}:`, msg, ...pairs].join(' ')
}

function describeAddresses(url: string, { host }: ServerOptions): string {
  const urls = getNetworkUrls(url, host)
  if (urls.length > 0) return `Other machines reach it at ${urls.join(' or ')}`
  if (host === WILDCARD_ADDRESS) return 'This machine has no network address yet.'
  return 'Only this machine can connect. For others, add --lan (npm start -- --lan).'
}

function describePersistence({ dataDirectory, redis, limits = {} }: ServerOptions): string {
  const {
    diskBytes = DEFAULT_TRACKER_LIMITS.diskBytes,
    abandonedRoomDays = DEFAULT_TRACKER_LIMITS.abandonedRoomDays,
  } = limits
  if (!dataDirectory && !redis) return "A room's records are deleted when its last tab leaves."
  const location = redis ? 'Redis' : `${dataDirectory} (up to ${formatBytes(diskBytes)})`
  return `Records are kept in ${location}, until their room has had no tab for ${formatCount(abandonedRoomDays, 'day')}.`
}
