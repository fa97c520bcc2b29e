import type { RequestListener } from 'node:http'
import * as v from 'valibot'
import { GiB, LIMITS, MiB, TabcastError } from '#protocol'
import { createRateLimitedLogger, type TrackerLogger } from './logger.ts'

/** The limits of one tracker process. A classroom behind one address reaches none of the defaults. */
export interface TrackerLimits {
  connections: number
  /** Limits both the open connections and the new connections in five seconds. */
  connectionsPerAddress: number
  /** Rooms with at least one tab. */
  rooms: number
  tabsPerRoom: number
  broadcastsPerRoom: number
  /** Above this, the oldest are deleted, and unknown broadcasts from before them are no longer accepted. */
  tombstonesPerRoom: number
  /** Per tab; a large or expensive message counts as several. Enforced by backpressure, so none is lost. */
  messagesPerSecond: number
  /** The rate at which each tab may send through the relay. */
  relayBytesPerSecond: number
  /** The STUN requests answered for each source address. */
  stunRequestsPerSecond: number
  /** Memory for one room's records, manifests and piece locations. */
  roomBytes: number
  /** The same, for all rooms together. */
  memoryBytes: number
  /** Memory for buffered messages. Above this, the connections with the largest buffers are closed. */
  bufferBytes: number
  /** The quota of `dataDirectory`. */
  diskBytes: number
  /** Stored records are deleted once their room has had no tab for this long. With `dataDirectory`, downtime does not count. */
  abandonedRoomDays: number
}

/** The defaults of the `limits` option. */
export const DEFAULT_TRACKER_LIMITS: Readonly<TrackerLimits> = {
  connections: 20_000,
  connectionsPerAddress: LIMITS.tabsPerRoom,
  rooms: 10_000,
  tabsPerRoom: LIMITS.tabsPerRoom,
  broadcastsPerRoom: LIMITS.broadcastsPerRoom,
  tombstonesPerRoom: LIMITS.tombstonesPerRoom,
  messagesPerSecond: 10_000,
  relayBytesPerSecond: 128 * MiB,
  stunRequestsPerSecond: 1000,
  roomBytes: 256 * MiB,
  memoryBytes: 1 * GiB,
  bufferBytes: 512 * MiB,
  diskBytes: 1 * GiB,
  abandonedRoomDays: 30,
}

/** The options of both `attachTracker` and `startTracker`. */
export interface TrackerOptions {
  /** The path of the tracker's URL, such as `/team`. */
  prefix?: string
  /** Origins whose pages may connect, such as `https://app.example.com`. Default: any. */
  origins?: string[]
  /** The hosts in the tabs' tracker URLs. Default: those of the TLS certificate, or else the `Host` header. */
  hostnames?: string[]
  /** If set, creating a room requires one of these as the `token` option of `connect`. */
  tokens?: string[]
  /** Take a tab's address from the last entry of `X-Forwarded-For`. Only behind a proxy that sets it. */
  trustProxy?: boolean
  /** `stun:` URLs for tabs to use, or `false` for none. By default `startTracker` is the STUN server itself. */
  stun?: string[] | false
  /** `turn:` or `turns:` URLs, and coturn's `static-auth-secret`, from which short-lived credentials are derived. */
  turn?: { urls: string[]; secret: string }
  /** Persists records in this directory, so that they outlive every tab and the process. */
  dataDirectory?: string
  /** Persists records at this `redis://` or `rediss://` URL instead, shared by several processes. */
  redis?: string
  limits?: Partial<TrackerLimits>
  /** Default: no logging. */
  logger?: TrackerLogger
}

/** The options of `startTracker`. */
export interface ServerOptions extends TrackerOptions {
  /** 0 selects a free port. */
  port: number
  /** The address to listen on. Default: loopback. `0.0.0.0` opens the tracker to the network. */
  host?: string
  /** PEM, for serving HTTPS. */
  tls?: { cert: string | Uint8Array; key: string | Uint8Array }
  /** Serves the files of this directory too. */
  staticDirectory?: string
  /** Handles the GET requests under `prefix` that match no route or file, with the prefix removed. */
  fallback?: RequestListener
  /** Serves Prometheus metrics at `<prefix>/metrics`. */
  metrics?: boolean
}

const NonEmptyStringSchema = v.pipe(v.string(), v.nonEmpty('expected a non-empty string'))
const createPatternSchema = (pattern: RegExp, example: string) =>
  v.pipe(v.string(), v.regex(pattern, `expected a value such as ${example}`))

/** Options whose values must not appear in an error message. */
const SECRET_OPTIONS = /^(tokens|turn|redis)/

const OptionsSchema = v.object({
  prefix: v.pipe(
    v.optional(createPatternSchema(/^\/?([\w~-][\w.~-]*(\/|$))*$/, '/team/tracker'), ''),
    v.transform((path) => path.replace(/^\/?/, '/').replace(/\/$/, '')),
  ),
  origins: v.optional(
    v.array(
      v.pipe(
        createPatternSchema(/^[\w+.-]+:\/\/[^/*\s]+\/?$/, 'https://app.example.com'),
        v.url(),
        v.transform((origin) => new URL(origin)),
        v.transform(({ protocol, host }) => `${protocol}//${host}`),
      ),
    ),
  ),
  hostnames: v.optional(
    v.array(
      v.pipe(
        createPatternSchema(/^([^\s/:*@?#]+|\[[\da-f:]+\])$/i, 'tracker.example.com'),
        v.transform((hostname) => URL.parse(`http://${hostname}`)?.hostname ?? hostname),
      ),
    ),
  ),
  tokens: v.optional(v.array(NonEmptyStringSchema)),
  trustProxy: v.optional(v.boolean(), false),
  stun: v.pipe(
    v.optional(v.unknown()),
    v.transform((stun) => (stun === false ? [] : stun)),
    v.optional(v.array(createPatternSchema(/^stuns?:[^\s/]+$/, 'stun:stun.example.com:3478'))),
  ),
  turn: v.optional(
    v.object({
      urls: v.pipe(
        v.array(createPatternSchema(/^turns?:[^\s/]+$/, 'turn:turn.example.com:3478')),
        v.nonEmpty(),
      ),
      secret: NonEmptyStringSchema,
    }),
  ),
  dataDirectory: v.optional(NonEmptyStringSchema),
  redis: v.optional(createPatternSchema(/^rediss?:\/\//, 'redis://localhost:6379')),
  limits: v.optional(
    v.strictObject(
      v.entriesFromList(
        Object.keys(DEFAULT_TRACKER_LIMITS),
        v.optional(v.pipe(v.number(), v.gtValue(0, 'expected a number above 0'))),
      ),
      `no such limit; expected one of ${Object.keys(DEFAULT_TRACKER_LIMITS).join(', ')}`,
    ),
    {},
  ),
})

/** The validated options, with defaults applied. */
export type TrackerConfig = Omit<v.InferOutput<typeof OptionsSchema>, 'limits'> & {
  limits: TrackerLimits
  logger: TrackerLogger
  /** The UDP port of the built-in STUN responder, once it listens. */
  stunPort?: number
}

export function parseTrackerOptions(options: TrackerOptions): TrackerConfig {
  const { success, output, issues } = v.safeParse(OptionsSchema, options)
  if (!success) {
    const [issue] = issues
    const path = v.getDotPath(issue) ?? ''
    const received = SECRET_OPTIONS.test(path) ? '' : `, received ${issue.received}`
    const message =
      issue.kind === 'schema' && issue.expected !== 'never' ? `expected ${issue.expected}` : issue.message
    throw new TabcastError('bad-argument', `Invalid tracker option "${path}": ${message}${received}.`)
  }
  if (output.dataDirectory && output.redis) {
    throw new TabcastError(
      'bad-argument',
      'The tracker options dataDirectory and redis are mutually exclusive.',
    )
  }
  const overrides = Object.entries(output.limits).filter(([, limit]) => limit !== undefined)
  const limits = { ...DEFAULT_TRACKER_LIMITS, ...Object.fromEntries(overrides) }
  return { ...output, limits, logger: createRateLimitedLogger(options.logger) }
}
