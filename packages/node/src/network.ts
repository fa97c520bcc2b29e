import { Agent as HttpAgent } from 'node:http'
import { Agent as HttpsAgent } from 'node:https'
import { HttpsProxyAgent } from 'https-proxy-agent'
import type { ConnectionDiagnosis, Network } from '#client'
import { getProxyUrl } from './proxy.ts'

/** The time for the last packets and the close handshake. Without a bound, a silent tracker keeps Node alive. */
const CLOSE_TIMEOUT_MS = 500
const UNTRUSTED_CERTIFICATE_CODE = /SELF_SIGNED|UNABLE_TO_(VERIFY|GET_ISSUER)|CERT_UNTRUSTED/

let proxyFetch: Promise<typeof fetch> | undefined

export const nodeNetwork: Network = {
  async fetch(url, init) {
    if (!Object.entries(process.env).some(([name, value]) => value && /^https?_proxy$/i.test(name))) {
      return fetch(url, init)
    }
    proxyFetch ??= createProxyFetch()
    return (await proxyFetch)(url, init)
  },

  createWebSocketAgent(url, closeSignal) {
    const controller = new AbortController()
    closeSignal.addEventListener('abort', () =>
      setTimeout(() => controller.abort(), CLOSE_TIMEOUT_MS).unref(),
    )
    const options = { signal: controller.signal, keepAlive: false }
    const proxyUrl = getProxyUrl(url)
    // Tunnels with CONNECT for `ws:` too, as browsers do. Proxies drop the upgrade from a forwarded request.
    if (proxyUrl) return new HttpsProxyAgent(proxyUrl, options)
    return url.protocol === 'https:' ? new HttpsAgent(options) : new HttpAgent(options)
  },

  diagnoseError(url, error): ConnectionDiagnosis {
    const { code = '', message } = findRootCause(error)
    const proxyUrl = getProxyUrl(url)
    const detail = `${message.trim() || code}${proxyUrl ? `, through the proxy ${proxyUrl.origin}` : ''}`
    if (UNTRUSTED_CERTIFICATE_CODE.test(code)) {
      const cause = `its certificate is not trusted (${code}). Set NODE_EXTRA_CA_CERTS to the PEM file of its authority`
      return { cause, isMisconfigured: true }
    }
    if (/CERT/.test(code)) return { cause: `its certificate is invalid (${detail})`, isMisconfigured: true }
    if (/^ERR_SSL/.test(code)) {
      return {
        cause: `the TLS handshake failed (${code}). Check that it serves HTTPS`,
        isMisconfigured: true,
      }
    }
    return { cause: `${detail}. Check the URL, and that the tracker is running`, isMisconfigured: false }
  },
}

/** Selects the proxy for each origin, so that a redirect's target gets its own. undici is loaded only if needed. */
async function createProxyFetch(): Promise<typeof fetch> {
  const { Agent, Pool, ProxyAgent, fetch: undiciFetch } = await import('undici')
  const dispatcher = new Agent({
    factory(origin, options) {
      const proxyUrl = getProxyUrl(new URL(origin))
      return proxyUrl ? new ProxyAgent({ uri: proxyUrl.href, proxyTunnel: false }) : new Pool(origin, options)
    },
  })
  return ((url: string, init: object) => undiciFetch(url, { ...init, dispatcher })) as unknown as typeof fetch
}

function findRootCause(error: unknown): { code?: string; message: string } {
  if (!(error instanceof Error)) return { message: String(error) }
  return error.cause ? findRootCause(error.cause) : error
}
