import { MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getPeerBytes, getStats, publishBytes, readDigest } from '../src/steps.ts'

/** Keeps the handle in the page as `handle`, since `get` refuses a destroyed broadcast. */
const storeHandle = (tab, id) =>
  tab.evaluate(async (id) => {
    globalThis.handle = await mesh.get(id)
  }, id)
const countHolders = (tab) => tab.evaluate(async () => (await handle.status()).holders.length)

/** Returns the total size of the tab's IndexedDB records that are large enough to hold a piece. */
const measureStoredPieces = (tab, store) =>
  tab.evaluate(async (store) => {
    const awaitRequest = (request) =>
      new Promise((resolve) => request.addEventListener('success', () => resolve(request.result)))
    const getByteLength = (value) =>
      value?.byteLength ??
      (typeof value === 'object' && value
        ? Object.values(value).reduce((sum, part) => sum + getByteLength(part), 0)
        : 0)
    const { name } = (await indexedDB.databases()).find(({ name }) => name.includes(store))
    const database = await awaitRequest(indexedDB.open(name))
    const tables = [...database.objectStoreNames].map((table) =>
      awaitRequest(database.transaction(table).objectStore(table).getAll()),
    )
    const sizes = (await Promise.all(tables)).flat().map(getByteLength)
    database.close()
    return sizes.filter((size) => size > 1000).reduce((sum, size) => sum + size, 0)
  }, store)

async function replicateBroadcast(room, size = MiB) {
  const stores = ['alpha', 'beta', 'gamma']
  const tabs = await Promise.all([
    room.openDriver({ store: stores[0] }),
    ...stores.slice(1).map((store) => room.openExecutor({ store })),
  ])
  const [driver, ...readers] = tabs
  const { id, sha256 } = await publishBytes(driver, size)
  await Promise.all(tabs.map((tab) => storeHandle(tab, id)))
  expect(await countHolders(driver)).toBe(1)
  await Promise.all(readers.map((tab) => readDigest(tab, id)))
  await driver.evaluate(() => handle.delivered({ executors: 2 }))
  expect(await countHolders(driver)).toBe(3)
  const measureStores = () => Promise.all(tabs.map((tab, index) => measureStoredPieces(tab, stores[index])))
  return { tabs, driver, readers, id, sha256, measureStores }
}

/** After a blocking call an assertion must pass immediately; otherwise it is polled. */
const createAssertion = (blocking) => (read) => (blocking ? read().then(expect) : expect.poll(read))

for (const blocking of [true, false]) {
  const expectResult = createAssertion(blocking)

  test(`unpersist takes the holders from 3 to 1, and a later read works (blocking: ${blocking})`, async ({
    room,
  }) => {
    const { driver, readers, id, sha256, measureStores } = await replicateBroadcast(room)

    await driver.evaluate((blocking) => handle.unpersist({ blocking }), blocking)

    await (await expectResult(() => countHolders(driver))).toBe(1)
    await (
      await expectResult(async () => (await measureStores()).map((bytes) => bytes >= MiB || bytes))
    ).toEqual([true, 0, 0])
    expect(await readDigest(readers[0], id)).toBe(sha256)
    expect(await getPeerBytes(readers[0])).toBeGreaterThanOrEqual(2 * MiB)
    await driver.evaluate(() => handle.delivered())
    expect(await countHolders(driver)).toBe(2)
  })

  test(`destroy frees every tab, and every later call reports the time and the tab (blocking: ${blocking})`, async ({
    room,
  }) => {
    const { tabs, driver, id, measureStores } = await replicateBroadcast(room)

    await driver.evaluate((blocking) => handle.destroy({ blocking }), blocking)

    await (await expectResult(measureStores)).toEqual([0, 0, 0])
    const message = expect.stringMatching(`at \\d{4}-.*Z by tab ${await driver.evaluate(() => mesh.tabId)}`)
    for (const tab of tabs) {
      await (await expectResult(() => getStats(tab))).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
      const failures = await tab.evaluate((id) => {
        const calls = ['value', 'prefetch', 'files', 'status', 'delivered', 'evict', 'unpersist', 'destroy']
        const uses = [
          ...calls.map((call) => handle[call]()),
          handle.stream().getReader().read(),
          mesh.get(id),
        ]
        return Promise.all(uses.map(getRejection))
      }, id)
      expect(failures).toEqual(Array(10).fill({ name: 'TabcastError', code: 'destroyed', message }))
      expect(await tab.evaluate(() => mesh.list())).toEqual([])
    }
  })
}

test('destroy rejects a read, a stream and a wait that are in flight', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 200_000 }),
    room.openExecutor(),
  ])
  const { id } = await publishBytes(driver, 8 * MiB)
  await Promise.all([storeHandle(driver, id), storeHandle(reader, id)])
  await reader.evaluate(async () => {
    const stream = handle.stream().getReader()
    globalThis.failures = Promise.all([handle.value(), stream.closed, handle.delivered()].map(getRejection))
    await stream.read()
  })

  await driver.evaluate(() => handle.destroy({ blocking: true }))

  expect(await reader.evaluate(async () => (await failures).map(({ code }) => code))).toEqual(
    Array(3).fill('destroyed'),
  )
  expect(await getStats(reader)).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
})

test('executors may neither unpersist nor destroy, and nobody may unpersist the only copies', async ({
  room,
}) => {
  const { driver, readers, id, sha256 } = await replicateBroadcast(room)
  const errors = await readers[0].evaluate(() =>
    Promise.all([handle.unpersist(), handle.destroy()].map(getRejection)),
  )
  expect(errors.map(({ code }) => code)).toEqual(['not-driver', 'not-driver'])

  await driver.close()
  const second = await room.openDriver()
  await storeHandle(second, id)
  await expect.poll(() => countHolders(second)).toBe(2)

  expect(await second.evaluate(() => getRejection(handle.unpersist()))).toMatchObject({ code: 'unavailable' })
  expect(await readDigest(second, id)).toBe(sha256)
})

for (const removal of ['unpersist', 'destroy']) {
  test(`a blocking ${removal} completes though a tab crashes, which drops its copy on restart`, async ({
    room,
    context,
  }) => {
    const { driver, readers } = await replicateBroadcast(room)
    const [crashingTab] = readers
    const session = await context.newCDPSession(crashingTab)
    await session.send('Debugger.enable')
    await session.send('Debugger.pause')

    const removed = driver.evaluate((removal) => handle[removal]({ blocking: true }), removal)
    await expect.poll(async () => (await getStats(readers[1])).diskBytes).toBe(0)
    session.send('Page.crash').catch(() => {})
    await removed

    const returned = await room.openExecutor({ store: 'beta' })
    await expect.poll(() => measureStoredPieces(returned, 'beta')).toBe(0)
    expect(await returned.evaluate(async () => (await mesh.list()).length)).toBe(
      removal === 'destroy' ? 0 : 1,
    )
  })
}

test('a tab that missed a destroy cannot resurrect the broadcast, even on an empty tracker', async ({
  room,
}) => {
  const { driver, readers, id } = await replicateBroadcast(room)
  const [informedTab, offlineTab] = readers
  await offlineTab.evaluate(() => mesh.close())
  await driver.evaluate(() => handle.destroy({ blocking: true }))
  await Promise.all([driver, informedTab].map((tab) => tab.evaluate(() => mesh.close())))
  await room.startTracker()

  await room.connect(offlineTab)
  await storeHandle(offlineTab, id)
  await room.connect(informedTab)

  await expect.poll(() => measureStoredPieces(offlineTab, 'gamma')).toBe(0)
  for (const tab of [offlineTab, informedTab, await room.openExecutor()]) {
    expect(await tab.evaluate((id) => getRejection(mesh.get(id)), id)).toMatchObject({ code: 'destroyed' })
  }
})

test('pieces that another broadcast shares survive a destroy', async ({ room }) => {
  const { tabs, driver, readers, sha256 } = await replicateBroadcast(room)
  const duplicate = await publishBytes(driver, MiB)
  const before = await getStats(readers[0])
  await readDigest(readers[0], duplicate.id)
  expect((await getStats(readers[0])).receivedBytes).toEqual(before.receivedBytes)

  await driver.evaluate(() => handle.destroy({ blocking: true }))
  await room.stopTracker()

  for (const tab of tabs.slice(0, 2)) {
    await room.reload(tab)
    expect(await readDigest(tab, duplicate.id)).toBe(sha256)
  }
})

test('a failed or aborted publish leaves no data', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ store: 'alpha', diskBytes: 24 * MiB }),
    room.openExecutor(),
  ])

  const failures = await driver.evaluate(async () => {
    const controller = new AbortController()
    const onProgress = ({ bytes }) => bytes > 0 && controller.abort()
    return [
      await getRejection(mesh.broadcast(randomBytes(20 << 20), { signal: controller.signal, onProgress })),
      await getRejection(mesh.broadcast(randomBytes(32 << 20))),
    ]
  })
  expect(failures).toMatchObject([{ name: 'AbortError' }, { code: 'quota' }])
  expect(await getStats(driver)).toMatchObject({ memoryBytes: 0, diskBytes: 0 })

  const closed = await driver.evaluate(() =>
    getRejection(
      mesh.broadcast(randomBytes(20 << 20), { onProgress: ({ bytes }) => bytes > 0 && mesh.close() }),
    ),
  )
  expect(closed).toMatchObject({ code: 'closed' })
  expect(await measureStoredPieces(driver, 'alpha')).toBe(0)
  expect(await reader.evaluate(() => mesh.list())).toEqual([])
})

test('a publish that the tracker refuses leaves no data, and expires nothing', async ({ room }) => {
  await room.startTracker({ limits: { broadcastsPerRoom: 1 } })
  const driver = await room.openDriver()
  await driver.evaluate(() => mesh.broadcast('first'))
  const before = await getStats(driver)

  expect(await driver.evaluate(() => getRejection(mesh.broadcast(randomBytes(100_000))))).toMatchObject({
    code: 'limit',
  })

  expect(await getStats(driver)).toEqual(before)
  await room.reload(driver)
  expect(
    await driver.evaluate(async () => Promise.all((await mesh.list()).map((broadcast) => broadcast.value()))),
  ).toEqual(['first'])
})

test('calls after close(), and calls in progress, reject with the code closed', async ({ room }) => {
  const driver = await room.openDriver()
  const result = await driver.evaluate(async () => {
    const handle = await mesh.broadcast('value')
    const inProgress = [mesh.latest('never'), handle.delivered()].map(getRejection)
    await Promise.all([mesh.close(), mesh.close()])
    const later = [
      mesh.broadcast(1),
      mesh.get(handle.id),
      mesh.list(),
      mesh.tabs(),
      mesh.watch('n').next(),
      handle.value(),
    ]
    const failures = await Promise.all([...inProgress, ...later.map(getRejection)])
    return { state: mesh.state, codes: failures.map(({ code }) => code) }
  })
  expect(result).toEqual({ state: 'closed', codes: Array(8).fill('closed') })
})
