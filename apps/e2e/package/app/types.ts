import { connect, folder, type Mesh, TabcastError } from 'tabcast'
import * as node from 'tabcast/node'
import { serveFiles } from 'tabcast/sw'
import 'tabcast/sw/worker'
import 'tabcast/worker'
import { startTracker } from 'tabcast/tracker'
import 'tabcast/visualizer'

type Equal<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false

const tracker = await startTracker({ port: 0 })
const mesh = await connect({ tracker: tracker.url, key: '' })
const server = await node.connect({ tracker: tracker.url, key: '', directory: '.' })
const files = await server.broadcast(folder([['a', node.openFile('a')]]))
const value = await files.value()
const view = document.createElement('tabcast-visualizer')
const { code } = new TabcastError('closed', '')
await serveFiles(files)

export const checks: [
  Equal<typeof mesh, typeof server>,
  Equal<typeof value, Map<string, Blob>>,
  Equal<typeof files.kind, 'value' | 'bytes' | 'blob' | 'file' | 'folder'>,
  Equal<typeof view.mesh, Mesh | undefined>,
  Equal<Extract<typeof code, 'quota'>, 'quota'>,
] = [true, true, true, true, true]
