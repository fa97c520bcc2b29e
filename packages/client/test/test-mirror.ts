import { once } from 'node:events'
import { createServer } from 'node:http'
import { onTestFinished } from 'vitest'

/** Starts a static server on loopback. Its `intercept` may respond to a request instead, by returning a truthy value. */
export async function startTestMirror(files = {}) {
  const mirror = { files, requests: [], sentBytes: 0, intercept: undefined, url: '', serveFile }

  function serveFile(request, response, bytes) {
    if (!bytes) return response.writeHead(404).end()
    const [, first, last] = /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? '') ?? []
    if (Number(first) >= bytes.length) return response.writeHead(416).end()
    const body = bytes.subarray(Number(first ?? 0), last ? Number(last) + 1 : undefined)
    mirror.sentBytes += body.length
    if (!first) return response.end(body)
    const contentRange = `bytes ${first}-${Number(first) + body.length - 1}/${bytes.length}`
    return response.writeHead(206, { 'Content-Range': contentRange }).end(body)
  }

  const server = createServer((request, response) => {
    const path = decodeURIComponent(new URL(request.url, mirror.url).pathname.slice(1))
    mirror.requests.push({ path, timestampMs: performance.now() })
    if (!mirror.intercept?.(request, response, path)) serveFile(request, response, mirror.files[path])
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => {
    server.close().closeAllConnections()
  })
  mirror.url = `http://127.0.0.1:${server.address().port}/`
  return mirror
}
