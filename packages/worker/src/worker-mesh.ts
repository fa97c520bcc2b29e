import type { Mesh, TransferOptions, WaitOptions } from '#client/public'
import { serialize } from '#pieces'
import { PageClient, splitOptions } from './page-client.ts'
import { createWorkerBroadcast, type WorkerBroadcast } from './worker-broadcast.ts'

/** A worker's view of its tab's `Mesh`. The members behave as they do there. */
export interface WorkerMesh extends Pick<Mesh, 'tabId' | 'label' | 'isDriver' | 'sendMessage'> {
  get<T = unknown>(id: string, options?: WaitOptions): Promise<WorkerBroadcast<T>>
  latest<T = unknown>(name: string, options?: WaitOptions): Promise<WorkerBroadcast<T>>
  list(options?: WaitOptions): Promise<WorkerBroadcast[]>
  watch<T = unknown>(
    name: string,
    options?: TransferOptions & { complete?: boolean },
  ): AsyncGenerator<WorkerBroadcast<T>, void>
}

let connection: Promise<WorkerMesh> | undefined

/**
 * In a worker, returns the mesh that the page has passed to `exposeMesh`. Every call returns the same one.
 *
 * @example
 * const mesh = await connectToPage()
 * const table = await (await mesh.latest<Map<string, string>>('regions')).value()
 */
export function connectToPage(): Promise<WorkerMesh> {
  connection ??= PageClient.connect().then(createWorkerMesh, (error: unknown) => {
    connection = undefined
    throw error
  })
  return connection
}

async function createWorkerMesh(page: PageClient): Promise<WorkerMesh> {
  const findBroadcast = async <T>(method: 'get' | 'latest', key: string, options: WaitOptions = {}) => {
    const [call, rest] = splitOptions(options)
    return createWorkerBroadcast<T>(page, await page.call(call, 'find', method, key, rest))
  }
  return {
    ...(await page.call({}, 'describeTab')),
    get: (id, options) => findBroadcast('get', id, options),
    latest: (name, options) => findBroadcast('latest', name, options),
    async list(options = {}) {
      const [call, rest] = splitOptions(options)
      return (await page.call(call, 'list', rest)).map((fields) => createWorkerBroadcast(page, fields))
    },
    async *watch(name, options = {}) {
      const [call, rest] = splitOptions(options)
      for await (const fields of page.iterate(call, 'watch', name, rest))
        yield createWorkerBroadcast(page, fields)
    },
    async sendMessage(tabId, value, options = {}) {
      const [call, rest] = splitOptions(options)
      // Structured cloning would silently accept values that the page refuses, such as class instances.
      const blobs: Blob[] = []
      const serializedValue = serialize(value, blobs)
      await page.call(call, 'sendMessage', tabId, serializedValue, new Blob(blobs), rest)
    },
  }
}
