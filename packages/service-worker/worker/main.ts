/**
 * The service worker. Register it directly, or load it first in your own worker: it handles only its own messages,
 * its own URLs and those passed to `interceptRequests`, and caches nothing.
 */
import type { HelloMessage, HelloResponse } from '../src/messages.ts'
import { requestFromPage } from './page-request.ts'

declare const self: ServiceWorkerGlobalScope

const ROUTES_URL = `${self.registration.scope}.tabcast/`
const MAX_SERVED_DOCUMENTS = 1000

/** By client id, least recently updated first. Pages resend theirs with each keepalive. */
const interceptedUrlsByPage = new Map<string, string[]>()
/** By client id, the URL of each served document, for requests that have no referrer. */
const servedDocumentUrls = new Map<string, string>()

self.addEventListener('message', (event) => {
  const message = event.data as HelloMessage | undefined
  if (message?.tabcast !== 'hello') return
  event.stopImmediatePropagation()
  const { id } = event.source as Client
  const { interceptedUrls } = message
  if (interceptedUrls) interceptedUrlsByPage.delete(id)
  if (interceptedUrls?.length) interceptedUrlsByPage.set(id, interceptedUrls)
  const [port] = event.ports
  if (!port) return
  const routesUrl = `${ROUTES_URL}${id}/`
  const response: HelloResponse = interceptedUrls ? { routesUrl } : routesUrl
  // A page is uncontrolled on its first visit and after a forced reload, until it is claimed.
  event.waitUntil(self.clients.claim().then(() => port.postMessage(response)))
})

self.addEventListener('fetch', (event) => {
  const response = respondFromRoute(event) ?? redirectToRoute(event) ?? respondFromInterceptor(event)
  if (response) event.respondWith(response)
})

function parseRouteUrl(url: string): { pageId: string; route: string; path: string } | undefined {
  if (!url.startsWith(ROUTES_URL)) return undefined
  const [pageId = '', route = '', ...segments] = url
    .slice(ROUTES_URL.length)
    .replace(/[?#].*/, '')
    .split('/')
  return { pageId, route, path: segments.join('/') }
}

function recordServedDocument(clientId: string, url: string): void {
  servedDocumentUrls.set(clientId, url)
  const [oldestId = ''] = servedDocumentUrls.keys()
  if (servedDocumentUrls.size > MAX_SERVED_DOCUMENTS) servedDocumentUrls.delete(oldestId)
}

function respondFromRoute({ request, resultingClientId }: FetchEvent): Promise<Response> | undefined {
  const { url, method, mode, headers } = request
  const target = parseRouteUrl(url)
  if (!target) return undefined
  if (mode === 'navigate') recordServedDocument(resultingClientId, url)
  const { pageId, route, path } = target
  return self.clients.get(pageId).then((page) => {
    if (method !== 'GET' && method !== 'HEAD')
      return new Response('A broadcast is read-only.', { status: 405, headers: { Allow: 'GET, HEAD' } })
    if (!page) return new Response('The page that created this URL is closed.', { status: 410 })
    return requestFromPage(page, { tabcast: 'request', route, path, range: headers.get('Range') }, method)
  })
}

/** Resolves a served document's root-relative URLs against its broadcast, so that they never reach the server. */
function redirectToRoute({ request, clientId }: FetchEvent): Response | undefined {
  const { origin, pathname, search } = new URL(request.url)
  // Browsers differ in the `clientId` of a navigation, which may also come from the address bar.
  const documentUrl = request.mode === 'navigate' ? undefined : servedDocumentUrls.get(clientId)
  const source = parseRouteUrl(documentUrl ?? request.referrer)
  if (!source || origin !== self.location.origin) return undefined
  return Response.redirect(`${ROUTES_URL}${source.pageId}/${source.route}${pathname}${search}`, 307)
}

function respondFromInterceptor({ request, clientId }: FetchEvent): Promise<Response> | undefined {
  const { url, method, mode, cache } = request
  // The mirror client's own requests are `no-store`: intercepting them would deadlock the read.
  if ((method !== 'GET' && method !== 'HEAD') || mode === 'navigate' || cache === 'no-store') return undefined
  const pageIds = [...interceptedUrlsByPage]
    .filter(([, prefixes]) => prefixes.some((prefix) => url.startsWith(prefix)))
    .map(([pageId]) => pageId)
  if (pageIds.length === 0) return undefined
  return findInterceptingPage(clientId, pageIds)
    .then(
      (page) =>
        page &&
        requestFromPage(page, { tabcast: 'fetch', url, method, headers: [...request.headers] }, method),
    )
    .catch(() => undefined)
    .then((response) => response ?? fetch(request))
}

/** A page serves its own requests. A worker's parent is unknown, so the page with the latest keepalive serves it. */
async function findInterceptingPage(clientId: string, pageIds: string[]): Promise<Client | undefined> {
  const client = await self.clients.get(clientId)
  if (pageIds.includes(clientId)) return client
  if (client?.type === 'window') return undefined
  for (const pageId of pageIds.toReversed()) {
    const page = await self.clients.get(pageId)
    if (page) return page
    interceptedUrlsByPage.delete(pageId)
  }
  return undefined
}
