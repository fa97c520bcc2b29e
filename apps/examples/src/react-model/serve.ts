/** Runs the site on localhost: a CDN, a tracker, the publishing step of a deployment, and the page. */
import { once } from 'node:events'
import { mkdtempDisposableSync } from 'node:fs'
import { readdir } from 'node:fs/promises'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import sirv from 'sirv'
import { connect, createRoom, folder, openFile } from 'tabcast/node'
import { startTracker } from 'tabcast/tracker'
import { build, preview } from 'vite'

const modelDirectory = fileURLToPath(import.meta.resolve('@vladmandic/face-api/model'))
const cdn = createServer(
  sirv(modelDirectory, { setHeaders: (response) => response.setHeader('Access-Control-Allow-Origin', '*') }),
)
await once(cdn.listen(0, '127.0.0.1'), 'listening')
const baseUrl = `http://127.0.0.1:${(cdn.address() as AddressInfo).port}/`

const { path: outputDirectory, remove } = mkdtempDisposableSync(join(tmpdir(), 'tabcast-example-'))
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit())
process.once('exit', remove)
const tracker = await startTracker({
  port: 0,
  host: '127.0.0.1',
  dataDirectory: join(outputDirectory, 'tracker'),
})
const { driverKey, executorKey } = createRoom()

// The publisher only announces the files' hashes, and exits. `tabcast publish --mirror` does the same.
const publisher = await connect({ tracker: tracker.url, key: driverKey, store: false })
const files = (await readdir(modelDirectory)).map(
  async (name) => [name, await openFile(join(modelDirectory, name))] as const,
)
await publisher.broadcast(folder(await Promise.all(files)), {
  name: 'models',
  mirror: baseUrl,
  requireMirror: true,
})
await publisher.close()

Object.assign(process.env, {
  VITE_TRACKER_URL: tracker.url,
  VITE_EXECUTOR_KEY: executorKey,
  VITE_MODELS_URL: baseUrl,
})
const config = {
  root: import.meta.dirname,
  configFile: false,
  logLevel: 'error',
  // A service worker must be a file, and its directory is its scope.
  build: { outDir: join(outputDirectory, 'page'), assetsDir: '', assetsInlineLimit: 0 },
  preview: { host: '127.0.0.1', port: 0 },
} as const
await build(config)
console.log(`Open ${(await preview(config)).resolvedUrls?.local[0]}`)
