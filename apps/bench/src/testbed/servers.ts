/** The servers on the bridge: the pages, and a tracker for each library. */
import { once } from 'node:events'
import { cp, writeFile } from 'node:fs/promises'
import { createServer } from 'node:http'
import { join } from 'node:path'
import sirv from 'sirv'
import { Server } from 'socket.io'
import { build } from 'vite'
import { BRIDGE_ADDRESS } from '#harness'
import type { LibraryName } from '../page/adapter.ts'
import { ROOT_DIRECTORY } from '../paths.ts'
import { getWebTorrentBundle, startWebTorrentTracker } from './webtorrent.ts'

const PORTS = { secure: 8000, plain: 8001, webtorrent: 8002 }

/** A browser flag makes this origin a secure context, like localhost and HTTPS. */
export const SECURE_ORIGIN = `http://${BRIDGE_ADDRESS}:${PORTS.secure}`
export const PLAIN_ORIGIN = `http://${BRIDGE_ADDRESS}:${PORTS.plain}`

export interface TrackerEndpoint {
  url: string
  readRelayedBytes?(): Promise<number>
}

export type TrackerEndpoints = Partial<Record<LibraryName, TrackerEndpoint>>

/** The libraries are loaded as distributed, not bundled into the page. */
const createImportMap = (library: LibraryName) => ({
  tabcast: `/${library}/tabcast.js`,
  'tabcast/visualizer': `/${library}/visualizer.js`,
  webtorrent: '/webtorrent.js',
})

const formatPage = (library: LibraryName) => `<!doctype html>
<link rel="icon" href="data:,">
<script type="importmap">${JSON.stringify({ imports: createImportMap(library) })}</script>
<script type="module" src="/tab.js"></script>
<input type="file" multiple>`

async function buildPageScript(outputDirectory: string): Promise<void> {
  await build({
    configFile: false,
    root: ROOT_DIRECTORY,
    logLevel: 'error',
    build: {
      outDir: outputDirectory,
      minify: false,
      modulePreload: false,
      rolldownOptions: {
        input: join(ROOT_DIRECTORY, 'apps/bench/src/page/tab.ts'),
        external: Object.keys(createImportMap('tabcast')),
        // The page imports only constants from #protocol, not its schemas and cryptography.
        treeshake: { moduleSideEffects: false },
        output: { entryFileNames: 'tab.js' },
      },
    },
  })
}

/** Serves the site, and the minimal socket.io server that the bare implementations use. */
async function serveSite(siteDirectory: string, port: number): Promise<void> {
  const http = createServer(sirv(siteDirectory, { maxAge: 3600 })).listen(port, BRIDGE_ADDRESS)
  new Server(http).on('connection', (socket) => {
    socket.on('send', (to: string, message: unknown) => socket.to(to).emit('message', socket.id, message))
    socket.on('broadcast', (value: unknown) => socket.broadcast.emit('broadcast', value))
  })
  await once(http, 'listening')
}

/** Each build has its own tracker, since the wire protocol differs between versions. */
async function startTabcastTracker(buildDirectory: string): Promise<TrackerEndpoint> {
  const { startTracker }: typeof import('tabcast/tracker') = await import(
    join(buildDirectory, 'node/tracker.js')
  )
  const { url } = await startTracker({ port: 0, host: BRIDGE_ADDRESS, metrics: true })
  return {
    url,
    async readRelayedBytes() {
      const metrics = await (await fetch(new URL('/metrics', url))).text()
      return Number(metrics.match(/^tabcast_relayed_bytes_total (\d+)/m)?.[1])
    },
  }
}

/** The servers run until the process exits. */
export async function startServers(
  siteDirectory: string,
  libraries: Set<LibraryName>,
  otherBuildDirectory?: string,
): Promise<TrackerEndpoints> {
  const buildDirectories: Partial<Record<LibraryName, string>> = {
    tabcast: join(ROOT_DIRECTORY, 'dist'),
    'other-build': otherBuildDirectory,
  }
  const trackers: TrackerEndpoints = {}
  await buildPageScript(siteDirectory)
  for (const library of libraries) {
    await writeFile(join(siteDirectory, `${library}.html`), formatPage(library))
    const buildDirectory = buildDirectories[library]
    if (buildDirectory) {
      await cp(join(buildDirectory, 'browser'), join(siteDirectory, library), { recursive: true })
      trackers[library] = await startTabcastTracker(buildDirectory)
    } else if (library === 'webtorrent') {
      await cp(await getWebTorrentBundle(), join(siteDirectory, 'webtorrent.js'))
      trackers[library] = { url: await startWebTorrentTracker(PORTS.webtorrent) }
    }
  }
  await Promise.all([serveSite(siteDirectory, PORTS.secure), serveSite(siteDirectory, PORTS.plain)])
  return trackers
}
