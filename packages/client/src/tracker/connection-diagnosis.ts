/** A failed WebSocket exposes no cause in a browser, so the cause is found with an HTTP request to the same URL. */
import * as v from 'valibot'
import { type EndpointStatus, EndpointStatusSchema } from '#protocol'
import type { ConnectionDiagnosis, Network } from '../platform.ts'

const PROBE_TIMEOUT_MS = 2000

const REJECTION_CAUSES: Record<EndpointStatus['tabcast'], string> = {
  prefix: "it serves no tracker under this path. Check the URL against the tracker's prefix",
  origin: `it does not admit the origin ${globalThis.origin}. Add that to the tracker's origins`,
  full: 'it is at its limit of connections',
  address: 'it is at its limit connectionsPerAddress for this address',
  rate: 'this address has exceeded its connection rate',
  upgrade: 'it rejected the WebSocket upgrade',
  ok: 'it answers HTTP requests but the WebSocket failed. Check that every proxy in between passes WebSocket upgrades',
}

export async function diagnoseConnection(
  endpoint: URL,
  network: Network,
  closeSignal: AbortSignal,
): Promise<ConnectionDiagnosis> {
  const signal = AbortSignal.any([closeSignal, AbortSignal.timeout(PROBE_TIMEOUT_MS)])
  const url = `${endpoint}?${new URLSearchParams({ diagnose: globalThis.origin ?? '' })}`
  try {
    // A server without CORS headers fails the first request, and shows that it is reachable in the second.
    const response = await network
      .fetch(url, { signal, cache: 'no-store' })
      .catch(() => network.fetch(url, { signal, cache: 'no-store', mode: 'no-cors' }))
    return diagnoseResponse(response.status, await response.json().catch(() => undefined))
  } catch (error) {
    if (signal.aborted) return { cause: `no response within ${PROBE_TIMEOUT_MS} ms`, isMisconfigured: false }
    return network.diagnoseError(endpoint, error)
  }
}

/** `status` is 0 for an opaque response. */
function diagnoseResponse(status: number, body: unknown): ConnectionDiagnosis {
  if (v.is(EndpointStatusSchema, body)) {
    const isMisconfigured = body.tabcast === 'prefix' || body.tabcast === 'origin'
    return { cause: REJECTION_CAUSES[body.tabcast], isMisconfigured }
  }
  const cause =
    status >= 500
      ? `the server answers with status ${status}. Check that the tracker behind it is running`
      : `the server answers HTTP requests${status ? ` with status ${status}` : ''} but accepts no WebSocket there. Check the URL's prefix, the tracker's origins, and that every proxy passes WebSocket upgrades`
  return { cause, isMisconfigured: false }
}
