import type { IncomingMessage, RequestListener } from 'node:http'
import { networkInterfaces } from 'node:os'
import { type ServerOptions, startTracker, type Tracker } from 'tabcast/tracker'

/** The demo page fetches this path to build invite links that work on other machines. */
const ADDRESSES_PATH = '/reach.json'
/** A demo page at this machine's network address fetches this path to look for its driver key on loopback. */
const LOOPBACK_URL_PATH = '/loopback-url.json'
const LOOPBACK_HOST = /^((.+\.)?localhost|127(\.\d+){3}|\[?::1\]?|0\.0\.0\.0)$/
/** Interfaces of containers, virtual machines and tunnels. They are listed last, because other machines rarely reach them. */
const VIRTUAL_INTERFACE = /^(docker|br-|bridge|veth|virbr|vbox|vmnet|u?tun|tailscale|wg)/i

export interface DemoServerOptions extends Omit<ServerOptions, 'fallback'> {
  /** The built page, `dist/demo`. */
  staticDirectory: string
}

/** Starts a tracker that also serves the demo, on one port. */
export async function startDemoServer(options: DemoServerOptions): Promise<Tracker> {
  const fallback = createAddressesHandler(options.host, () => `${tracker.url}/`)
  const tracker: Tracker = await startTracker({ ...options, fallback })
  return { url: `${tracker.url}/`, close: tracker.close }
}

/** Returns `url` with each address at which other machines reach a server bound to `host`; none for loopback. */
export function getNetworkUrls(url: string, host: string | undefined): string[] {
  return getListenAddresses(host).hosts.map((hostname) => Object.assign(new URL(url), { hostname }).href)
}

/** Discloses the addresses only to a page on this machine, which has no other way to discover them. */
function createAddressesHandler(host: string | undefined, getPageUrl: () => string): RequestListener {
  const getBody = ({ url, socket, headers }: IncomingMessage) => {
    const remoteAddress = socket.remoteAddress?.replace('::ffff:', '') ?? ''
    const hostname = headers.host?.replace(/:\d+$/, '') ?? ''
    if (headers['x-forwarded-for']) return undefined
    const addresses = getListenAddresses(host)
    if (url === ADDRESSES_PATH && [remoteAddress, hostname].every((name) => LOOPBACK_HOST.test(name)))
      return addresses
    const isOwnNetworkAddress = remoteAddress === hostname && addresses.hosts.includes(hostname)
    const listensOnLoopback = LOOPBACK_HOST.test(new URL(getPageUrl()).hostname)
    return url === LOOPBACK_URL_PATH && isOwnNetworkAddress && listensOnLoopback ? getPageUrl() : undefined
  }
  return (request, response) => {
    const body = getBody(request)
    if (!body) return response.writeHead(404).end()
    response.writeHead(200, { 'Content-Type': 'application/json', 'Cache-Control': 'no-store' })
    return response.end(JSON.stringify(body))
  }
}

function getListenAddresses(host = 'localhost'): { loopbackOnly: boolean; hosts: string[] } {
  if (host !== '0.0.0.0' && host !== '::') {
    const loopbackOnly = LOOPBACK_HOST.test(host)
    return { loopbackOnly, hosts: loopbackOnly ? [] : [host] }
  }
  const hosts = Object.entries(networkInterfaces())
    .toSorted(([a], [b]) => Number(VIRTUAL_INTERFACE.test(a)) - Number(VIRTUAL_INTERFACE.test(b)))
    .flatMap(([, addresses = []]) =>
      addresses.filter(({ family, internal }) => family === 'IPv4' && !internal),
    )
    .map(({ address }) => address)
  return { loopbackOnly: false, hosts }
}
