/** Tabs and trackers that stop without warning. */
import { setTimeout } from 'node:timers/promises'
import type { BrowserContext } from '@playwright/test'
import { TrackerProcess } from '#harness'
import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { TestRoom } from '../src/room.ts'
import { LISTEN_HOST } from '../src/site.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'
import { getLinkCounts, limitUploads, startReading, watchConnections } from '../src/transfer.ts'

const NO_LINKS = { direct: 0, relayed: 0 }
const ONE_LINK = { direct: 1, relayed: 0 }
const SLOW_UPLOAD = { uploadBytesPerSecond: 512 * KiB }

/**
 * Defines a test that contains a long wait. `start` runs before this file's first test and returns the part after
 * the wait, so that the other tests run during the wait.
 */
function defineLongWaitTest(title, start) {
  let room: TestRoom
  let context: BrowserContext
  let finish: () => Promise<void>
  test.beforeAll(async ({ browser, site, openSuspendableBrowser }) => {
    context = await browser.newContext()
    room = new TestRoom(context, `http://localhost:${site.port}`)
    await room.startTracker()
    finish = await start({ room, context, openSuspendableBrowser })
  })
  test(title, async () => {
    test.setTimeout(200_000)
    await finish()
    expect(room.pageErrors).toEqual([])
    await context.close()
  })
  test.afterAll(() => room.stopTracker())
}

test('transfers survive a killed tracker, and the tabs restore its state', async ({ room }) => {
  await room.stopTracker()
  const tracker = await TrackerProcess.start({
    port: Number(new URL(room.trackerUrl).port),
    host: LISTEN_HOST,
  })
  const [driver, readers] = await Promise.all([room.openDriver(SLOW_UPLOAD), room.openExecutors(3)])
  const destroyed = await publishBytes(driver, 10 * KiB)
  await driver.evaluate(async (id) => (await mesh.get(id)).destroy(), destroyed.id)
  const { id, sha256 } = await publishBytes(driver, 2 * MiB, { name: 'lesson' })
  const transfers = await Promise.all(readers.map((tab) => startReading(tab, id)))
  await Promise.all(transfers.map((transfer) => transfer.waitForProgress(0.2)))

  let reconnectCount = 0
  for (const tab of readers) tab.on('websocket', () => reconnectCount++)
  const killedAt = performance.now()
  await tracker.kill()
  for (const transfer of transfers) expect(await transfer.getDigest()).toBe(sha256)
  await driver.close()
  await room.startTracker()
  for (const tab of readers) await tab.waitForFunction(() => mesh.state === 'online')
  // Reconnects use exponential backoff.
  expect(reconnectCount / readers.length).toBeLessThan(4 + (performance.now() - killedAt) / 2000)

  const lateReader = await room.openExecutor()
  const lesson = await lateReader.evaluate(async () => digest(await (await mesh.latest('lesson')).value()))
  expect(lesson).toBe(sha256)
  const failure = await lateReader.evaluate((id) => getRejection(mesh.get(id)), destroyed.id)
  expect(failure).toMatchObject({ code: 'destroyed' })
})

test('requests to a frozen peer are reassigned, and its link is closed', async ({
  room,
  openSuspendableBrowser,
}) => {
  const suspendable = await openSuspendableBrowser()
  const [driver, holder, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ context: suspendable.context, ...SLOW_UPLOAD }),
    room.openExecutor(),
  ])
  const { id, sha256 } = await publishBytes(driver, MiB)
  await readDigest(holder, id)
  await limitUploads(driver, 16 * KiB)

  const transfer = await startReading(reader, id)
  await transfer.waitForProgress(0.7)
  suspendable.freeze()
  await limitUploads(driver, Infinity)

  expect(await transfer.getDigest()).toBe(sha256)
  await expect.poll(() => getLinkCounts(reader)).toEqual(ONE_LINK)
})

test('a refused origin and a wrong prefix are reported as warnings that name the cause', async ({ room }) => {
  await room.startTracker({ origins: ['https://app.example.com'] })
  const getWarning = async (options) =>
    (await room.openExecutor(options)).evaluate(
      () =>
        new Promise((resolve) => mesh.on('warning', ({ code, message }) => resolve(`${code} ${message}`))),
    )
  expect(await getWarning()).toMatch(
    new RegExp(`^tracker-unreachable .*does not admit the origin ${room.origin}`),
  )
  expect(await getWarning({ tracker: `${room.trackerUrl}/team` })).toMatch(/team cannot be reached.*prefix/)
})

test('a reload leaves no stale tab, holder or link', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(SLOW_UPLOAD), room.openExecutor()])
  const { id, sha256 } = await publishBytes(driver, 2 * MiB)
  await (await startReading(reader, id)).waitForProgress(0.3)

  await room.reload(reader)
  await limitUploads(driver, Infinity)
  expect(await readDigest(reader, id)).toBe(sha256)

  const ids = (await Promise.all([driver, reader].map((tab) => tab.evaluate(() => mesh.tabId)))).sort()
  const getDriverView = async (id) => ({
    tabs: (await mesh.tabs()).map((tab) => tab.id).sort(),
    holders: (await (await mesh.get(id)).status()).holders.map(({ tab }) => tab).sort(),
    links: mesh.stats().links,
  })
  await expect
    .poll(() => driver.evaluate(getDriverView, id))
    .toEqual({ tabs: ids, holders: ids, links: ONE_LINK })
})

test('hidden tabs connect and respect an upload limit while their timers do not fire', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(SLOW_UPLOAD), room.openExecutor()])
  const { id, sha256 } = await publishBytes(driver, 300 * KiB)
  for (const tab of [driver, reader]) {
    await tab.evaluate(async (id) => {
      await mesh.get(id)
      Object.defineProperty(document, 'hidden', { value: true })
      Object.assign(window, { setTimeout: () => 0, setInterval: () => 0 })
    }, id)
  }
  expect(await readDigest(reader, id)).toBe(sha256)
})

// Chromium lets a page have 500 peer connections, and counts the closed ones until they are garbage-collected.
test('a tab serves 600 short-lived peers', async ({ room }) => {
  test.setTimeout(200_000)
  const [driver, clientPage] = await Promise.all([room.openPage(), room.openPage()])
  const connections = await watchConnections(driver)
  await room.connect(driver, { key: room.keys.driverKey })
  const { id, sha256 } = await publishBytes(driver, 4 * KiB, { strategy: 'central' })
  const readWithNewClients = ({ id, count, ...options }) =>
    Promise.all(
      Array.from({ length: count }, async () => {
        const mesh = await tabcast.connect({ ...options, store: false })
        const sha256 = await digest(await (await mesh.get(id)).value())
        // A read this small completes on the relay, before ICE does.
        const deadlineMs = performance.now() + 5000
        while (mesh.stats().links.direct === 0 && performance.now() < deadlineMs)
          await new Promise((resolve) => globalThis.setTimeout(resolve, 10))
        const { direct } = mesh.stats().links
        await mesh.close()
        return { sha256, direct }
      }),
    )

  const options = { id, count: 6, tracker: room.trackerUrl, key: room.keys.executorKey }
  const results = []
  while (results.length < 600) {
    results.push(...(await clientPage.evaluate(readWithNewClients, options)))
  }

  expect(new Set(results.map((result) => result.sha256))).toEqual(new Set([sha256]))
  expect((await connections()).length).toBeGreaterThanOrEqual(600)
  expect(results.slice(-100).filter(({ direct }) => direct).length).toBeGreaterThan(80)
  await expect.poll(() => getLinkCounts(driver)).toEqual(NO_LINKS)
})

defineLongWaitTest(
  'a reader blocked for 15 s finishes, although that exceeds its stall timeout',
  async ({ room, context }) => {
    const [driver, reader] = await Promise.all([
      room.openDriver(SLOW_UPLOAD),
      room.openExecutor({ stallTimeoutMs: 12_000 }),
    ])
    // A breakpoint blocks the page like a long task, without using the processor.
    const debugging = await context.newCDPSession(reader)
    await debugging.send('Debugger.enable')
    const { id, sha256 } = await publishBytes(driver, 2 * MiB)
    const transfer = await startReading(reader, id)
    await transfer.waitForProgress(0.1)
    const resumed = Promise.all([
      reader.evaluate('debugger'),
      setTimeout(15_000).then(() => debugging.send('Debugger.resume')),
    ])
    resumed.catch(() => {})

    return async () => {
      await resumed
      expect(await transfer.getDigest()).toBe(sha256)
    }
  },
)

defineLongWaitTest(
  'a tab suspended for two minutes resumes its transfer',
  async ({ room, openSuspendableBrowser }) => {
    const suspendable = await openSuspendableBrowser()
    const [driver, reader] = await Promise.all([
      room.openDriver(SLOW_UPLOAD),
      room.openExecutor({ context: suspendable.context }),
    ])
    const { id, sha256 } = await publishBytes(driver, 2 * MiB)
    const transfer = await startReading(reader, id)
    await transfer.waitForProgress(0.4)
    suspendable.freeze()
    const suspension = setTimeout(120_000, undefined, { ref: false })

    return async () => {
      await suspension
      expect(await getLinkCounts(driver)).toEqual(NO_LINKS)
      expect(await driver.evaluate(() => mesh.tabs())).toHaveLength(1)
      suspendable.thaw()

      expect(await transfer.getDigest()).toBe(sha256)
      const { direct, relayed } = (await getStats(reader)).receivedBytes
      expect(direct + relayed).toBeLessThan(2.5 * MiB)
    }
  },
)
