import { type ConnectOptions, connectWithPlatform, type Mesh, type Platform } from '#client'
import { createTransport } from '#transport'
import { openIndexedDbBackend } from './indexeddb-backend.ts'
import { browserNetwork } from './network.ts'
import { createWorkerCodec } from './worker-codec.ts'

const browser: Platform = {
  openStorageBackend: openIndexedDbBackend,
  createTransport: (context) => createTransport(context, globalThis),
  network: browserNetwork,
  createCodec: createWorkerCodec,
}

/**
 * Joins a room. Resolves once the local store is open, so stored broadcasts can be read while the tracker is
 * unreachable. From then on the tab uploads its stored pieces to peers.
 *
 * @example
 * const mesh = await connect({ tracker: 'http://localhost:4700', key: executorKey })
 */
export function connect(options: ConnectOptions): Promise<Mesh> {
  return connectWithPlatform(browser, options)
}
