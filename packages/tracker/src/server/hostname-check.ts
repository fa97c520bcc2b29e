import type { IncomingMessage } from 'node:http'
import { isIP } from 'node:net'
import { TLSSocket } from 'node:tls'
import { TabcastError } from '#protocol'
import type { TrackerConfig } from '../options.ts'

/**
 * Throws unless `hostname`, which the joining tab signed, names this tracker. Otherwise another tracker could pass
 * this one's challenge to its own tab, and join here with that tab's proofs.
 */
export function assertOwnHostname(hostname: string, request: IncomingMessage, config: TrackerConfig): void {
  const expected = findMismatch(hostname, request, config)
  if (!expected) return
  throw new TabcastError(
    'refused',
    `This tab connected to the host ${hostname}, but the tracker expects ${expected}. If that host is this tracker, add it to the tracker's hostnames.`,
  )
}

/** Returns a description of the expected names if `hostname` is not among them. */
function findMismatch(
  hostname: string,
  { socket, headers }: IncomingMessage,
  { hostnames, trustProxy }: TrackerConfig,
): string | undefined {
  if (hostnames) return hostnames.includes(hostname) ? undefined : 'one of its configured hostnames'

  // A self-signed certificate is accepted by hand, whatever names it has.
  const certificate = socket instanceof TLSSocket ? socket.getX509Certificate() : undefined
  if (certificate && certificate.issuer !== certificate.subject) {
    const address = removeBrackets(hostname)
    const isListed = isIP(address) ? certificate.checkIP(address) : certificate.checkHost(hostname)
    return isListed ? undefined : 'a name in its TLS certificate'
  }

  // A proxy that routes by name vouches for the header. One that rewrites it leaves an address or a bare name.
  const host = (trustProxy && headers['x-forwarded-host']?.toString().split(',')[0]?.trim()) || headers.host
  const routedName = URL.parse(`http://${host}`)?.hostname ?? ''
  const isDomainName = routedName.includes('.') && !isIP(routedName)
  return isDomainName && routedName !== hostname ? `${routedName}, from the Host header` : undefined
}

function removeBrackets(hostname: string): string {
  return hostname.replace(/^\[(.*)\]$/, '$1')
}
