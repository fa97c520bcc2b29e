/** Hands a stream to the browser's download manager. */
import { TabcastError } from 'tabcast'
import { createTextResponse, openRoute, WORKER_TIMEOUT_MS } from './worker-client.ts'

export interface Download {
  stream: ReadableStream<Uint8Array>
  name: string
  size: number | undefined
}

/** No event signals that the browser has finished with a download's frame or Blob. */
const CLEANUP_DELAY_MS = 60_000
/** With this type, HTML and SVG are never rendered, so their scripts never run. */
const BINARY_TYPE = 'application/octet-stream'

/** Resolves once the browser has all the bytes. Rejects with the stream's own error, or the reason of `abortSignal`. */
export async function runDownload(
  { stream, ...metadata }: Download,
  abortSignal?: AbortSignal,
): Promise<void> {
  const failure = new AbortController()
  const signal = AbortSignal.any([failure.signal, ...(abortSignal ? [abortSignal] : [])])
  const reader = stream.getReader()
  // The browser reports a failed body without its cause, so this stream records the cause in `failure`.
  const monitoredStream = new ReadableStream<Uint8Array>({
    start: (controller) => signal.addEventListener('abort', () => controller.error(signal.reason)),
    async pull(controller) {
      const result = await reader.read().catch((error) => failure.abort(error))
      if (result?.done) controller.close()
      else if (result) controller.enqueue(result.value)
    },
  })
  try {
    const download = { ...metadata, stream: monitoredStream }
    if (!(await downloadThroughWorker(download, signal))) await downloadThroughBlob(download, signal)
  } catch (error) {
    failure.abort(error)
    reader.cancel(signal.reason).catch(() => {})
    throw signal.reason
  }
}

/** Resolves with `false`, and leaves `stream` unread, if there is no worker or the page may not open a frame. */
async function downloadThroughWorker(
  { stream, name, size }: Download,
  signal: AbortSignal,
): Promise<boolean> {
  const { promise, resolve, reject } = Promise.withResolvers<boolean>()
  const headers = {
    'Content-Type': BINARY_TYPE,
    'Content-Disposition': `attachment; filename*=UTF-8''${encodeHeaderValue(name)}`,
    'X-Content-Type-Options': 'nosniff',
    ...(size !== undefined && { 'Content-Length': String(size) }),
  }
  let downloadResponse: Response | undefined
  const route = await openRoute(
    {
      respond() {
        if (downloadResponse) return createTextResponse(410, 'This download has already started.')
        downloadResponse = new Response(stream, { headers })
        return downloadResponse
      },
      onResponseEnd(response, isComplete) {
        if (response !== downloadResponse) return
        if (isComplete) resolve(true)
        else reject(new DOMException('The download was cancelled.', 'AbortError'))
      },
    },
    signal,
  ).catch(() => undefined)
  if (!route) return false

  // A link with `download` would bypass the service worker; a navigation does not.
  const frame = Object.assign(document.createElement('iframe'), { hidden: true, src: route.url })
  document.body.append(frame)
  const timer = setTimeout(() => downloadResponse || resolve(false), WORKER_TIMEOUT_MS)
  const handleAbort = () => reject(signal.reason)
  signal.addEventListener('abort', handleAbort)
  return promise.finally(() => {
    clearTimeout(timer)
    signal.removeEventListener('abort', handleAbort)
    route.close()
    setTimeout(() => frame.remove(), CLEANUP_DELAY_MS)
  })
}

async function downloadThroughBlob({ stream, name }: Download, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  const response = new Response(stream, { headers: { 'Content-Type': BINARY_TYPE } })
  const blob = await response.blob().catch((cause) => {
    throw new TabcastError('quota', `The browser cannot store ${name} in a Blob. Free some disk space.`, {
      cause,
    })
  })
  const href = URL.createObjectURL(blob)
  Object.assign(document.createElement('a'), { href, download: name }).click()
  setTimeout(() => URL.revokeObjectURL(href), CLEANUP_DELAY_MS)
}

/** RFC 8187 reserves four characters that `encodeURIComponent` leaves unescaped. */
function encodeHeaderValue(text: string): string {
  return encodeURIComponent(text.toWellFormed()).replace(
    /['()*]/g,
    (character) => `%${character.charCodeAt(0).toString(16)}`,
  )
}
