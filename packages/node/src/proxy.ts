import { BlockList, isIP } from 'node:net'
import { TabcastError } from '#protocol'

/** As in browsers, these never go through a proxy, which would resolve them to itself. */
const LOOPBACK_HOSTS = ['localhost', '127.0.0.0/8', '::1']

/** Returns the proxy for `url` from `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, with the conventions of curl. */
export function getProxyUrl(url: URL, env = process.env): URL | undefined {
  const readVariable = (name: string) => (env[name.toLowerCase()] || env[name] || '').trim()
  const variable = url.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY'
  const proxy = readVariable(variable)
  const exclusions = [
    ...LOOPBACK_HOSTS,
    ...readVariable('NO_PROXY')
      .toLowerCase()
      .split(/[\s,]+/),
  ]
  if (!proxy || exclusions.some((exclusion) => matchesExclusion(url, exclusion))) return undefined
  const proxyUrl = URL.parse(proxy.includes('://') ? proxy : `http://${proxy}`)
  if (proxyUrl && /^https?:$/.test(proxyUrl.protocol)) return proxyUrl
  // The message omits the value, which may contain a password.
  throw new TabcastError(
    'bad-argument',
    `Invalid ${variable}: expected an http:// or https:// URL, received ${proxyUrl ? `a ${proxyUrl.protocol}// URL` : 'no URL'}.`,
  )
}

/** `exclusion` is `*`, a domain (which covers its subdomains), an address or a CIDR range, with an optional port. */
function matchesExclusion(url: URL, exclusion: string): boolean {
  if (exclusion === '*') return true
  const [, pattern = exclusion, port] = /^(\[.*\]|[^:]*):(\d+)$/.exec(exclusion) ?? []
  if (port && port !== (url.port || (url.protocol === 'https:' ? '443' : '80'))) return false
  const hostname = url.hostname.replace(/[[\]]/g, '')
  const [base = '', prefixLength] = pattern.replace(/[[\]]/g, '').split('/')
  const ipVersion = isIP(hostname)
  if (ipVersion === 0) return base !== '' && `.${hostname}`.endsWith(`.${base.replace(/^\*?\./, '')}`)

  const [family, addressBits] = ipVersion === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const)
  const prefixBits = Number.parseInt(prefixLength ?? `${addressBits}`, 10)
  if (isIP(base) !== ipVersion || !(prefixBits >= 0 && prefixBits <= addressBits)) return false
  const range = new BlockList()
  range.addSubnet(base, prefixBits, family)
  return range.check(hostname, family)
}
