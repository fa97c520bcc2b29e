import { KiB, MiB } from '#protocol'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'
import {
  expect,
  expectApproximateBytes,
  exposeDatabases,
  getReadError,
  getReceivedBytes,
  measureFetchedBytes,
  measurePackBytes,
  prefetch,
  readStreamDigest,
  test,
} from './storage-fixtures.ts'

test('each storage level uses its tiers, and evict() frees them in all but the publisher', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor({ store: 'reader' })])
  const levels = { 'memory-and-disk': [1, 1], 'memory-only': [1, 0], 'disk-only': [0, 1] }
  const getUsedMiB = async (tab) => {
    const { memoryBytes, diskBytes } = await getStats(tab)
    return [memoryBytes, diskBytes].map((bytes) => Math.round(bytes / MiB))
  }
  for (const [storageLevel, expected] of Object.entries(levels)) {
    const { id, sha256 } = await publishBytes(driver, MiB, { storageLevel })
    await prefetch(reader, id, { pin: true })
    expect(await readStreamDigest(reader, id)).toBe(sha256)
    expect([await getUsedMiB(driver), await getUsedMiB(reader)]).toEqual([expected, expected])

    for (const tab of [driver, reader]) await tab.evaluate(async (id) => (await mesh.get(id)).evict(), id)
    expect(await getUsedMiB(driver)).toEqual(expected)
    expect(await getStats(reader)).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
    expect(await measurePackBytes(reader, 'reader')).toBe(0)
    await driver.evaluate(async (id) => (await mesh.get(id)).destroy({ blocking: true }), id)
  }
})

test('a read caches pieces from disk in memory, and fetches none', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor({ memoryBytes: 3 * MiB })])
  const [small, large] = [await publishBytes(driver, MiB), await publishBytes(driver, 4 * MiB)]
  for (const { id } of [small, large]) await prefetch(reader, id)
  await reader.evaluate(async (id) => (await mesh.get(id)).evict(), large.id)
  await driver.close()
  expect((await getStats(reader)).memoryBytes).toBe(0)

  expect(await readStreamDigest(reader, small.id)).toBe(small.sha256)
  const { memoryBytes, diskBytes } = await getStats(reader)
  for (const bytes of [memoryBytes, diskBytes]) expectApproximateBytes(bytes, MiB)
})

test('the disk budget evicts the least recently used copy that is not pinned, and reports it to the tracker', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ diskBytes: 3.5 * MiB, memoryBytes: KiB }),
  ])
  const ids = []
  for (const extra of [0, 1, 2, 3]) ids.push((await publishBytes(driver, MiB + extra)).id)
  const [pinned, reread, unused, latest] = ids
  await prefetch(reader, pinned, { pin: true })
  for (const id of [reread, unused, reread, latest]) await prefetch(reader, id)

  expectApproximateBytes((await getStats(reader)).diskBytes, 3 * MiB)
  const getHolderCount = () =>
    driver.evaluate(async (id) => (await (await mesh.get(id)).status()).holders.length, unused)
  await expect.poll(getHolderCount).toBe(1)
  for (const id of [pinned, reread, latest]) expect(await measureFetchedBytes(reader, id)).toBe(0)
  expectApproximateBytes(await measureFetchedBytes(reader, unused), MiB)
})

test('a file many times the memory budget is published, transferred and read, and stays off the heap', async ({
  room,
  context,
}) => {
  const size = 32 * MiB
  const memoryBytes = 2 * MiB
  const [driver, reader] = await Promise.all([
    room.openDriver({ memoryBytes }),
    room.openExecutor({ memoryBytes }),
  ])
  const { id, sha256 } = await driver.evaluate(async (size) => {
    const file = new File([randomBytes(size)], 'large')
    return { id: (await mesh.broadcast(file)).id, sha256: await digest(file) }
  }, size)

  const peakBytes = await reader.evaluate(async (id) => {
    let peak = 0
    const onProgress = () => {
      peak = Math.max(peak, mesh.stats().memoryBytes)
    }
    globalThis.file = await (await mesh.get(id)).value({ onProgress })
    return peak
  }, id)
  // Pieces that were in flight when backpressure began are still accepted.
  expect(peakBytes).toBeLessThan(size / 4)
  const session = await context.newCDPSession(reader)
  const measureHeapBytes = async () => {
    await session.send('HeapProfiler.collectGarbage')
    const { usedSize, backingStorageSize } = await session.send('Runtime.getHeapUsage')
    return usedSize + backingStorageSize
  }
  await expect.poll(measureHeapBytes).toBeLessThan(size / 2)

  expect(await reader.evaluate(() => digest(file))).toBe(sha256)
  for (const tab of [driver, reader])
    expect((await getStats(tab)).memoryBytes).toBeLessThanOrEqual(memoryBytes)
  await driver.close()
  expect(await readStreamDigest(reader, id)).toBe(sha256)
})

test('a blocked disk pauses the download instead of filling memory', async ({ room }) => {
  const size = 16 * MiB
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ store: 'slow', memoryBytes: 4 * MiB }),
  ])
  const { id, sha256 } = await publishBytes(driver, size)
  await reader.evaluate((id) => mesh.get(id), id)
  await exposeDatabases(driver)
  await driver.evaluate(async () => {
    const packs = (await openDatabase('slow')).transaction('packs', 'readwrite').objectStore('packs')
    const holdLock = () => globalThis.released || promisifyRequest(packs.count()).then(holdLock)
    holdLock()
  })

  const reading = reader.evaluate(async (id) => {
    const onProgress = ({ waiting }) => Object.assign(globalThis, { waiting })
    await (await mesh.get(id)).prefetch({ onProgress })
  }, id)
  await reader.waitForFunction(() => globalThis.waiting === 'disk')
  expect(await getReceivedBytes(reader)).toBeLessThan(size / 2)
  expect((await getStats(reader)).memoryBytes).toBeLessThanOrEqual(4 * MiB)

  await driver.evaluate(() => Object.assign(globalThis, { released: true }) && undefined)
  await reading
  expect(await readDigest(reader, id)).toBe(sha256)
})

test('a tab reloaded halfway fetches no stored piece again', async ({ room }) => {
  const size = 4 * MiB
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 2 * MiB }),
    room.openExecutor({ store: 'reader' }),
  ])
  const { id, sha256 } = await publishBytes(driver, size)
  await reader.evaluate(async (id) => void (await mesh.get(id)).prefetch(), id)
  await reader.waitForFunction((bytes) => mesh.stats().diskBytes > bytes, size / 4)
  await room.reload(reader)

  const storedBytes = await measurePackBytes(reader, 'reader')
  expect(await readDigest(reader, id)).toBe(sha256)
  expect(await getReceivedBytes(reader)).toBe((await getStats(driver)).diskBytes - storedBytes)
})

test('after the browser is reopened, tabs read what they stored with the tracker down, and serve it', async ({
  room,
  context,
  launch,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ store: 'driver' }),
    room.openExecutor({ store: 'reader' }),
  ])
  const shared = await publishBytes(driver, MiB, { name: 'shared' })
  const unread = await publishBytes(driver, 2 * MiB)
  await prefetch(reader, shared.id)
  await context.close()
  await room.stopTracker()

  const reopened = { context: await launch() }
  const [reopenedDriver, reopenedReader] = await Promise.all([
    room.openDriver({ ...reopened, store: 'driver' }),
    room.openExecutor({ ...reopened, store: 'reader' }),
  ])
  const readByName = async () => digest(await (await mesh.latest('shared')).value())
  expect(await reopenedReader.evaluate(readByName)).toBe(shared.sha256)
  expect(await readDigest(reopenedDriver, unread.id)).toBe(unread.sha256)

  await room.startTracker()
  const lateReader = await room.openExecutor(reopened)
  expect(await readDigest(lateReader, unread.id)).toBe(unread.sha256)
  await reopenedDriver.close()
  expect(await readDigest(lateReader, shared.id)).toBe(shared.sha256)
})

test("tabs that share a store keep one copy, fetch it once, and survive each other's evictions", async ({
  room,
}) => {
  const options = { store: 'shared', memoryBytes: KiB, diskBytes: 4.5 * MiB }
  const [driver, [one, other]] = await Promise.all([room.openDriver(), room.openExecutors(2, options)])
  const pinned = await publishBytes(driver, 2 * MiB)
  await prefetch(one, pinned.id, { pin: true })
  expect(await readStreamDigest(other, pinned.id)).toBe(pinned.sha256)
  expect(await getReceivedBytes(other)).toBe(0)

  const first = await publishBytes(driver, 2 * MiB + 1)
  await Promise.all([prefetch(one, first.id), prefetch(other, first.id)])
  expectApproximateBytes(await measurePackBytes(one, 'shared'), 4 * MiB)

  await prefetch(other, (await publishBytes(driver, 2 * MiB + 2)).id)
  const before = await getReceivedBytes(one)
  expect(await readStreamDigest(one, first.id)).toBe(first.sha256)
  expect((await getReceivedBytes(one)) - before).toBeGreaterThanOrEqual(2 * MiB)
  expect([await measureFetchedBytes(one, pinned.id), await measureFetchedBytes(other, pinned.id)]).toEqual([
    0, 0,
  ])
})

test('with the tracker down, a tab sees what another tab of its store publishes and destroys', async ({
  room,
}) => {
  const [one, other] = await Promise.all([
    room.openDriver({ store: 'shared' }),
    room.openExecutor({ store: 'shared' }),
  ])
  await room.stopTracker()
  const watched = other.evaluate(async () => (await mesh.watch('offline').next()).value.id)
  const { id, sha256 } = await publishBytes(one, MiB, { name: 'offline' })
  expect(await watched).toBe(id)
  expect(await readDigest(other, id)).toBe(sha256)

  await one.evaluate(async (id) => (await mesh.get(id)).destroy(), id)
  await expect
    .poll(() => other.evaluate((id) => getRejection(mesh.get(id)), id))
    .toMatchObject({ code: 'destroyed' })
  await expect.poll(() => getStats(other)).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
})

test('a value that fits neither budget is rejected before it is fetched, and still streams', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ memoryBytes: MiB, diskBytes: MiB }),
  ])
  const { id, sha256 } = await publishBytes(driver, 3 * MiB)
  expect(await getReadError(reader, id)).toMatchObject({
    code: 'quota',
    message: expect.stringContaining('needs 3 MiB'),
  })
  expect(await getReceivedBytes(reader)).toBeLessThan(64 * KiB)
  expect(await readStreamDigest(reader, id)).toBe(sha256)
})

test("rooms that share a store's name share no piece and no identity", async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor({ store: 'shared' })])
  await prefetch(reader, (await publishBytes(driver, MiB)).id)

  const keys = await driver.evaluate(() => tabcast.createRoom())
  const [otherDriver, otherReader] = await Promise.all([
    room.openDriver({ key: keys.driverKey }),
    room.openExecutor({ key: keys.executorKey, store: 'shared', stallTimeoutMs: 1500 }),
  ])
  const sameBytes = await publishBytes(otherDriver, MiB)
  await readStreamDigest(otherReader, sameBytes.id, { end: 16 * KiB })
  await otherDriver.close()
  expect(await getReadError(otherReader, sameBytes.id)).toMatchObject({ code: 'unavailable' })
  expect((await getStats(otherReader)).reusedBytes).toBe(0)
  const storeIds = await Promise.all(
    [reader, otherReader].map((tab) => tab.evaluate(() => mesh.tabId.split('.')[0])),
  )
  expect(new Set(storeIds).size).toBe(2)
})
