/** WebTorrent and its tracker, installed only for the benchmark and without lifecycle scripts. */
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { BRIDGE_ADDRESS, CACHE_DIRECTORY, captureOutput, DATA, fetchDataPackage } from '#harness'

const TRACKER_SPEC = 'bittorrent-tracker@11.2.3'
const TRACKER_PREFIX = join(CACHE_DIRECTORY, TRACKER_SPEC)
const TRACKER_MODULE = join(TRACKER_PREFIX, 'node_modules/bittorrent-tracker/server.js')

interface WebTorrentTracker {
  listen(port: number, host: string, listening: () => void): void
}

export const getWebTorrentBundle = async () =>
  join(await fetchDataPackage(DATA.webtorrent), 'dist/webtorrent.min.js')

export async function installWebTorrent(): Promise<void> {
  await getWebTorrentBundle()
  if (existsSync(join(TRACKER_PREFIX, 'package-lock.json'))) return
  await captureOutput('npm', [
    'install',
    TRACKER_SPEC,
    '--prefix',
    TRACKER_PREFIX,
    '--ignore-scripts',
    '--omit=optional',
  ])
}

export async function startWebTorrentTracker(port: number): Promise<string> {
  const module: { default: new (options: object) => WebTorrentTracker } = await import(TRACKER_MODULE)
  const tracker = new module.default({ http: false, udp: false, ws: true, stats: false })
  await new Promise<void>((resolve) => tracker.listen(port, BRIDGE_ADDRESS, resolve))
  return `ws://${BRIDGE_ADDRESS}:${port}`
}
