/**
 * The protocol between a page and the service worker. The page has the broadcasts, and the worker forwards requests
 * to it. A browser may stop an idle worker, so a route's URL carries all the routing state:
 * `<scope>.tabcast/<client id>/<route id>/<path>`.
 *
 * Sites copy the worker's file, so it can be older or newer than the page: existing keys and values must not change.
 */

/** Page to worker. With a port, the worker claims the page and responds there. Without, it is a keepalive. */
export interface HelloMessage {
  tabcast: 'hello'
  /** Replaces the URL prefixes for which the worker sends this page a `FetchMessage`. */
  interceptedUrls?: string[]
}

/**
 * `routesUrl` is the URL prefix of the page's routes. A bare string is that prefix: it answers a `HelloMessage`
 * without `interceptedUrls`, and is the only response of the worker of Tabcast 0.1.
 */
export type HelloResponse = string | { routesUrl: string }

/** Worker to page, with a port for the response: a request under a route's URL. */
export interface RouteMessage {
  tabcast: 'request'
  route: string
  /** Percent-encoded. */
  path: string
  range: string | null
}

/** Worker to page, with a port for the response: a request under one of `interceptedUrls`. */
export interface FetchMessage {
  tabcast: 'fetch'
  url: string
  method: string
  headers: [string, string][]
}

/** The page's first message on the port. */
export interface ResponseHead {
  status: number
  headers: Record<string, string>
}

/** Worker to page. Each `'pull'` is answered with one `BodyMessage`. */
export type BodyCommand = 'pull' | 'cancel'

/** An `error` in place of the head of a `FetchMessage` sends the request to the network. */
export type BodyMessage = { chunk: Uint8Array } | { error: string } | { done: true }
