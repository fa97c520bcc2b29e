import QuickLRU from 'quick-lru'
import { type Bytes, type FileEntry, KiB, type Milliseconds, TabcastError } from '#protocol'
import { sleep } from '../operation.ts'
import { RequestLimiter } from './request-limiter.ts'

/** A server that cannot send a range of a file, as when it compresses it, may send all of a file up to this size. */
const MAX_RANGELESS_FILE_BYTES = 256 * KiB
const MAX_CACHED_REDIRECTS = 1000
const RETRYABLE_STATUSES = [408, 429, 500, 502, 503, 504]

/** `path` is empty if the mirror's URL is that of the file itself. */
export type MirrorFile = Pick<FileEntry, 'path' | 'length'>

export interface RangeRead {
  readonly file: MirrorFile
  readonly start: number
  /** Exclusive. A range that ends with the file also verifies the file's size. */
  readonly end: number
  /** Receives the range in order, each byte once however many requests it takes. */
  write(chunk: Bytes): void
  /** Checked before each request. If it returns true, the read resolves incomplete. */
  isObsolete?(): boolean
}

export interface RangeFetcherOptions {
  readonly fetch: typeof fetch
  /** Reads fail when the server has sent no content for this long, or asks for a longer pause. */
  readonly timeoutMs: Milliseconds
}

/** A failure that a later request may not have. `response` is missing after a network or CORS error. */
class TransientMirrorError extends TabcastError {
  readonly response: Response | undefined

  constructor({ message, cause }: TabcastError, response?: Response) {
    super('mirror', message, { cause })
    this.response = response
  }
}

/** Reads byte ranges of the files under one URL, with the retries and the checks that real CDNs need. */
export class RangeFetcher {
  readonly #fetch: typeof fetch
  readonly #baseUrl: string
  readonly #timeoutMs: Milliseconds
  readonly #limiter = new RequestLimiter()
  /** By path. A redirect typically costs a rate-limited request to an API that signs a temporary URL. */
  readonly #redirectTargets = new QuickLRU<string, string>({ maxSize: MAX_CACHED_REDIRECTS })
  #controller = new AbortController()
  #compressesRanges = false
  #lastRefusal: TransientMirrorError | undefined
  #lastByteAtMs = Number.NEGATIVE_INFINITY
  #activeRequestCount = 0
  #idleTimer: ReturnType<typeof setTimeout> | undefined

  constructor(baseUrl: string, { fetch, timeoutMs }: RangeFetcherOptions) {
    this.#fetch = fetch
    this.#baseUrl = baseUrl
    this.#timeoutMs = timeoutMs
  }

  async read(range: RangeRead): Promise<void> {
    const { signal } = this.#controller
    const cursor = { offset: range.start }
    const queuedAtMs = performance.now()
    await this.#limiter.run(async () => {
      while (cursor.offset < range.end && !range.isObsolete?.()) {
        await this.#waitForPause(queuedAtMs, signal)
        await this.#request(range, cursor, signal).catch((error) => this.#handleError(error, signal))
      }
    })
  }

  /** Rejects the active and queued reads with `reason`. */
  abort(reason?: unknown): void {
    this.#controller.abort(reason)
    this.#controller = new AbortController()
  }

  clearRedirects(): void {
    this.#redirectTargets.clear()
  }

  /** The message omits the URL's query, which may hold a signature. */
  createError(path: string, problem: string, cause?: unknown): TabcastError {
    const { origin, pathname } = this.#getUrl(path)
    return new TabcastError('mirror', `The mirror at ${origin}${pathname} ${problem}.`, { cause })
  }

  async #waitForPause(queuedAtMs: Milliseconds, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted()
    while (this.#limiter.remainingPauseMs > 0) {
      const deadlineMs = Math.max(queuedAtMs, this.#lastByteAtMs) + this.#timeoutMs
      if (performance.now() + this.#limiter.remainingPauseMs > deadlineMs) throw this.#lastRefusal
      await sleep(Math.ceil(this.#limiter.remainingPauseMs), signal)
    }
  }

  /** Returns if the request should be repeated, and throws otherwise. */
  #handleError(error: unknown, signal: AbortSignal): void {
    signal.throwIfAborted()
    if (!(error instanceof TransientMirrorError)) throw error
    // A browser reports a 429 without CORS headers as a network error. So that is retried while the server is up.
    const isServerUp = performance.now() - this.#lastByteAtMs < this.#timeoutMs
    if (!error.response && !isServerUp) throw error
    this.#lastRefusal = error
    this.#limiter.recordRefusal(error.response?.headers.get('Retry-After') ?? null)
  }

  /** Sends one request for the rest of `range`, and advances `cursor` over the bytes that it yields. */
  async #request(range: RangeRead, cursor: { offset: number }, signal: AbortSignal): Promise<void> {
    const { file, end } = range
    const isSmallFile = file.length <= MAX_RANGELESS_FILE_BYTES
    // Without a Range header the server may compress the response.
    const omitsRange = (cursor.offset === 0 && end === file.length) || (this.#compressesRanges && isSmallFile)
    const rangeHeader = omitsRange
      ? undefined
      : `bytes=${cursor.offset}-${end === file.length ? '' : end - 1}`
    let response: Response | undefined
    if (this.#activeRequestCount++ === 0) this.#resetIdleTimer()
    try {
      response = await this.#fetchViaCachedRedirect(file.path, rangeHeader, signal)
      if (rangeHeader && isSmallFile && isCompressedRange(response)) {
        this.#compressesRanges = true
        return
      }
      const bodyOffset = this.#getBodyOffset(response, file, cursor.offset, rangeHeader)
      await this.#readBody(response, bodyOffset, range, cursor)
      this.#limiter.recordSuccess()
    } finally {
      if (response && !response.bodyUsed) response.body?.cancel().catch(() => {})
      if (--this.#activeRequestCount === 0) clearTimeout(this.#idleTimer)
    }
  }

  async #fetchViaCachedRedirect(
    path: string,
    rangeHeader: string | undefined,
    signal: AbortSignal,
  ): Promise<Response> {
    // Browsers reject a call of `fetch` as a method of another object.
    const fetch = this.#fetch
    const init: RequestInit = {
      headers: rangeHeader ? { Range: rangeHeader } : {},
      // Chromium's cache would serialize the requests for one URL.
      cache: 'no-store',
      credentials: 'omit',
      referrerPolicy: 'no-referrer',
      signal,
    }
    const target = this.#redirectTargets.get(path)
    if (target) {
      const response = await fetch(target, init).catch(() => undefined)
      if (response && (response.ok || RETRYABLE_STATUSES.includes(response.status))) return response
      response?.body?.cancel().catch(() => {})
      this.#redirectTargets.delete(path)
    }
    const response = await fetch(this.#getUrl(path), init).catch((cause) => {
      // Node states the cause, such as ECONNREFUSED or CERT_HAS_EXPIRED. Browsers hide it.
      const problem = cause.cause?.code
        ? `cannot be reached (${cause.cause.code}). Check it and the network`
        : 'is down, or does not allow this origin. Check it, and its Access-Control-Allow-Origin header'
      throw new TransientMirrorError(this.createError(path, problem, cause))
    })
    if (response.redirected && response.ok) this.#redirectTargets.set(path, response.url)
    return response
  }

  /**
   * Checks the status and headers, and returns the file offset at which the body starts. CORS may hide
   * `Content-Range` and `Content-Encoding`; the body is then assumed to be as requested.
   */
  #getBodyOffset(
    response: Response,
    { path, length }: MirrorFile,
    requestedStart: number,
    rangeHeader: string | undefined,
  ): number {
    const { status, headers } = response
    const fail = (problem: string) => this.createError(path, problem)
    if (RETRYABLE_STATUSES.includes(status)) {
      const retryAfter = headers.has('Retry-After') ? ` (Retry-After: ${headers.get('Retry-After')})` : ''
      throw new TransientMirrorError(
        fail(`responds with status ${status}${retryAfter}. Check its load and rate limit`),
        response,
      )
    }
    if (status === 200) {
      if (!rangeHeader || length <= MAX_RANGELESS_FILE_BYTES) return 0
      throw fail(
        `responds to "Range: ${rangeHeader}" with status 200 and Content-Type ${headers.get('Content-Type')}. Check that the file is there, and that the server honours Range and does not compress it`,
      )
    }
    if (isCompressedRange(response)) {
      throw fail(
        `sends ranges with Content-Encoding: ${headers.get('Content-Encoding')}. Serve the file uncompressed`,
      )
    }
    if (status === 416)
      throw fail(`has fewer than the published ${length} bytes. Upload the published version`)
    if (status !== 206)
      throw fail(`responds with status ${status}. Check that the published version is there`)

    const contentRange = headers.get('Content-Range')
    if (contentRange === null) return requestedStart
    const [, first, last, total] = (/^bytes (\d+)-(\d+)\/(?:(\d+)|\*)$/i.exec(contentRange) ?? []).map(Number)
    if (total && total !== length)
      throw fail(`has ${total} bytes, expected ${length}. Upload the published version`)
    // Some caches round a range to their block size, which does no harm if it still covers the first byte.
    if (first !== undefined && first <= requestedStart && requestedStart <= Number(last)) return first
    throw fail(
      `responds to "Range: ${rangeHeader}" with "Content-Range: ${contentRange}". Check the server and its caches`,
    )
  }

  /** Reads at most one chunk past the end of `range`, whatever the server sends. */
  async #readBody(
    response: Response,
    bodyOffset: number,
    range: RangeRead,
    cursor: { offset: number },
  ): Promise<void> {
    const { file, end } = range
    const createSizeError = (size: string) =>
      this.createError(
        file.path,
        `has ${size} bytes of type ${response.headers.get('Content-Type')}, expected ${file.length}. Upload the published version`,
      )
    const reader = (response.body ?? new Blob().stream()).getReader()
    const initialOffset = cursor.offset
    let position = bodyOffset
    // The last chunk of a file is withheld until the end of the body confirms the file's size.
    let finalChunk: Bytes | undefined
    try {
      while (position <= end) {
        const { value } = await reader.read().catch((cause) => {
          const problem =
            'broke off a response, or sent one that does not match its Content-Encoding. Check it and the network'
          throw new TransientMirrorError(this.createError(file.path, problem, cause))
        })
        if (!value) break
        const chunk = value.subarray(Math.max(0, cursor.offset - position), Math.max(0, end - position))
        position += value.length
        if (position > file.length) throw createSizeError(`more than ${file.length}`)
        this.#resetIdleTimer()
        if (chunk.length === 0) continue
        if (cursor.offset + chunk.length === file.length) finalChunk = chunk
        else this.#deliver(chunk, range, cursor)
      }
    } finally {
      reader.cancel().catch(() => {})
    }
    if (finalChunk) this.#deliver(finalChunk, range, cursor)
    // After a 206 that is shorter than requested, the next request continues the range.
    const isTruncated = response.status === 200 ? cursor.offset < end : cursor.offset === initialOffset
    if (isTruncated) throw createSizeError(String(position))
  }

  #deliver(chunk: Bytes, range: RangeRead, cursor: { offset: number }): void {
    cursor.offset += chunk.length
    this.#lastByteAtMs = performance.now()
    range.write(chunk)
  }

  /** One timer for all requests, since the browser may queue some of them behind the others. */
  #resetIdleTimer(): void {
    clearTimeout(this.#idleTimer)
    const problem = `has sent nothing for ${this.#timeoutMs} ms. Check it and the network`
    this.#idleTimer = setTimeout(() => this.abort(this.createError('', problem)), this.#timeoutMs)
  }

  #getUrl(path: string): URL {
    const url = new URL(this.#baseUrl)
    if (path)
      url.pathname = url.pathname.replace(/\/?$/, '/') + path.split('/').map(encodeURIComponent).join('/')
    return url
  }
}

/** The offsets of such a response refer to the compressed file, and a part of that cannot be decoded. */
function isCompressedRange({ status, headers }: Response): boolean {
  return (status === 206 || status === 416) && (headers.get('Content-Encoding') ?? 'identity') !== 'identity'
}
