import type { IceServer } from '#protocol'

const ICE_URL_PATTERN =
  /^(?<scheme>stun|turns?):(?<host>[\w.-]+|\[[\da-f:.]+\])(?::(?<port>\d{1,5}))?(?<query>\?transport=(?:udp|tcp))?$/i
const MAX_PORT = 65_535

/**
 * Returns `servers` in the form that every WebRTC implementation accepts. One rejected URL makes the constructor of
 * `RTCPeerConnection` throw, which would put every link on the relay. Chromium rejects a STUN URL with a query and a
 * TURN URL without credentials, and libdatachannel rejects `stuns:`, which no browser uses for candidates.
 */
export function normalizeIceServers(
  servers: readonly IceServer[],
  onOmit?: (url: string) => void,
): IceServer[] {
  return servers.flatMap((server) => {
    const hasCredentials = Boolean(server.username && server.credential)
    const urls = [server.urls].flat().flatMap((url) => {
      const normalized = normalizeIceUrl(url, hasCredentials)
      if (!normalized) onOmit?.(url)
      return normalized ?? []
    })
    return urls.length > 0 ? [{ ...server, urls }] : []
  })
}

function normalizeIceUrl(url: string, hasCredentials: boolean): string | undefined {
  const { scheme, host, port, query = '' } = ICE_URL_PATTERN.exec(url.trim().toLowerCase())?.groups ?? {}
  if (!scheme || (port && (Number(port) === 0 || Number(port) > MAX_PORT))) return undefined
  const address = port ? `${host}:${port}` : host
  if (scheme === 'stun') return `stun:${address}`
  return hasCredentials ? `${scheme}:${address}${query}` : undefined
}
