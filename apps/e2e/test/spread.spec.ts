import { createHash } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import { DATA, fetchDataPackage, isIsolated } from '#harness'
import { expect, test } from '../src/fixtures.ts'
import { getDataUrl, SERVER_ADDRESS } from '../src/site.ts'
import { getStats, readDigest } from '../src/steps.ts'

const MiB = 1024 * 1024
const CITIES = getDataUrl(DATA.cities, 'cities.json')

/** A reader receives each piece at least once, so the minimum over the readers bounds the compressed size. */
async function expectSentAboutOnce(publisher, readers) {
  const received = await Promise.all(readers.map(async (tab) => (await getStats(tab)).receivedBytes))
  const compressedBytes = Math.min(...received.map(({ direct, relayed }) => direct + relayed))
  // Only what arrives while ICE runs may cross the tracker.
  expect(Math.max(...received.map(({ relayed }) => relayed))).toBeLessThan(0.4 * MiB)
  expect(compressedBytes).toBeGreaterThan(2 * MiB)
  expect(compressedBytes).toBeLessThan(4.5 * MiB)
  expect((await getStats(publisher)).sentBytes).toBeLessThan(1.5 * compressedBytes)
}

test('a 17 MB file reaches six tabs, and its publisher sends it about once', { tag: '@crowd' }, async ({
  room,
}) => {
  const limit = { uploadBytesPerSecond: 0.375 * MiB }
  const [publisher, readers] = await Promise.all([room.openDriver(limit), room.openExecutors(6, limit)])
  const original = await readFile(`${await fetchDataPackage(DATA.cities)}/cities.json`)

  await publisher.evaluate(async (url) => {
    const file = new File([await (await fetch(url)).blob()], 'cities.json', { type: 'application/json' })
    await mesh.broadcast(file, { name: 'cities' })
  }, CITIES)
  const copies = await Promise.all(
    readers.map((tab) =>
      tab.evaluate(async () => {
        const file = await (await mesh.latest('cities')).value()
        return [file.constructor.name, file.name, file.type, await digest(file)]
      }),
    ),
  )

  const sha256 = createHash('sha256').update(original).digest('hex')
  expect(copies).toEqual(readers.map(() => ['File', 'cities.json', 'application/json', sha256]))
  await publisher.evaluate(async () => (await mesh.latest('cities')).delivered({ executors: 6 }))
  await expectSentAboutOnce(publisher, readers)
})

test('a Map of every city reaches six tabs, and its publisher sends it about once', {
  tag: '@crowd',
}, async ({ room }) => {
  const limit = { uploadBytesPerSecond: 0.375 * MiB }
  const [publisher, readers] = await Promise.all([room.openDriver(limit), room.openExecutors(6, limit)])

  const { id, expected } = await publisher.evaluate(async (url) => {
    const cities = new Map((await (await fetch(url)).json()).entries())
    return { id: (await mesh.broadcast(cities)).id, expected: await digest(JSON.stringify([...cities])) }
  }, CITIES)
  await Promise.all(readers.map((tab) => tab.evaluate(async (id) => (await mesh.get(id)).prefetch(), id)))

  for (const tab of readers) {
    const copy = await tab.evaluate(async (id) => {
      const cities = await (await mesh.get(id)).value()
      return [cities instanceof Map, await digest(JSON.stringify([...cities]))]
    }, id)
    expect(copy).toEqual([true, expected])
  }
  await expectSentAboutOnce(publisher, readers)
})

test('readers that hold every piece between them finish without the publisher, and so does a late reader', async ({
  room,
}) => {
  const [publisher, readers] = await Promise.all([room.openDriver(), room.openExecutors(4)])
  const { id, expected } = await publisher.evaluate(async (size) => {
    const bytes = randomBytes(size)
    return { id: (await mesh.broadcast(bytes)).id, expected: await digest(bytes) }
  }, 4 * MiB)

  // Each reads one quarter, so every piece has a holder and no reader has a complete copy.
  const readQuarter = async ([id, start, end]) => digest((await mesh.get(id)).stream({ start, end }))
  await Promise.all(
    readers.map((tab, index) => tab.evaluate(readQuarter, [id, index * MiB, (index + 1) * MiB])),
  )
  const { holders } = await publisher.evaluate(async (id) => (await mesh.get(id)).status(), id)
  expect(holders.filter(({ whole }) => whole).map(({ publisher }) => publisher)).toEqual([true])
  await publisher.close()

  expect(await Promise.all(readers.map((tab) => readDigest(tab, id)))).toEqual(readers.map(() => expected))
  expect(await readDigest(await room.openExecutor(), id)).toBe(expected)
})

test('it works on a plain-HTTP LAN address', async ({ room, site, playwright, launchOptions }) => {
  // Outside an isolated network the site listens on loopback, and a mapped host name makes it an insecure origin.
  const args = [...launchOptions.args, '--host-resolver-rules=MAP classroom.test 127.0.0.1']
  const browser = await playwright.chromium.launch({ ...launchOptions, args })
  const origin = `http://${isIsolated() ? SERVER_ADDRESS : 'classroom.test'}:${site.port}`
  const lan = { context: await browser.newContext(), origin }
  const [publisher, reader] = await Promise.all([room.openDriver(lan), room.openExecutor(lan)])
  expect(await reader.evaluate(() => [isSecureContext, typeof crypto.subtle])).toEqual([false, 'undefined'])

  const { id, expected } = await publisher.evaluate(async (size) => {
    const blob = new Blob([randomBytes(size), 'text that deflates '.repeat(50_000)])
    return { id: (await mesh.broadcast(blob)).id, expected: await digest(blob) }
  }, 3 * MiB)

  expect(await readDigest(reader, id)).toBe(expected)
  expect((await getStats(reader)).links).toEqual({ direct: 1, relayed: 0 })
  await browser.close()
})

test('100 concurrent reads over a slow uplink outlast the stall timeout, and no piece is sent twice', async ({
  room,
}) => {
  const [broadcastCount, broadcastBytes] = [100, 40_000]
  const [publisher, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 500_000 }),
    room.openExecutor({ stallTimeoutMs: 4000 }),
  ])
  const ids = await publisher.evaluate(
    ([count, size]) =>
      Promise.all(
        Array.from(
          { length: count },
          async (_, seed) => (await mesh.broadcast(randomBytes(size, seed + 1))).id,
        ),
      ),
    [broadcastCount, broadcastBytes],
  )

  await reader.evaluate((ids) => Promise.all(ids.map(async (id) => (await mesh.get(id)).prefetch())), ids)

  const { sentBytes } = await getStats(publisher)
  expect(sentBytes).toBeGreaterThanOrEqual(broadcastCount * broadcastBytes)
  expect(sentBytes).toBeLessThan(1.02 * broadcastCount * broadcastBytes)
})
