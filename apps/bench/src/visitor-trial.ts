/** One run of a site's visitors, who download one file with `createFetch` or with plain `fetch`. */
import { hash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { type AddressInfo, createServer } from 'node:net'
import { setTimeout } from 'node:timers/promises'
import { BRIDGE_ADDRESS, TestCdn } from '#harness'
import { createRoom } from '#protocol'
import type { RunMetrics } from './metrics.ts'
import { openParticipants, type Trial } from './participants.ts'
import { preparePayload } from './payloads.ts'
import type { Testbed } from './testbed/testbed.ts'

interface SiteConfig {
  tracker: string
  key: string
  baseUrl: string
}

/** Runs in the publisher's page. */
async function publishFile({ baseUrl, ...options }: SiteConfig, keepsPublisher: boolean): Promise<void> {
  const { connect, folder } = await import('tabcast')
  const mesh = await connect(options)
  const files = folder([['model.bin', await (await fetch(`${baseUrl}model.bin`)).blob()]])
  await mesh.broadcast(files, { name: 'site', mirror: baseUrl, requireMirror: true })
  // A tracker without storage keeps a room's records only while the room has a member.
  await (await connect({ ...options, store: false })).list()
  if (!keepsPublisher) await mesh.close()
}

/** Runs in a visitor's page. The time includes `connect`. */
async function downloadFile({ baseUrl, ...options }: SiteConfig, usesPeers: boolean) {
  const { connect, createFetch } = await import('tabcast')
  const startMs = performance.now()
  const fetchFile = usesPeers ? createFetch({ mesh: await connect(options), name: 'site', baseUrl }) : fetch
  const bytes = await (await fetchFile(`${baseUrl}model.bin`)).bytes()
  const seconds = (performance.now() - startMs) / 1000
  return { seconds, sha256: new Uint8Array(await crypto.subtle.digest('SHA-256', bytes)).toHex() }
}

export async function runVisitorTrial(testbed: Testbed, trial: Trial): Promise<RunMetrics> {
  const {
    payload,
    cdn: { mbps, keepsPublisher = false, isTrackerDown = false } = { mbps: Infinity },
    arrivalIntervalMs = 0,
  } = trial.scenario
  const bytes = randomBytes((await preparePayload(payload, testbed.temporaryDirectory)).bytes)
  await using cdn = await TestCdn.start(BRIDGE_ADDRESS)
  cdn.files.set('model.bin', bytes)
  // It accepts connections and never responds, which takes longer to detect than a refusal.
  const silentTracker = createServer((socket) => socket.on('error', () => {})).listen(0, BRIDGE_ADDRESS)
  using _ = { [Symbol.dispose]: () => silentTracker.close() }
  await once(silentTracker, 'listening')

  const { source, readers } = await openParticipants(testbed, trial)
  const { driverKey, executorKey } = createRoom()
  const site = { tracker: source.tracker.url, key: driverKey, baseUrl: cdn.baseUrl }
  await source.page.evaluate(publishFile, site, keepsPublisher)
  await testbed.waitUntilIdle()
  Object.assign(cdn, { mbps, sentBytes: 0 })

  const { port } = silentTracker.address() as AddressInfo
  const visitorSite = {
    ...site,
    key: executorKey,
    ...(isTrackerDown && { tracker: `http://${BRIDGE_ADDRESS}:${port}` }),
  }
  const downloads = await Promise.all(
    readers.map(async ({ page }, index) => {
      await setTimeout(index * arrivalIntervalMs)
      return page.evaluate(downloadFile, visitorSite, trial.implementation !== 'fetch')
    }),
  )
  const expected = hash('sha256', bytes)
  const mismatch = downloads.find(({ sha256 }) => sha256 !== expected)
  if (mismatch) throw new Error(`SHA-256 mismatch: published ${expected}, read ${mismatch.sha256}.`)
  return {
    payloadBytes: bytes.length,
    readerCount: readers.length,
    seconds: Math.max(...downloads.map(({ seconds }) => seconds)),
    copies: cdn.sentBytes / bytes.length,
  }
}
