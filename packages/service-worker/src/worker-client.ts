/** The page's side of the service worker protocol: it registers handlers, and dispatches forwarded requests to them. */
import { TabcastError } from 'tabcast'
import type { FetchMessage, HelloMessage, HelloResponse, RouteMessage } from './messages.ts'
import { sendResponse } from './send-response.ts'

export interface RouteHandler {
  respond(request: RouteMessage, route: WorkerRoute): Response | Promise<Response>
  /** `isComplete`: the worker received the entire body of `response`. */
  onResponseEnd?(response: Response | undefined, isComplete: boolean): void
}

export interface WorkerRoute {
  /** Ends in a slash. */
  readonly url: string
  /** Whether the worker redirects root-relative URLs to the route, which that of Tabcast 0.1 does not. */
  readonly redirectsRootUrls: boolean
  /** Also fails the responses in progress. */
  close(): void
}

export interface Interceptor {
  readonly baseUrl: string
  /** A rejection sends the request to the network. */
  respond(url: string, init: RequestInit): Promise<Response>
}

export const WORKER_TIMEOUT_MS = 10_000
/** Browsers stop a worker after 30 s without an event; Firefox does so even during a response. */
const KEEPALIVE_INTERVAL_MS = 10_000
const ROUTE_CLOSED_MESSAGE = 'These files are no longer served.'

const routes = new Map<string, { route: WorkerRoute; handler: RouteHandler; signal: AbortSignal }>()
const interceptors = new Set<Interceptor>()

/** Passes all requests under a new URL to `handler`. Rejects with `'unavailable'` if there is no worker. */
export async function openRoute(handler: RouteHandler, signal?: AbortSignal): Promise<WorkerRoute> {
  const response = await connectToWorker(signal)
  const id = crypto.randomUUID()
  const lifetime = new AbortController()
  const route = {
    url: `${typeof response === 'string' ? response : response.routesUrl}${id}/`,
    redirectsRootUrls: typeof response !== 'string',
    close() {
      routes.delete(id)
      lifetime.abort(new TabcastError('closed', ROUTE_CLOSED_MESSAGE))
    },
  }
  routes.set(id, { route, handler, signal: lifetime.signal })
  return route
}

/** Passes the page's requests under `interceptor.baseUrl` to it. Resolves with the function that removes it. */
export async function addInterceptor(interceptor: Interceptor, signal?: AbortSignal): Promise<() => void> {
  // A stopped or updated worker has lost `interceptedUrls`, and the next keepalive restores them.
  const timer = setInterval(sendKeepalive, KEEPALIVE_INTERVAL_MS)
  function removeInterceptor(): void {
    clearInterval(timer)
    interceptors.delete(interceptor)
    sendKeepalive()
  }

  interceptors.add(interceptor)
  try {
    if (typeof (await connectToWorker(signal)) === 'string')
      throw createWorkerError(
        'The active worker is from Tabcast 0.1. Copy the current tabcast-sw.js to the site.',
      )
  } catch (error) {
    removeInterceptor()
    throw error
  }
  navigator.serviceWorker.addEventListener('controllerchange', sendKeepalive)
  return removeInterceptor
}

export const createTextResponse = (status: number, text: string): Response => new Response(text, { status })

const createHello = (): HelloMessage => ({
  tabcast: 'hello',
  interceptedUrls: [...interceptors].map(({ baseUrl }) => baseUrl),
})

function sendKeepalive(): void {
  navigator.serviceWorker?.controller?.postMessage(createHello())
}

async function connectToWorker(signal?: AbortSignal): Promise<HelloResponse> {
  const container = navigator.serviceWorker
  if (!container)
    throw createWorkerError('This page is not a secure context: open it over HTTPS or on localhost.')
  if (!(await container.getRegistration().catch(() => undefined))) {
    throw createWorkerError(
      "Await navigator.serviceWorker.register('/tabcast-sw.js') first; its scope must cover this page.",
    )
  }
  signal?.throwIfAborted()
  container.addEventListener('message', handleMessage)
  container.startMessages()
  const { port1, port2 } = new MessageChannel()
  const timeout = AbortSignal.timeout(WORKER_TIMEOUT_MS)
  void container.ready.then(({ active }) => active?.postMessage(createHello(), [port2]))
  return new Promise<HelloResponse>((resolve, reject) => {
    port1.onmessage = ({ data }) => resolve(data)
    timeout.onabort = () =>
      reject(
        createWorkerError(
          `The active worker did not respond within ${WORKER_TIMEOUT_MS} ms. It must load tabcast-sw.js.`,
        ),
      )
    signal?.addEventListener('abort', () => reject(signal.reason), { signal: timeout })
  }).finally(() => port1.close())
}

function createWorkerError(reason: string): TabcastError {
  return new TabcastError('unavailable', `This call requires Tabcast's service worker. ${reason}`)
}

function handleMessage({
  data,
  ports: [port],
  source,
}: MessageEvent<RouteMessage | FetchMessage | undefined>): void {
  if (!port || (data?.tabcast !== 'request' && data?.tabcast !== 'fetch')) return
  const timer = setInterval(() => source?.postMessage(createHello()), KEEPALIVE_INTERVAL_MS)
  const sending =
    data.tabcast === 'request' ? serveRoute(data, port) : sendResponse(respondToFetch(data), port)
  void sending.finally(() => clearInterval(timer))
}

async function serveRoute(request: RouteMessage, port: MessagePort): Promise<void> {
  const entry = routes.get(request.route)
  const response = Promise.resolve(
    entry?.handler.respond(request, entry.route) ?? createTextResponse(410, ROUTE_CLOSED_MESSAGE),
  )
  const isComplete = await sendResponse(response, port, entry?.signal)
  entry?.handler.onResponseEnd?.(await response.catch(() => undefined), isComplete)
}

async function respondToFetch({ url, method, headers }: FetchMessage): Promise<Response> {
  const [interceptor] = [...interceptors]
    .filter(({ baseUrl }) => url.startsWith(baseUrl))
    .sort((a, b) => b.baseUrl.length - a.baseUrl.length)
  if (!interceptor) throw new TabcastError('closed', `Requests for ${url} are no longer intercepted.`)
  return interceptor.respond(url, { method, headers })
}
