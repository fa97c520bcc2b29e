/**
 * Passes a private `MessagePort` from the page to a worker, whichever of the two is ready first, without the app's
 * own message listeners seeing it.
 */
import { TabcastError } from '#protocol'

/** A worker that missed the page's offer asks for another on this channel. */
const REQUEST_CHANNEL_NAME = 'tabcast:worker'
const PORT_KEY = 'tabcast:port'
const CONNECT_TIMEOUT_MS = 30_000

/** A browser's `Worker`, or a `Worker` of `node:worker_threads`. */
export type WorkerHandle =
  { postMessage(message: unknown, transfer: Transferable[]): void } | { threadId: number }

/** In Node, an open port or channel keeps its thread alive unless it is unreferenced. */
export type Referenceable = EventTarget & { ref?(): void; unref?(): void }

const nodeThreads = globalThis.process?.getBuiltinModule?.('node:worker_threads')
const isWorker = nodeThreads ? !nodeThreads.isMainThread : 'DedicatedWorkerGlobalScope' in globalThis
// Listens from the time of import, which precedes the app's listeners and the first message.
const offeredPort = isWorker ? listenForPort() : undefined

/** Offers ports to `worker` until it sends a message on one. Then calls `onAccepted` with that port and message. */
export function offerPort(
  worker: WorkerHandle,
  signal: AbortSignal,
  onAccepted: (port: MessagePort, event: MessageEvent) => void,
): void {
  const pendingPorts = new Set<MessagePort>()
  const requests = new BroadcastChannel(REQUEST_CHANNEL_NAME)
  const stopOffering = (): void => {
    requests.close()
    for (const port of pendingPorts) port.close()
  }
  const sendOffer = (): void => {
    const { port1, port2 } = new MessageChannel()
    pendingPorts.add(port1)
    port1.onmessage = (event) => {
      pendingPorts.delete(port1)
      stopOffering()
      onAccepted(port1, event)
    }
    unreference(port1)
    const offer = { [PORT_KEY]: port2 }
    // Node rejects if the thread is not listening yet, or has exited.
    if ('threadId' in worker)
      nodeThreads?.postMessageToThread(worker.threadId, offer, [port2 as never]).catch(() => {})
    else worker.postMessage(offer, [port2])
  }
  requests.onmessage = sendOffer
  unreference(requests)
  signal.addEventListener('abort', stopOffering)
  sendOffer()
}

/** Waits for the page's port. */
export async function receivePort(): Promise<MessagePort> {
  if (!offeredPort) {
    throw new TabcastError(
      'bad-argument',
      'connectToPage() must be called in a dedicated worker. In a page, use connect().',
    )
  }
  const requests = new BroadcastChannel(REQUEST_CHANNEL_NAME)
  requests.postMessage(null)
  const timeout = Promise.withResolvers<never>()
  const message = `The page did not call exposeMesh(mesh, worker) for this worker within ${CONNECT_TIMEOUT_MS} ms.`
  const timer = setTimeout(() => timeout.reject(new TabcastError('unavailable', message)), CONNECT_TIMEOUT_MS)
  try {
    return await Promise.race([offeredPort, timeout.promise])
  } finally {
    clearTimeout(timer)
    requests.close()
  }
}

export function unreference(target: Referenceable): void {
  target.unref?.()
}

function listenForPort(): Promise<MessagePort> {
  return new Promise((resolve) => {
    const acceptOffer = (message: { [PORT_KEY]?: unknown } | undefined): boolean => {
      const port = message?.[PORT_KEY]
      if (port instanceof MessagePort) resolve(port)
      return port instanceof MessagePort
    }
    if (nodeThreads) process.on('workerMessage', acceptOffer as (message: unknown) => void)
    else addEventListener('message', (event) => acceptOffer(event.data) && event.stopImmediatePropagation())
  })
}
