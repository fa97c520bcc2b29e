import { lookup } from 'mrmime'
import { type ByteRange, parseRange } from './range.ts'

interface HttpFile {
  readonly size: number
  /** Sent in addition to the length and range headers. */
  readonly headers: Record<string, string>
  openRange(range: ByteRange): ReadableStream<Uint8Array> | Promise<ReadableStream<Uint8Array>>
}

/** Answers a `GET` or `HEAD` request for `file` as a static server does: with 200, 206 or 416. */
export async function createFileResponse(
  request: { method: string; range: string | null },
  { size, headers, openRange }: HttpFile,
): Promise<Response> {
  const range = parseRange(request.range, size)
  if (range === 'unsatisfiable')
    return new Response(null, { status: 416, headers: { 'Content-Range': `bytes */${size}` } })
  const { start, end } = range ?? { start: 0, end: size }
  return new Response(request.method === 'HEAD' ? null : await openRange({ start, end }), {
    status: range ? 206 : 200,
    headers: {
      ...headers,
      'Content-Length': String(end - start),
      'Accept-Ranges': 'bytes',
      ...(range && { 'Content-Range': `bytes ${start}-${end - 1}/${size}` }),
    },
  })
}

/** Returns `type` if it is a valid header value, or else the type of the extension of `path`. */
export function getContentType({ type, path }: { type: string; path: string }): string {
  if (/^[ -~]+$/.test(type)) return type
  // mrmime indexes a plain object, so the extension "constructor" yields a function.
  const extensionType: unknown = lookup(path)
  return typeof extensionType === 'string' ? extensionType : 'application/octet-stream'
}

/** Returns `undefined` if the percent-encoding is malformed. */
export function decodeUrlPath(encodedPath: string): string | undefined {
  try {
    return decodeURIComponent(encodedPath)
  } catch {
    return undefined
  }
}
