import type { Network } from '#client'

const LOOPBACK_HOST = /^((.+\.)?localhost|127(\.\d+){3}|\[::1\])$/
const LOCAL_ACCESS_DENIED =
  "Local Network Access is denied for this page. An HTTPS page can be allowed in the browser's site settings"

export const browserNetwork: Network = {
  fetch: (url, init) => fetch(url, init),

  async diagnoseError({ protocol, hostname }) {
    const isLoopback = LOOPBACK_HOST.test(hostname)
    if (location.protocol === 'https:' && protocol === 'http:' && !isLoopback) {
      return {
        cause: 'an HTTPS page may not connect to an HTTP tracker. Serve the tracker over HTTPS',
        isMisconfigured: true,
      }
    }
    if (!navigator.onLine && !isLoopback) return { cause: 'this device is offline', isMisconfigured: false }
    const isLocalAccessDenied =
      !LOOPBACK_HOST.test(location.hostname) &&
      (await isPermissionDenied(isLoopback ? 'loopback-network' : 'local-network'))
    if (isLocalAccessDenied && isLoopback) return { cause: LOCAL_ACCESS_DENIED, isMisconfigured: true }
    const certificateHint = protocol === 'https:' ? ', and that the browser trusts its certificate' : ''
    // A page cannot resolve `hostname`, so it cannot know whether the permission applies.
    const localAccessHint = isLocalAccessDenied ? `. If it has a private address: ${LOCAL_ACCESS_DENIED}` : ''
    const cause = `the connection failed. Check that the tracker is running${certificateHint}${localAccessHint}`
    return { cause, isMisconfigured: false }
  },
}

async function isPermissionDenied(name: string): Promise<boolean> {
  try {
    return (await navigator.permissions.query({ name: name as PermissionName })).state === 'denied'
  } catch {
    // The browser has no such permission, or no Permissions API.
    return false
  }
}
