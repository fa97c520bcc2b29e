import { once } from 'node:events'
import { createServer, type IncomingMessage, type RequestListener } from 'node:http'
import type { AddressInfo } from 'node:net'
import { join } from 'node:path'
import sirv from 'sirv'
import { BRIDGE_ADDRESS, CACHE_DIRECTORY, isIsolated } from '#harness'

/** Sets `tabcast`, the built library, and `digest(blob or bytes)`, which needs no secure context. */
const PAGE = `<!doctype html><title>Tabcast test</title><link rel="icon" href="data:,">
<script type="module">
  import * as tabcast from '/dist/browser/tabcast.js'
  import { sha256 } from '/hashes/sha2.js'
  import { bytesToHex } from '/hashes/utils.js'
  async function digest(data) {
    const hash = sha256.create()
    const stream = data instanceof ReadableStream ? data : new Blob([data]).stream()
    for await (const chunk of stream) hash.update(chunk)
    return bytesToHex(hash.digest())
  }
  function randomBytes(length, seed = 1) {
    const words = new Uint32Array(Math.ceil(length / 4))
    for (let index = 0, x = Math.imul(seed, 0x9e3779b1) | 1; index < words.length; index++) {
      x ^= x << 13; x ^= x >>> 17; x ^= x << 5
      words[index] = x
    }
    return new Uint8Array(words.buffer, 0, length)
  }
  const getRejection = (promise) => Promise.resolve(promise).then(() => 'no failure', ({ name, code, message }) => ({ name, code, message }))
  Object.assign(globalThis, { tabcast, digest, randomBytes, getRejection })
</script>`

const resolveRepositoryPath = (path: string) => join(import.meta.dirname, '../../..', path)

/** Test servers listen on all interfaces only inside the isolated network namespace. */
export const LISTEN_HOST = isIsolated() ? '0.0.0.0' : '127.0.0.1'
export const SERVER_ADDRESS = isIsolated() ? BRIDGE_ADDRESS : '127.0.0.1'

export interface Site {
  readonly port: number
  /** Set by a test to observe the requests that reach the server. */
  onRequest?(request: IncomingMessage): void
  close(): Promise<void>
}

/** Serves `listener` on a free port. */
export async function serve(listener: RequestListener): Promise<Site> {
  const server = createServer(listener)
  await once(server.listen(0, LISTEN_HOST), 'listening')
  const site: Site = {
    port: (server.address() as AddressInfo).port,
    async close() {
      server.closeAllConnections()
      await once(server.close(), 'close')
    },
  }
  server.prependListener('request', (request) => site.onRequest?.(request))
  return site
}

/** The test page at `/`, the build under `/dist/`, and data packages under `/data/<name>@<version>/`. */
export function serveSite(): Promise<Site> {
  const mounts = Object.entries({
    '/dist': resolveRepositoryPath('dist'),
    '/data': CACHE_DIRECTORY,
    '/hashes': resolveRepositoryPath('node_modules/@noble/hashes'),
  }).map(([prefix, directory]) => ({ prefix, files: sirv(directory, { dev: true }) }))

  return serve((request, response) => {
    const { url = '/' } = request
    const mount = mounts.find(({ prefix }) => url.startsWith(`${prefix}/`))
    if (!mount) return response.setHeader('Content-Type', 'text/html').end(PAGE)
    response.setHeader('Service-Worker-Allowed', '/')
    mount.files(Object.assign(request, { url: url.slice(mount.prefix.length) }), response)
  })
}

/** Returns the URL path of a file of one of the harness's `DATA` packages. */
export const getDataUrl = (spec: string, path: string): string => `/data/${spec.replace('/', '+')}/${path}`
