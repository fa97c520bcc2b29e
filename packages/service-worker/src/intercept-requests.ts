import { createFetch, type PeerFetchOptions, TabcastError, type WaitOptions } from 'tabcast'
import { addInterceptor } from './worker-client.ts'

/**
 * Applies `createFetch` to the page's own requests: `fetch`, `<img>`, `<video>` and its workers' requests. Resolves
 * with the function that stops it. Rejects with `'unavailable'` if there is no service worker.
 *
 * @example
 * await interceptRequests({ mesh, name: 'models', baseUrl: 'https://cdn.example.com/models/' })
 * await faceapi.nets.tinyFaceDetector.loadFromUri('https://cdn.example.com/models/')
 */
export async function interceptRequests({
  signal,
  ...options
}: Omit<PeerFetchOptions, 'fetch'> & WaitOptions): Promise<() => void> {
  const respond = createFetch({
    ...options,
    // The worker then sends the original request, which keeps its mode, credentials and cache behavior.
    fetch: () => Promise.reject(new TabcastError('not-found', 'The broadcast cannot answer this request.')),
  })
  return addInterceptor({ baseUrl: respond.baseUrl, respond }, signal)
}
