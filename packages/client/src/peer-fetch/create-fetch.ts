import { decodeUrlPath } from '#http'
import { TabcastError } from '#protocol'
import type { Mesh } from '../mesh.ts'
import { assertArgument, describeValue } from '../options.ts'
import { VersionServer } from './version-server.ts'

export interface PeerFetchOptions {
  mesh: Mesh
  /** The name under which the folder at `baseUrl`, or one `File` in it, is published. */
  name: string
  /** The URL of the directory that has the same files. */
  baseUrl: string | URL
  /** Receives the requests that the room does not answer. Default: the global `fetch`. */
  fetch?: typeof fetch
}

export interface PeerFetch {
  (input: string | URL | Request, init?: RequestInit): Promise<Response>
  /** The option, resolved and with a trailing slash. */
  readonly baseUrl: string
}

/** Counted from the first request, so that an unreachable tracker delays a page once, not once per request. */
const RECORD_TIMEOUT_MS = 300
/** These refer to the server's own validators, which the broadcast lacks. */
const CONDITIONAL_HEADERS = [
  'If-Match',
  'If-None-Match',
  'If-Modified-Since',
  'If-Unmodified-Since',
  'If-Range',
]

/**
 * Returns a `fetch` that answers `GET` and `HEAD` requests under `baseUrl` from the newest version of `name`, with
 * verified bytes. It sends every other request to the network, and also those that the room cannot answer in time.
 *
 * @example
 * const peerFetch = createFetch({ mesh, name: 'models', baseUrl: 'https://cdn.example.com/models/' })
 * const response = await peerFetch('https://cdn.example.com/models/weights.bin')
 */
export function createFetch(options: PeerFetchOptions): PeerFetch {
  const { mesh, name, baseUrl, fetch: fetchFromNetwork } = parsePeerFetchOptions(options)
  let recordDeadlineMs: number | undefined
  let server: VersionServer | undefined

  async function fetchFromRoom(request: Request): Promise<Response | undefined> {
    const path = getFilePath(request.url, baseUrl)
    if (path === undefined || !isAnswerable(request)) return undefined
    recordDeadlineMs ??= performance.now() + RECORD_TIMEOUT_MS
    const timeoutMs =
      mesh.state === 'offline' ? 0 : Math.max(0, Math.floor(recordDeadlineMs - performance.now()))
    const broadcast = await mesh.latest(name, {
      signal: AbortSignal.any([request.signal, AbortSignal.timeout(timeoutMs)]),
    })
    if (server?.broadcastId !== broadcast.id) server = new VersionServer(mesh, broadcast, baseUrl)
    const response = await server.respond(path, request)
    return response && Object.defineProperty(response, 'url', { value: request.url.replace(/#.*/, '') })
  }

  async function peerFetch(input: string | URL | Request, init?: RequestInit): Promise<Response> {
    // Constructing a `Request` would consume the body of any other method.
    const isRead = /^(GET|HEAD)$/i.test(init?.method ?? (input instanceof Request ? input.method : 'GET'))
    const response = isRead && (await fetchFromRoom(new Request(input, init)).catch(() => undefined))
    // After an abort, this rejects with the signal's reason.
    return response || fetchFromNetwork(input, init)
  }

  return Object.assign(peerFetch, { baseUrl })
}

/** Returns `undefined` for a URL outside `baseUrl`, or with a query, which may select other content. */
function getFilePath(url: string, baseUrl: string): string | undefined {
  const encodedPath = url.slice(baseUrl.length).replace(/#.*/, '')
  return url.startsWith(baseUrl) && !/\?|%2f/i.test(encodedPath) ? decodeUrlPath(encodedPath) : undefined
}

function isAnswerable({ cache, integrity, headers }: Request): boolean {
  return cache !== 'no-store' && !integrity && !CONDITIONAL_HEADERS.some((header) => headers.has(header))
}

function parsePeerFetchOptions(options: PeerFetchOptions): Required<PeerFetchOptions> & { baseUrl: string } {
  const { mesh, name, baseUrl, fetch = globalThis.fetch, ...unknownOptions } = { ...options }
  const createError = (option: string, expected: string, received: unknown) =>
    new TabcastError(
      'bad-argument',
      `Invalid option ${option}: expected ${expected}, received ${describeValue(received)}.`,
    )
  const [unknownKey] = Object.keys(unknownOptions)
  if (unknownKey) throw createError('key', 'any of mesh, name, baseUrl, fetch', unknownKey)
  if (typeof mesh?.latest !== 'function') throw createError('mesh', 'the result of await connect()', mesh)
  assertArgument('name', name)
  if (typeof fetch !== 'function') throw createError('fetch', 'a function', fetch)
  const url = baseUrl ? URL.parse(baseUrl, globalThis.document?.baseURI ?? globalThis.location?.href) : null
  if (!url || !/^https?:\/\/[^?#]*$/.test(url.href))
    throw createError('baseUrl', 'an HTTP or HTTPS URL without a query or fragment', baseUrl)
  return { mesh, name, baseUrl: url.href.replace(/\/?$/, '/'), fetch }
}
