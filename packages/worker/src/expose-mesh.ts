import { describeValue } from '#client/options'
import type { Mesh } from '#client/public'
import { TabcastError } from '#protocol'
import { offerPort, unreference, type WorkerHandle } from './handshake.ts'
import type { ConnectRequest, PageMethod } from './page-client.ts'
import { PageService } from './page-service.ts'
import { type CallRequest, serveCall } from './remote-call.ts'

/**
 * Lets `worker` read through `mesh`, so that the tab fetches and stores one copy for all its workers. Returns a function
 * that ends the access: the worker's calls then reject with `'closed'`.
 *
 * @example
 * exposeMesh(mesh, new Worker(new URL('./task.js', import.meta.url), { type: 'module' }))
 */
export function exposeMesh(mesh: Mesh, worker: WorkerHandle): () => void {
  if (typeof mesh?.latest !== 'function') throw createArgumentError('mesh', 'the result of connect()', mesh)
  if (!('postMessage' in Object(worker))) throw createArgumentError('worker', 'a Worker', worker)
  const service = new PageService(mesh)
  const access = new AbortController()
  const stop = (): void => {
    access.abort(new TabcastError('closed', 'The page has stopped exposing its mesh to this worker.'))
    service.releaseAll()
  }
  offerPort(worker, access.signal, (port, { data: { lockName } }: MessageEvent<ConnectRequest>) => {
    port.onmessage = ({ data: request }: MessageEvent<CallRequest>) =>
      serveCall(request, access.signal, (call) =>
        Reflect.apply(service[request.method as PageMethod], service, [call, ...request.args]),
      )
    unreference(port)
    // When a worker ends, Node closes its port and a browser releases its lock.
    port.addEventListener('close', stop)
    if (lockName) void navigator.locks.request(lockName, stop)
  })
  return stop
}

function createArgumentError(name: string, expected: string, value: unknown): TabcastError {
  return new TabcastError(
    'bad-argument',
    `Invalid argument ${name}: expected ${expected}, received ${describeValue(value)}.`,
  )
}
