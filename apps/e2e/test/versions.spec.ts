import { DATA } from '#harness'
import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getDataUrl } from '../src/site.ts'
import { getPeerBytes, getStats } from '../src/steps.ts'

/** Opens an executor, with a count of all bytes that it receives: from the tracker, and on links including framing. */
async function openMeteredExecutor(room) {
  const tab = await room.openPage()
  let trackerBytes = 0
  tab.on('websocket', (socket) =>
    socket.on('framereceived', ({ payload }) => {
      trackerBytes += Buffer.byteLength(payload)
    }),
  )
  await tab.addInitScript(() => {
    globalThis.connections = []
    globalThis.RTCPeerConnection = class extends RTCPeerConnection {
      constructor(config) {
        super(config)
        connections.push(this)
      }
    }
  })
  await room.reload(tab)
  const getLinkBytes = async () => {
    await new Promise((resolve) => setTimeout(resolve, 100)) // Chromium caches statistics for 50 ms.
    const reports = await Promise.all(connections.map((connection) => connection.getStats()))
    const transports = reports
      .flatMap((report) => [...report.values()])
      .filter(({ type }) => type === 'transport')
    return transports.reduce((sum, { bytesReceived }) => sum + bytesReceived, 0)
  }
  return { tab, getReceivedBytes: async () => (await tab.evaluate(getLinkBytes)) + trackerBytes }
}

/** Collects in the tab's `yielded` the `meta` of each version that `watch` yields. */
function startWatching(tab, options = {}) {
  return tab.evaluate((options) => {
    globalThis.yielded = []
    void (async () => {
      for await (const version of mesh.watch('name', options)) yielded.push(version.meta)
    })()
  }, options)
}

const getYieldedVersions = (tab) => tab.evaluate(() => yielded)
const getLatestMeta = (tab) => tab.evaluate(async () => (await mesh.latest('name')).meta)

/** Publishes the next version: `size` bytes that no other version shares, labelled by its `meta`. */
function publishVersion(driver, label, size = 100, options = {}) {
  return driver.evaluate(
    async ({ label, size, options }) =>
      (await mesh.broadcast(randomBytes(size, label), { name: 'name', meta: label, ...options })).id,
    { label, size, options },
  )
}

test('typescript.js 5.9.3 costs a reader of 5.9.2 under 2% of the file', async ({ room }) => {
  const [driver, { tab, getReceivedBytes }] = await Promise.all([
    room.openDriver(),
    openMeteredExecutor(room),
  ])
  const costs = []
  let size = 0
  for (const release of [DATA.typescriptBefore, DATA.typescriptAfter]) {
    const before = await getReceivedBytes()
    const published = await driver.evaluate(
      async (url) => {
        const blob = await (await fetch(url)).blob()
        const { id, size } = await mesh.broadcast(blob, { name: 'typescript.js' })
        return { id, size, sha256: await digest(blob) }
      },
      getDataUrl(release, 'lib/typescript.js'),
    )
    const read = async (id) => digest(await (await mesh.get(id)).value())
    expect(await tab.evaluate(read, published.id)).toBe(published.sha256)
    costs.push((await getReceivedBytes()) - before)
    size = published.size
  }
  expect(costs[0]).toBeGreaterThan(0.1 * size)
  expect(costs[1]).toBeGreaterThan(0)
  expect(costs[1]).toBeLessThan(0.02 * size)
})

test('one changed entry in a Map of 100,000 cities costs under 1% of its size', async ({ room }) => {
  const [driver, { tab, getReceivedBytes }] = await Promise.all([
    room.openDriver(),
    openMeteredExecutor(room),
  ])
  const readCity = async (id) => (await (await mesh.get(id)).value()).get(50_000)
  const first = await driver.evaluate(
    async (url) => {
      globalThis.cities = new Map((await (await fetch(url)).json()).slice(0, 100_000).entries())
      return (await mesh.broadcast(cities, { name: 'cities' })).id
    },
    getDataUrl(DATA.cities, 'cities.json'),
  )
  const city = await tab.evaluate(readCity, first)

  const before = await getReceivedBytes()
  const { id, size } = await driver.evaluate(async () => {
    cities.set(50_000, { ...cities.get(50_000), name: 'Renamed', twin: { of: 1 } })
    const { id, size } = await mesh.broadcast(cities, { name: 'cities' })
    return { id, size }
  })
  expect(await tab.evaluate(readCity, id)).toEqual({ ...city, name: 'Renamed', twin: { of: 1 } })
  const cost = (await getReceivedBytes()) - before
  expect(cost).toBeGreaterThan(0)
  expect(cost).toBeLessThan(0.01 * size)
})

test('two drivers that publish at once agree on the newest, and no watcher goes backwards', async ({
  room,
}) => {
  const tabs = await Promise.all([room.openDriver(), room.openDriver(), room.openExecutor()])
  const [one, other, reader] = tabs
  await reader.evaluate(() => {
    globalThis.yielded = []
    void (async () => {
      for await (const { version, meta } of mesh.watch('name')) yielded.push({ version, meta })
    })()
  })
  await other.evaluate(() => {
    const { now } = Date
    Date.now = () => now() - 3_600_000
  })
  for (let round = 1; round <= 5; round++)
    await Promise.all([publishVersion(one, round), publishVersion(other, round + 10)])
  await expect.poll(async () => new Set(await Promise.all(tabs.map(getLatestMeta))).size).toBe(1)

  // Its clock is an hour behind, yet it moves the name forward.
  await publishVersion(other, 99)
  await expect.poll(() => Promise.all(tabs.map(getLatestMeta))).toEqual([99, 99, 99])
  await expect.poll(async () => (await getYieldedVersions(reader)).at(-1).meta).toBe(99)
  const versions = (await getYieldedVersions(reader)).map(({ version }) => version)
  expect(versions).toEqual(versions.toSorted((a, b) => a - b))
})

test('a tracker that restarts empty and receives an old version first causes no downgrade', async ({
  room,
}) => {
  const [stale, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  await startWatching(reader)
  await publishVersion(stale, 1)
  await expect.poll(() => getYieldedVersions(reader)).toEqual([1])
  await stale.evaluate(() => mesh.close())
  const driver = await room.openDriver()
  await publishVersion(driver, 2)
  await expect.poll(() => getYieldedVersions(reader)).toEqual([1, 2])
  await driver.close()

  await room.startTracker()
  await room.connect(stale)
  await expect.poll(() => getLatestMeta(stale)).toBe(2)
  expect(await getLatestMeta(reader)).toBe(2)
  await publishVersion(await room.openDriver(), 3)
  await expect.poll(() => getYieldedVersions(reader)).toEqual([1, 2, 3])
})

test('a slow watcher skips to the newest version', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const getNextVersion = () =>
    reader.evaluate(async () => {
      globalThis.versions ??= mesh.watch('name')
      return (await versions.next()).value.meta
    })
  await publishVersion(driver, 1)
  expect(await getNextVersion()).toBe(1)
  for (const label of [2, 3, 4]) await publishVersion(driver, label)
  await expect.poll(() => getLatestMeta(reader)).toBe(4)
  expect(await getNextVersion()).toBe(4)
})

test('a kiosk keeps its last complete version through expiry, a full disk, a lost update and a reload', async ({
  room,
}) => {
  const [driver, kiosk] = await Promise.all([room.openDriver(), room.openExecutor({ diskBytes: 1.5 * MiB })])
  await startWatching(kiosk, { complete: true })
  await publishVersion(driver, 1, 512 * KiB)
  await expect.poll(() => getYieldedVersions(kiosk)).toEqual([1])

  // Other reads exceed the disk budget.
  for (const label of [7, 8, 9]) {
    const id = await publishVersion(driver, label, 700 * KiB, { name: 'other' })
    await kiosk.evaluate(async (id) => (await mesh.get(id)).prefetch(), id)
  }
  const getReceivedBytes = () => getPeerBytes(kiosk)
  const before = await getReceivedBytes()
  await driver.evaluate((limit) => {
    mesh.uploadBytesPerSecond = limit
  }, 64 * KiB)
  await publishVersion(driver, 2, 800 * KiB, { keepVersions: 1 })
  await expect.poll(getReceivedBytes).toBeGreaterThan(before + 32 * KiB)
  await driver.evaluate(() => mesh.close())
  expect(await getYieldedVersions(kiosk)).toEqual([1])

  await room.stopTracker()
  await room.reload(kiosk)
  const getNextVersion = () =>
    kiosk.evaluate(async () => {
      globalThis.versions ??= mesh.watch('name', { complete: true })
      const { value: version } = await versions.next()
      return [
        version.meta,
        (await digest(await version.value())) === (await digest(randomBytes(version.size, version.meta))),
      ]
    })
  expect(await getNextVersion()).toEqual([1, true])

  await room.startTracker()
  await room.connect(driver)
  expect(await getNextVersion()).toEqual([2, true])
})

test('a name that is updated repeatedly leaks memory neither in tabs nor in the tracker', async ({
  room,
}) => {
  await room.startTracker({ metrics: true })
  const tabs = await Promise.all([room.openDriver(), room.openExecutor()])
  const [driver, kiosk] = tabs
  await kiosk.evaluate(() => {
    void (async () => {
      for await (const version of mesh.watch('name', { complete: true })) {
        await version.value()
        globalThis.lastMeta = version.meta
      }
    })()
  })

  let label = 0
  async function publishUpdates(count) {
    for (const last = label + count; label < last;) {
      await publishVersion(driver, ++label, 4 * KiB)
      await kiosk.waitForFunction((label) => globalThis.lastMeta === label, label, { polling: 2 })
    }
    // An expired version is served a little longer, and then only the newest eight are left.
    for (const tab of tabs)
      await expect.poll(async () => (await getStats(tab)).diskBytes).toBeLessThan(36 * KiB)
  }
  async function getTrackerBytes() {
    const metrics = await (await fetch(`${room.trackerUrl}/metrics`)).text()
    return Number(metrics.match(/^tabcast_state_bytes (\d+)/m)[1])
  }

  await publishUpdates(20)
  const [baselineCounts, baselineTrackerBytes] = await Promise.all([
    Promise.all(tabs.map(countRetained)),
    getTrackerBytes(),
  ])
  const updateCount = 60
  await publishUpdates(updateCount)
  // A leak would leave at least one object, entry or row for each update.
  for (const [index, tab] of tabs.entries()) {
    const listGrownCounts = async () =>
      Object.entries(await countRetained(tab)).filter(
        ([name, count]) => !(count < baselineCounts[index][name] + updateCount),
      )
    await expect.poll(listGrownCounts).toEqual([])
  }
  await expect.poll(getTrackerBytes).toBeLessThan(1.25 * baselineTrackerBytes)
  // A new tab receives every statement that the tracker keeps.
  const { tab: newTab, getReceivedBytes } = await openMeteredExecutor(room)
  expect(await newTab.evaluate(async () => (await mesh.list()).length)).toBe(8)
  expect(await getReceivedBytes()).toBeLessThan(16 * KiB)
})

/** Counts what a tab retains: in its heap after garbage collection, and in its origin's databases. */
async function countRetained(tab) {
  const session = await tab.context().newCDPSession(tab)
  async function sumInstances(type, measure) {
    const { result } = await session.send('Runtime.evaluate', { expression: `${type}.prototype` })
    const { objects } = await session.send('Runtime.queryObjects', { prototypeObjectId: result.objectId })
    // A subclass's prototype is found too, and is not an instance.
    const functionDeclaration = `function () {
      const instances = this.filter((instance) => !Object.hasOwn(instance, 'constructor'))
      return instances.reduce((sum, instance) => sum + ${measure}, 0)
    }`
    const sum = await session.send('Runtime.callFunctionOn', { ...objects, functionDeclaration })
    await session.send('Runtime.releaseObject', objects)
    return sum.result.value
  }
  const counts = {
    mapEntries: await sumInstances('Map', 'instance.size'),
    setMembers: await sumInstances('Set', 'instance.size'),
    arrayItems: await sumInstances('Array', 'instance.length'),
    objects: await sumInstances('Object', '1'),
    listeners: (await session.send('Memory.getDOMCounters')).jsEventListeners,
    rows: await tab.evaluate(countRows),
  }
  await session.detach()
  return counts
}

/** Runs in a page: the rows in its origin's databases, except for the journal, which is a ring buffer. */
async function countRows() {
  const awaitRequest = (request) =>
    new Promise((resolve) => request.addEventListener('success', () => resolve(request.result)))
  let rows = 0
  for (const { name } of await indexedDB.databases()) {
    const database = await awaitRequest(indexedDB.open(name))
    for (const store of database.objectStoreNames) {
      if (store !== 'journal')
        rows += await awaitRequest(database.transaction(store).objectStore(store).count())
    }
    database.close()
  }
  return rows
}
