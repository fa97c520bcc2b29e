/** Real Node clients and a real tracker, with faults between them. Small values travel inside their records. */
import { execFile } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { connect } from 'tabcast/node'
import { expect, onTestFinished, test, vi } from 'vitest'
import { TcpProxy } from '#harness'
import { deriveKeyring, getStoreId } from '#protocol'
import { createTemporaryDirectory, startTestTracker } from '../../tracker/test/test-tracker.ts'

async function startRoom(trackerOptions = {}) {
  const room = await startTestTracker(trackerOptions)
  const proxy = await TcpProxy.start(Number(new URL(room.tracker.url).port))
  onTestFinished(() => proxy.close())
  async function openMesh(options = {}) {
    const mesh = await connect({
      tracker: room.tracker.url,
      key: room.keys.driverKey,
      store: false,
      ...options,
    })
    onTestFinished(() => mesh.close())
    return mesh
  }
  return { ...room, proxy, proxyUrl: `http://127.0.0.1:${proxy.port}`, openMesh }
}

const readLatest = async (mesh) => (await mesh.latest('config')).value()

function collectEvents(mesh, name) {
  const events = []
  mesh.on(name, (event) => events.push(event))
  return events
}

function advanceWallClock(deltaMs) {
  vi.useFakeTimers({ toFake: ['Date'], now: Date.now() + deltaMs, shouldAdvanceTime: true })
  onTestFinished(() => vi.useRealTimers())
}

test('stored records stand in when the connection has failed, but not while it is slow', async () => {
  const { openMesh, proxy, proxyUrl, tracker } = await startRoom()
  const stored = { store: 'reader', directory: await createTemporaryDirectory(), tracker: proxyUrl }
  const driver = await openMesh()
  await driver.broadcast('old', { name: 'config' })
  const firstReader = await openMesh(stored)
  expect(await readLatest(firstReader)).toBe('old')
  await firstReader.close()
  await driver.broadcast('new', { name: 'config' })

  proxy.gate = sleep(3500)
  const [reader, emptyReader] = [await openMesh(stored), await openMesh({ tracker: proxyUrl })]
  expect(await Promise.all([readLatest(reader), emptyReader.list()])).toEqual([
    'new',
    [expect.anything(), expect.anything()],
  ])

  await Promise.all([reader.close(), tracker.close()])
  const offlineReader = await openMesh(stored)
  expect([await readLatest(offlineReader), offlineReader.state]).toEqual(['new', 'offline'])
})

test('a tracker that never responds counts as failed after the connect timeout', async () => {
  const { openMesh, proxy, proxyUrl } = await startRoom()
  proxy.gate = new Promise(() => {})
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => vi.useRealTimers())
  const mesh = await openMesh({ tracker: proxyUrl })
  vi.advanceTimersByTime(9000)
  expect(mesh.state).toBe('connecting')
  vi.advanceTimersByTime(1000)
  expect([await mesh.list(), mesh.state]).toEqual([[], 'offline'])
})

test("versions follow the tracker's clock, not that of a driver that is ahead", async () => {
  const { openMesh, tracker, keys } = await startRoom()
  await openMesh()
  const script = `
    const now = Date.now
    Date.now = () => now() + 60_000
    const mesh = await connect(options)
    await mesh.broadcast('old', { name: 'config' })
    await mesh.close()`
  await runClient(script, { tracker: tracker.url, key: keys.driverKey })
  const reader = await openMesh()
  await reader.list()

  // This driver publishes before it has ever reached the tracker.
  const proxy = await TcpProxy.start(await findClosedPort())
  onTestFinished(() => proxy.close())
  const offlineDriver = await openMesh({ tracker: `http://127.0.0.1:${proxy.port}` })
  const warnings = collectEvents(offlineDriver, 'warning')
  await offlineDriver.broadcast('new', { name: 'config' })
  proxy.targetPort = Number(new URL(tracker.url).port)

  await expect.poll(() => readLatest(reader), { timeout: 15_000 }).toBe('new')
  expect(warnings).toEqual([])
})

test('a publisher is warned when its version is superseded from the future, but not by an ordinary successor', async () => {
  const { openMesh, joinDriver, keys } = await startRoom()
  const [driver, successor, skewedDriver] = [await openMesh(), await openMesh(), await joinDriver()]
  const warnings = collectEvents(driver, 'warning')
  await driver.broadcast('first', { name: 'config' })
  await expect.poll(() => readLatest(successor)).toBe('first')
  await successor.broadcast('second', { name: 'config' })
  await expect.poll(() => readLatest(driver)).toBe('second')
  expect(warnings).toEqual([])

  const { id } = await driver.broadcast('third', { name: 'config' })
  const nameHash = deriveKeyring(keys.driverKey).hashName('config')
  await skewedDriver.publishStatement({
    nameHash,
    version: Date.now() + 60_000,
    publisher: getStoreId(skewedDriver.id),
  })
  await expect
    .poll(() => warnings)
    .toMatchObject([{ code: 'superseded', message: expect.stringContaining(id) }])
})

test('a version published offline is reported as superseded once the tracker has a higher one', async () => {
  const { openMesh, proxy, proxyUrl } = await startRoom()
  const { targetPort } = proxy
  proxy.targetPort = await findClosedPort()
  const offlineDriver = await openMesh({ tracker: proxyUrl })
  const warnings = collectEvents(offlineDriver, 'warning')
  await offlineDriver.broadcast('offline', { name: 'config' })
  await (await openMesh()).broadcast('online', { name: 'config' })
  proxy.targetPort = targetPort
  await expect.poll(() => warnings, { timeout: 15_000 }).toMatchObject([{ code: 'superseded' }])
})

test('after a sleep, calls wait for the next join and see what was published meanwhile', async () => {
  const { openMesh, proxy, proxyUrl, joinExecutor, getMetric } = await startRoom()
  await joinExecutor()
  const [sleeper, driver] = [await openMesh({ tracker: proxyUrl }), await openMesh()]
  await driver.broadcast('old', { name: 'config' })
  await expect.poll(() => readLatest(sleeper)).toBe('old')
  proxy.blackholeConnections()
  await driver.broadcast('new', { name: 'config' })
  await driver.close()
  advanceWallClock(3_600_000)

  const [value, tabs] = await Promise.all([readLatest(sleeper), sleeper.tabs(), sleeper.broadcast('awake')])
  expect([value, tabs.length]).toEqual(['new', 2])
  expect(await getMetric('refusals_total{code="refused"}')).toBe(0)
})

test.each([
  ['after a sleep', 3_600_000],
  ['before the silence is detected', 0],
])('signal and close() end a broadcast() to a silent tracker, %s', async (_, sleepMs) => {
  const { openMesh, proxy, proxyUrl } = await startRoom()
  const mesh = await openMesh({ tracker: proxyUrl })
  await mesh.tabs()
  const states = collectEvents(mesh, 'state')
  proxy.gate = new Promise(() => {})
  proxy.blackholeConnections()
  advanceWallClock(sleepMs)

  const pending = Promise.allSettled([mesh.broadcast('closed')])
  await Promise.allSettled([mesh.broadcast('aborted', { signal: AbortSignal.timeout(200) })])
  await mesh.close()
  await pending
  expect(states).not.toContain('offline')
})

test.each(['connecting', 'online'])(
  'close() lets Node exit while the tracker is silent, when %s',
  async (state) => {
    const { proxy, proxyUrl, keys } = await startRoom()
    if (state === 'connecting') proxy.gate = new Promise(() => {})
    const script = `
    const mesh = await connect(options)
    if (${state === 'online'}) await mesh.tabs()
    console.log('ready')
    await new Promise((resolve) => process.stdin.resume().once('end', resolve))
    await mesh.close()
    setTimeout(() => process.exit(1), 10_000).unref()`
    const exited = runClient(script, { tracker: proxyUrl, key: keys.driverKey })
    await once(exited.child.stdout, 'data')
    proxy.blackholeConnections()
    exited.child.stdin.end()
    await expect(exited).resolves.toBeDefined()
  },
)

test('errors and the log name the cause: a wrong prefix, a closed port, no TLS', async () => {
  const { openMesh, tracker } = await startRoom({ prefix: '/team' })
  const { origin } = new URL(tracker.url)
  for (const [url, cause] of [
    [`${origin}/other`, /\/other cannot be reached: .*prefix/],
    [`http://127.0.0.1:${await findClosedPort()}`, /ECONNREFUSED/],
    [tracker.url.replace('http', 'https'), /TLS handshake/],
  ]) {
    const logger = { debug() {}, info() {}, warn: vi.fn(), error() {} }
    const mesh = await openMesh({ tracker: url, stallTimeoutMs: 50, logger })
    await mesh.list()
    const message = expect.stringMatching(cause)
    await expect(mesh.tabs()).rejects.toMatchObject({ code: 'tracker-unreachable', message })
    expect(logger.warn).toHaveBeenCalledWith(
      { code: 'tracker-unreachable', reason: message },
      'tracker unavailable',
    )
  }
})

async function findClosedPort() {
  const proxy = await TcpProxy.start(0)
  const { port } = proxy
  proxy.close()
  return port
}

/** Runs `script` in another process, where `connect` and `options` are defined. */
function runClient(script, options) {
  const source = `
    import { connect } from ${JSON.stringify(new URL('../../../dist/node/node.js', import.meta.url).href)}
    const options = ${JSON.stringify({ store: false, ...options })}
    ${script}`
  return promisify(execFile)(process.execPath, ['--input-type=module', '--eval', source])
}
