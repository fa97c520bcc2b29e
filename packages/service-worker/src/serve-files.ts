import { type Broadcast, type FileInfo, TabcastError, type WaitOptions } from 'tabcast'
import { type ByteRange, createFileResponse, decodeUrlPath, getContentType } from '#http'
import type { RouteMessage } from './messages.ts'
import { createTextResponse, openRoute, type WorkerRoute } from './worker-client.ts'

export interface ServeFilesOptions extends WaitOptions {
  /** Runs the scripts of HTML and SVG documents, with full access to this origin. Default: `false`. */
  allowScripts?: boolean
}

export interface ServedFiles {
  /**
   * The URL of a folder's file or directory. Without `path`: the folder's base URL, which ends in a slash, or the
   * URL of a broadcast that is not a folder.
   */
  url(path?: string): string
  /** Revokes the URLs, and fails the responses in progress. */
  close(): void
}

type ServedFile = Pick<FileInfo, 'path' | 'type' | 'size'>

const CHARSET_SAMPLE_BYTES = 64 * 1024
/** An HTML or CSS encoding declaration, which counts only within the first 1,024 bytes. */
const CHARSET_DECLARATION = /^@charset "|^.{0,1024}<meta\s[^>]*charset\s*=/is

/**
 * Gives a broadcast's files URLs for `<video>`, `<img>`, `<iframe>`, `fetch` and model loaders, for as long as this
 * page is open. Only the requested bytes are fetched. Rejects with `'unavailable'` if there is no service worker.
 *
 * @example
 * const files = await serveFiles(await mesh.latest('lesson'))
 * video.src = files.url('intro.mp4')
 */
export async function serveFiles(
  broadcast: Broadcast,
  { allowScripts = false, signal }: ServeFilesOptions = {},
): Promise<ServedFiles> {
  if (typeof allowScripts !== 'boolean') {
    throw new TabcastError(
      'bad-argument',
      `Invalid option allowScripts: expected a boolean, received ${JSON.stringify(allowScripts)}.`,
    )
  }
  const files = await broadcast.files({ signal })
  const filesByPath = new Map(files.map((file) => [file.path, file]))
  const singleFile =
    broadcast.kind === 'folder' ? undefined : (files[0] ?? { path: '', type: '', size: broadcast.size })
  const singleFileName = singleFile?.path.replace(/^\.+$|\//g, '_')

  async function respond({ path: encodedPath, range }: RouteMessage, route: WorkerRoute): Promise<Response> {
    const path = decodeUrlPath(encodedPath)?.replace(/(^|\/)$/, '$1index.html')
    const file = singleFile ?? filesByPath.get(path ?? '')
    if (!file) return createTextResponse(404, `The broadcast has no file at ${encodedPath}.`)
    const openRange = (byteRange: ByteRange) =>
      broadcast.stream({ path: singleFile ? undefined : file.path, ...byteRange })
    const headers = {
      'Content-Type': await detectContentType(file, openRange),
      ...getSecurityHeaders(route, allowScripts),
    }
    return createFileResponse({ method: 'GET', range }, { size: file.size, headers, openRange })
  }

  const route = await openRoute({ respond }, signal)
  return {
    url(path = singleFileName ?? '') {
      const url = new URL(route.url + path.split('/').map(encodeURIComponent).join('/')).href
      if (url.startsWith(route.url)) return url
      throw new TabcastError(
        'bad-path',
        `Invalid path ${JSON.stringify(path)}: expected one inside the folder.`,
      )
    },
    close: route.close,
  }
}

function getSecurityHeaders(
  { url, redirectsRootUrls }: WorkerRoute,
  allowScripts: boolean,
): Record<string, string> {
  const directives = [
    // Without `allow-same-origin` the document's origin is opaque, and its subresources bypass the worker.
    ...(allowScripts ? [] : ['sandbox allow-same-origin']),
    ...(allowScripts || redirectsRootUrls
      ? []
      : [`default-src ${url} data: blob: 'unsafe-inline' 'unsafe-eval'`]),
  ]
  return {
    ...(directives.length > 0 && { 'Content-Security-Policy': directives.join('; ') }),
    // The worker redirects root-relative URLs by their referrer. No server may receive it.
    'Referrer-Policy': redirectsRootUrls ? 'same-origin' : 'no-referrer',
    'X-Content-Type-Options': 'nosniff',
  }
}

/** Adds `charset=utf-8` to text that starts as valid UTF-8. The browser determines the encoding of other text. */
async function detectContentType(
  file: ServedFile,
  openRange: (range: ByteRange) => ReadableStream<Uint8Array>,
): Promise<string> {
  const type = getContentType(file)
  if (!type.startsWith('text/') || /charset=/i.test(type)) return type
  const sample = await new Response(openRange({ start: 0, end: CHARSET_SAMPLE_BYTES })).arrayBuffer()
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(sample, {
      stream: sample.byteLength < file.size,
    })
    return /^text\/(html|css)/.test(type) && CHARSET_DECLARATION.test(text) ? type : `${type}; charset=utf-8`
  } catch {
    return type
  }
}
