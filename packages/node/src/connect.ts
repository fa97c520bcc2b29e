import { resolve } from 'node:path'
import * as v from 'valibot'
import {
  CONNECT_OPTION_SCHEMAS,
  type ConnectOptions,
  connectWithPlatform,
  type Mesh,
  type Platform,
  parseOptionsObject,
} from '#client'
import { createTransport } from '#transport'
import { createNodeCodec } from './codec.ts'
import { openFileBackend } from './file-backend.ts'
import { nodeNetwork } from './network.ts'
import { defaultDirectory, getStoreDirectory } from './stores.ts'
import { webRtc } from './webrtc.ts'

export interface NodeConnectOptions extends ConnectOptions {
  /** The directory that contains the stores. Default: `defaultDirectory()`. */
  directory?: string
}

const NodeConnectOptionsSchema = v.object({
  ...CONNECT_OPTION_SCHEMAS,
  directory: v.optional(v.string('a path')),
})

/**
 * Joins a room like a tab, with a store in the file system. One process at a time can open a store. The process
 * stays alive, and uploads its stored pieces to peers, until `mesh.close()`.
 *
 * @example
 * const mesh = await connect({ tracker: 'http://localhost:4700', key: driverKey, directory: './pieces' })
 */
export async function connect(options: NodeConnectOptions): Promise<Mesh> {
  const { directory, ...sharedOptions } = parseOptionsObject(NodeConnectOptionsSchema, options)
  const root = resolve(directory ?? defaultDirectory())
  const node: Platform = {
    openStorageBackend: (name, room) => openFileBackend(getStoreDirectory(root, room, name)),
    createTransport: (context) => createTransport(context, webRtc),
    network: nodeNetwork,
    createCodec: createNodeCodec,
  }
  return connectWithPlatform(node, sharedOptions)
}
