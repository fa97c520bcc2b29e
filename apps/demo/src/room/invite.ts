/** The body of `reach.json`, which the server sends only to a page on its own machine. */
export interface ServerAddresses {
  readonly loopbackOnly: boolean
  /** The addresses at which other machines reach the server. */
  readonly hosts: string[]
}

export interface Invite {
  /** One link for each server address. */
  readonly links: string[]
  /** Why the links work on this machine only, if they do. */
  readonly restriction: 'loopback' | 'no-network' | undefined
}

/** @param addresses `undefined` if the server does not report them, as with a static server. */
export function createInvite(pageUrl: string, key: string, addresses: ServerAddresses | undefined): Invite {
  const link = new URL(pageUrl)
  link.hash = key
  if (!isLoopback(link.hostname)) return { links: [link.href], restriction: undefined }
  if (!addresses || addresses.loopbackOnly) return { links: [link.href], restriction: 'loopback' }
  if (addresses.hosts.length === 0) return { links: [link.href], restriction: 'no-network' }
  const links = addresses.hosts.map((hostname) => Object.assign(link, { hostname }).href)
  return { links, restriction: undefined }
}

export async function fetchServerAddresses(): Promise<ServerAddresses | undefined> {
  return isLoopback(location.hostname) ? fetchJson('reach.json') : undefined
}

/** Returns the page's loopback URL, if this page is at a network address of the machine that it runs on. */
export async function fetchLoopbackUrl(): Promise<string | undefined> {
  return isLoopback(location.hostname) ? undefined : fetchJson('loopback-url.json')
}

async function fetchJson<Body>(path: string): Promise<Body | undefined> {
  const response = await fetch(path).catch(() => undefined)
  return response?.ok ? response.json().catch(() => undefined) : undefined
}

function isLoopback(hostname: string): boolean {
  return /^((.+\.)?localhost|127(\.\d+){3}|\[?::1\]?|0\.0\.0\.0)$/.test(hostname)
}
