import { KiB, MiB } from '#protocol'
import { LEASE_MS } from '../../../packages/storage/src/disk-store.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'
import {
  collectWarnings,
  expect,
  expectApproximateBytes,
  exposeDatabases,
  getReadError,
  getReceivedBytes,
  measurePackBytes,
  prefetch,
  readStreamDigest,
  test,
} from './storage-fixtures.ts'

const getPublishError = (tab, size, options = {}) =>
  tab.evaluate(
    ([size, options]) => getRejection(mesh.broadcast(randomBytes(size, 99), options)),
    [size, options],
  )

test('a piece that is corrupt on disk is fetched again, and never served or returned', async ({ room }) => {
  const [driver, holder] = await Promise.all([
    room.openDriver({ store: 'driver' }),
    room.openExecutor({ store: 'holder' }),
  ])
  const { id, sha256 } = await publishBytes(driver, 2 * MiB, { storageLevel: 'disk-only' })
  await prefetch(holder, id)
  await driver.evaluate(() => mesh.close())
  const corruptEveryPack = async () => {
    await exposeDatabases(holder)
    await holder.evaluate(async () => {
      const transaction = (await openDatabase('holder')).transaction('packs', 'readwrite')
      const packs = transaction.objectStore('packs')
      for (const key of await promisifyRequest(packs.getAllKeys())) {
        const pack = await promisifyRequest(packs.get(key))
        if (pack.length > 200_000) pack[100_000] ^= 1
        packs.put(pack, key)
      }
      await promisifyRequest(transaction)
    })
    await room.reload(holder)
  }

  await corruptEveryPack()
  const reader = await room.openExecutor({ stallTimeoutMs: 2000 })
  expect(await getReadError(reader, id)).toMatchObject({ code: 'unavailable' })
  expect(await getReceivedBytes(reader)).toBeGreaterThan(MiB)
  expect((await getStats(reader)).rejectedPieces).toBe(0)
  await reader.close()

  await room.connect(driver)
  await corruptEveryPack()
  expect(await readDigest(holder, id)).toBe(sha256)
  expect(await getReceivedBytes(holder)).toBeGreaterThan(0)
  expect(await getReceivedBytes(holder)).toBeLessThan(MiB)
})

test("an uncommitted publish survives another tab's eviction, and a crashed one is deleted after its lease", async ({
  room,
  context,
}) => {
  const [source, publisher] = await Promise.all([
    room.openDriver(),
    room.openDriver({ store: 'shared', memoryBytes: MiB }),
  ])
  // Once a quarter is written, the publisher's transactions never complete.
  await publisher.evaluate(async (size) => {
    const { transaction } = IDBDatabase.prototype
    let stopped = () => {}
    IDBDatabase.prototype.transaction = function (...request) {
      if (mesh.stats().diskBytes < size / 4) return transaction.apply(this, request)
      stopped()
      return { objectStore: () => ({ getAll: () => ({}) }) }
    }
    mesh.broadcast(new Blob([randomBytes(size)]))
    await new Promise((resolve) => {
      stopped = resolve
    })
  }, 24 * MiB)
  const uncommittedBytes = await measurePackBytes(source, 'shared')
  expect(uncommittedBytes).toBeGreaterThanOrEqual(6 * MiB)

  const other = await room.openExecutor({ store: 'shared', diskBytes: MiB })
  const { id, sha256 } = await publishBytes(source, MiB)
  await prefetch(other, id)
  expect(await readStreamDigest(other, id)).toBe(sha256)
  expect(await measurePackBytes(other, 'shared')).toBe(uncommittedBytes)

  const crashed = publisher.waitForEvent('crash')
  ;(await context.newCDPSession(publisher)).send('Page.crash').catch(() => {})
  await crashed
  await other.reload()
  await other.evaluate((laterMs) => {
    const { now } = Date
    Date.now = () => now() + laterMs
  }, LEASE_MS)
  await room.connect(other)
  await expect.poll(() => measurePackBytes(other, 'shared')).toBe(0)
  expect(await other.evaluate(async () => (await mesh.list()).map(({ id }) => id))).toEqual([id])
})

test("with the browser's storage full, a reader continues in memory if it fits, and a publisher is refused", async ({
  room,
  context,
  site,
}) => {
  const origin = `http://127.0.0.1:${site.port}`
  const [driver, page] = await Promise.all([room.openDriver(), room.openPage({ origin })])
  const session = await context.newCDPSession(page)
  await session.send('Storage.overrideQuotaForOrigin', { origin, quotaSize: 2 * MiB })
  await room.connect(page, { key: room.keys.driverKey, store: 'full', memoryBytes: 8 * MiB })
  await collectWarnings(page)

  const fits = await publishBytes(driver, 5 * MiB)
  await prefetch(page, fits.id)
  expect(await readStreamDigest(page, fits.id)).toBe(fits.sha256)
  expectApproximateBytes(await getReceivedBytes(page), 5 * MiB)
  expect(await page.evaluate(() => warnings)).toEqual([
    { code: 'quota', message: expect.stringContaining('full') },
  ])

  const tooLarge = await publishBytes(driver, 12 * MiB)
  const error = await page.evaluate(async (id) => getRejection((await mesh.get(id)).prefetch()), tooLarge.id)
  expect(error).toMatchObject({ code: 'quota', message: expect.stringContaining('8 MiB') })
  expect(await getPublishError(page, 4 * MiB)).toMatchObject({ code: 'quota' })
  expect(await getPublishError(page, 4 * MiB, { storageLevel: 'memory-only' })).toBe('no failure')
})

test('a store that is over its quota can still be emptied', async ({ room, context, site }) => {
  const origin = `http://127.0.0.1:${site.port}`
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ origin, store: 'over' }),
  ])
  const { id } = await publishBytes(driver, MiB)
  await prefetch(reader, id)
  await (await context.newCDPSession(reader)).send('Storage.overrideQuotaForOrigin', {
    origin,
    quotaSize: KiB,
  })
  await room.reload(reader)
  await reader.evaluate(async (id) => (await mesh.get(id)).evict(), id)
  expect(await measurePackBytes(reader, 'over')).toBe(0)
})

test('where IndexedDB is unavailable, a reader continues in memory if it fits, and a publisher is refused', async ({
  room,
}) => {
  const [driver, page] = await Promise.all([room.openDriver(), room.openPage()])
  const warnings = await page.evaluate(
    async (options) => {
      indexedDB.open = () => {
        throw new DOMException('Access is denied.', 'SecurityError')
      }
      globalThis.mesh = await tabcast.connect(options)
      return new Promise((resolve) => mesh.on('warning', ({ message }) => resolve(message)))
    },
    { tracker: room.trackerUrl, key: room.keys.driverKey, memoryBytes: 2 * MiB },
  )
  expect(warnings).toContain('Access is denied')
  const fits = await publishBytes(driver, MiB)
  expect(await readDigest(page, fits.id)).toBe(fits.sha256)
  expect(await getReadError(page, (await publishBytes(driver, 3 * MiB)).id)).toMatchObject({ code: 'quota' })
  expect(await getPublishError(page, MiB)).toMatchObject({
    code: 'quota',
    message: expect.stringContaining('denied'),
  })
})

test('stores are listed, and a tab whose store is deleted or cleared continues in memory', async ({
  room,
  context,
}) => {
  const [driver, deleted, cleared] = await Promise.all(
    ['driver', 'a/name: é', 'cleared'].map((store) => room.openDriver({ store })),
  )
  const { id, sha256 } = await publishBytes(driver, MiB)
  for (const tab of [deleted, cleared]) await Promise.all([prefetch(tab, id), collectWarnings(tab)])
  const stores = await driver.evaluate(() => tabcast.listStores())
  expect(stores.map(({ name }) => name).sort()).toEqual(['a/name: é', 'cleared', 'driver'])
  for (const { bytes } of stores) expectApproximateBytes(bytes, MiB)

  const storeToDelete = stores.find(({ name }) => name === 'a/name: é')
  await driver.evaluate((store) => tabcast.deleteStore(store), storeToDelete)
  expect(await driver.evaluate(() => tabcast.listStores())).toHaveLength(2)
  const session = await context.newCDPSession(cleared)
  await session.send('Storage.clearDataForOrigin', { origin: room.origin, storageTypes: 'indexeddb' })
  for (const [tab, cause] of [
    [deleted, 'deleted'],
    [cleared, 'cleared'],
  ]) {
    await expect.poll(() => tab.evaluate(() => warnings[0]?.message)).toContain(cause)
    expect(await readStreamDigest(tab, id)).toBe(sha256)
    expect((await getStats(tab)).diskBytes).toBe(0)
  }
})

test('a store that a newer version has taken over is rejected and not modified', async ({ room }) => {
  const driver = await room.openDriver({ store: 'newer' })
  await publishBytes(driver, MiB)
  await exposeDatabases(driver)
  await driver.evaluate(async () => (await openDatabase('newer', 2)).close())
  await expect(room.reload(driver)).rejects.toThrow(/newer version of Tabcast wrote the store/)
  expectApproximateBytes(await measurePackBytes(driver, 'newer'), MiB)
})

test('persistent storage is requested once, at the first pin or publish, and the answer is not awaited', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const getRequestCounts = () => Promise.all([driver, reader].map((tab) => tab.evaluate(() => requestCount)))
  for (const tab of [driver, reader]) {
    await tab.evaluate(() => {
      globalThis.requestCount = 0
      navigator.storage.persist = () => new Promise(() => requestCount++)
    })
  }
  await publishBytes(driver, 32 * KiB)
  const { id } = await publishBytes(driver, 64 * KiB)
  await prefetch(reader, id)
  expect(await getRequestCounts()).toEqual([1, 0])
  await prefetch(reader, id, { pin: true })
  expect(await getRequestCounts()).toEqual([1, 1])
})

test('a connection that the browser closed is reopened, and a pin ends with a strict write', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openPage()])
  await reader.evaluate(() => {
    const { transaction } = IDBDatabase.prototype
    IDBDatabase.prototype.transaction = function (...args) {
      globalThis.database = this
      return transaction.apply(this, args)
    }
    const { put } = IDBObjectStore.prototype
    IDBObjectStore.prototype.put = function (...args) {
      globalThis.strictPutCount += this.transaction.durability === 'strict'
      return put.apply(this, args)
    }
    globalThis.strictPutCount = 0
  })
  await room.connect(reader, { memoryBytes: KiB })
  await collectWarnings(reader)
  const closeConnection = (withEvent) =>
    reader.evaluate((withEvent) => {
      database.close()
      if (withEvent) database.dispatchEvent(new Event('close'))
    }, withEvent)

  const broadcasts = []
  for (const withEvent of [true, false]) {
    broadcasts.push(await publishBytes(driver, 256 * KiB + broadcasts.length))
    await closeConnection(withEvent)
    await prefetch(reader, broadcasts.at(-1).id, { pin: true })
  }
  await driver.close()
  await closeConnection(false)
  for (const { id, sha256 } of broadcasts) expect(await readStreamDigest(reader, id)).toBe(sha256)
  expect(await reader.evaluate(() => [warnings, strictPutCount])).toEqual([[], 2])
})
