/** The plain HTTP routes of `startTracker`: connection diagnosis, health check, metrics and static files. */
import type { IncomingMessage, RequestListener, ServerResponse } from 'node:http'
import sirv from 'sirv'
import type { EndpointStatus } from '#protocol'
import type { AttachedTracker } from '../attach.ts'
import type { ServerOptions, TrackerConfig } from '../options.ts'
import type { AdmissionController } from './admission-controller.ts'

const HIDDEN_PATH = /^[^?]*([/\\]|%5c)(\.|%2e)/i

type RouteOptions = Pick<ServerOptions, 'staticDirectory' | 'fallback' | 'metrics'> &
  Pick<TrackerConfig, 'prefix' | 'logger'>

export function createRequestListener(
  tracker: AttachedTracker,
  admission: AdmissionController,
  { prefix, staticDirectory, fallback, metrics, logger }: RouteOptions,
): RequestListener {
  const serveSite = staticDirectory === undefined ? fallback : createFileListener(staticDirectory, fallback)

  async function routeRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { url = '/', method } = request
    const [path = '', query] = url.split('?')
    const diagnosedOrigin = path.endsWith('/tabcast/') ? new URLSearchParams(query).get('diagnose') : null
    response.setHeader('X-Content-Type-Options', 'nosniff')
    if (method !== 'GET' && method !== 'HEAD') sendText(response.setHeader('Allow', 'GET, HEAD'), 405)
    else if (diagnosedOrigin !== null) {
      const status: EndpointStatus =
        path === `${prefix}/tabcast/`
          ? await admission.diagnoseConnection(request, diagnosedOrigin || undefined)
          : { tabcast: 'prefix' }
      sendText(response.setHeader('Access-Control-Allow-Origin', '*'), 200, JSON.stringify(status))
    } else if (path === `${prefix}/healthz`) await sendHealth(response, tracker)
    else if (path === `${prefix}/metrics` && metrics) sendText(response, 200, await tracker.metrics())
    else if (serveSite && path === prefix) sendText(response.setHeader('Location', `${prefix}/`), 308)
    else if (serveSite && url.startsWith(`${prefix}/`)) {
      serveSite(Object.assign(request, { url: url.slice(prefix.length) }), response)
    } else sendText(response, 404)
  }

  return (request, response) => {
    routeRequest(request, response).catch((err) => {
      logger.error({ err }, 'could not answer a request')
      response.destroy()
    })
  }
}

function createFileListener(directory: string, fallback: RequestListener | undefined): RequestListener {
  const serveFile = sirv(directory, {
    // Reads the disk on each request, so that a rebuild needs no restart. This mode also serves hidden files.
    dev: true,
    etag: true,
    onNoMatch: fallback ?? ((_request, response) => sendText(response, 404)),
  })
  return (request, response) => {
    if (HIDDEN_PATH.test(request.url ?? '')) return sendText(response, 404)
    response.setHeader('Referrer-Policy', 'no-referrer').setHeader('X-Frame-Options', 'SAMEORIGIN')
    // sirv uses a bare `pipe`: a read error would end the process, and an aborted response would leak the file.
    response.once('pipe', (file) => {
      file.once('error', () => response.destroy())
      response.once('close', () => file.destroy())
    })
    serveFile(request, response)
  }
}

function sendHealth(response: ServerResponse, tracker: AttachedTracker): Promise<void> {
  return tracker.checkHealth().then(
    () => sendText(response, 200, 'ok\n'),
    () => sendText(response, 503, 'cannot store records\n'),
  )
}

function sendText(response: ServerResponse, status: number, text = ''): void {
  response.writeHead(status, { 'Content-Type': 'text/plain; charset=utf-8', 'Cache-Control': 'no-store' })
  response.end(text)
}
