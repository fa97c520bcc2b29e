import { once } from 'node:events'
import { Manager } from 'socket.io-client'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createRoom, KiB, LIMITS, MiB } from '#protocol'
import { COMPLETE_REPORT, startTestTracker, stopReading } from './test-tracker.ts'

const createHttpErrorMatcher = (status) => ({ description: { message: expect.stringContaining(status) } })
const LONG_TIMEOUT = { timeout: 10_000 }

test('limits tabs per room and open rooms', async () => {
  const { joinExecutor, connectTab, getMetric } = await startTestTracker({
    limits: { tabsPerRoom: 1, rooms: 1 },
  })
  const first = await joinExecutor()
  await expect(joinExecutor()).rejects.toMatchObject({
    code: 'limit',
    message: expect.stringContaining('1 tabs'),
  })
  await expect(connectTab(createRoom().driverKey).join()).rejects.toThrow(/1 rooms/)
  first.close()
  await expect.poll(() => getMetric('rooms'), LONG_TIMEOUT).toBe(0)
  await connectTab(createRoom().driverKey).join()
})

test('limits connections in total, and per address from a trusted proxy', async () => {
  const { joinExecutor } = await startTestTracker({
    trustProxy: true,
    limits: { connections: 2, connectionsPerAddress: 1 },
  })
  const joinFrom = (addresses) => joinExecutor({ extraHeaders: { 'x-forwarded-for': addresses } })
  await joinFrom('192.0.2.1')
  await expect(joinFrom('192.0.2.9, 192.0.2.1')).rejects.toMatchObject(createHttpErrorMatcher('429'))
  await joinFrom('192.0.2.2')
  await expect(joinFrom('192.0.2.3')).rejects.toMatchObject(createHttpErrorMatcher('503'))
})

test('ignores X-Forwarded-For without trustProxy', async () => {
  const { joinExecutor } = await startTestTracker({ limits: { connectionsPerAddress: 1 } })
  await joinExecutor()
  await expect(joinExecutor({ extraHeaders: { 'x-forwarded-for': '192.0.2.1' } })).rejects.toMatchObject(
    createHttpErrorMatcher('429'),
  )
})

test('throttles a flood without loss, and keeps serving other tabs', async () => {
  const { joinExecutor } = await startTestTracker({ limits: { messagesPerSecond: 500 } })
  const [sender, other] = [await joinExecutor(), await joinExecutor()]
  const numbers = Array.from({ length: 2200 }, (_, index) => `${index}`)
  for (const ciphertext of numbers) sender.notify('signal', { to: other.id, ciphertext })
  await other.sync()
  expect(other.getEvents('signal').length).toBeLessThan(numbers.length)
  await sender.sync()
  await other.sync()
  expect(other.getEvents('signal').map(({ ciphertext }) => ciphertext)).toEqual(numbers)
})

test('disconnects a tab that sends requests and reads no responses', async () => {
  const { joinDriver, getMetric } = await startTestTracker()
  const tab = await joinDriver()
  const { id } = await tab.publishStatement()
  await tab.request('putManifestPart', { id, part: 0, ciphertext: 'A'.repeat(500 * KiB) })
  stopReading(tab)
  for (let count = 0; count < 1000; count++) tab.socket.emit('getManifestPart', { id, part: 0 }, () => {})
  await expect.poll(() => getMetric('connections'), LONG_TIMEOUT).toBe(0)
})

test('above bufferBytes, closes the connection with the largest buffer', async () => {
  const { joinExecutor } = await startTestTracker({
    limits: { bufferBytes: MiB / 2, relayBytesPerSecond: 1 },
  })
  const [sender, other] = [await joinExecutor(), await joinExecutor()]
  for (let count = 0; count < 12; count++)
    sender.notify('relay', { to: other.id, ciphertext: Buffer.alloc(64 * KiB) })
  await sender.closed
  await other.sync()
})

test('an oversized message closes its own connection only', async () => {
  const { joinExecutor, connectTab } = await startTestTracker()
  const [member, other, outsider] = [await joinExecutor(), await joinExecutor(), connectTab()]
  await outsider.challenge
  member.notify('telemetry', { ciphertext: 'A'.repeat(2 * MiB) })
  outsider.socket.io.engine.write(`51-["join","${'A'.repeat(64 * KiB)}"]`)
  await Promise.all([member.closed, outsider.closed, other.sync()])
})

test('records, locations, leases, subscriptions and manifests count against roomBytes, and are freed on unload', async () => {
  const { joinDriver, connectTab, getMetric } = await startTestTracker({ limits: { roomBytes: 1 * MiB } })
  const tab = await joinDriver()
  const { id } = await tab.publishStatement({ pieceCount: LIMITS.pieces })
  const repeatUntilRejected = async (attempt) => {
    for (let count = 0; count < 1000; count++) await attempt(count)
  }
  const liveIds = []
  while (liveIds.length < 8) liveIds.push((await tab.publishStatement()).id)
  await tab.report(id, COMPLETE_REPORT)
  for (const attempt of [
    (part) => tab.request('putManifestPart', { id, part, ciphertext: 'A'.repeat(100 * KiB) }),
    (round) =>
      tab.request('locatePieces', {
        id,
        lease: true,
        pieces: Array.from({ length: 256 }, (_, index) => round * 256 + index),
      }),
    () => tab.publishStatement(),
    () => tab.publishStatement({ type: 'unpersist' }),
    (count) => tab.request('subscribeStatus', { id: liveIds[count], enabled: true }),
  ]) {
    await expect(repeatUntilRejected(attempt)).rejects.toThrow(/1 MiB of memory/)
  }
  expect(await getMetric('state_bytes')).toBeLessThanOrEqual(1 * MiB)
  const otherRoomTab = await connectTab(createRoom().driverKey).join()
  await otherRoomTab.publishStatement()

  await tab.publishStatement({ type: 'tombstone', id })
  await tab.publishStatement()
  tab.close()
  otherRoomTab.close()
  await expect.poll(() => getMetric('state_bytes'), LONG_TIMEOUT).toBe(0)
  expect(await getMetric('rooms')).toBe(0)
})

test('large versions that expire small ones cannot exceed roomBytes', async () => {
  const { joinDriver, getMetric } = await startTestTracker({ limits: { roomBytes: 100 * KiB } })
  const tab = await joinDriver()
  const names = Array.from({ length: 40 }, (_, index) => `name${index}`)
  for (const nameHash of names) await tab.publishStatement({ nameHash })
  const body = new Uint8Array(60 * KiB)
  await Promise.allSettled(
    names.map((nameHash) => tab.publishStatement({ nameHash, version: 2, floor: 2, body })),
  )
  expect(await getMetric('state_bytes')).toBeLessThan(100 * KiB + LIMITS.statementBytes)
})

test('limits the connection rate of an address that keeps no connection open', async () => {
  const { connectTab, getMetric } = await startTestTracker({ limits: { connectionsPerAddress: 3 } })
  const reconnect = async () => {
    const tab = connectTab()
    await tab.challenge.catch(() => {})
    tab.close()
    return getMetric('turned_away_total{reason="rate"}')
  }
  await expect.poll(reconnect, LONG_TIMEOUT).toBe(1)
})

test('rejects moving a session to a second socket, which would bypass the limits', async () => {
  const { joinExecutor, connectTab } = await startTestTracker()
  const tab = await joinExecutor()
  const second = connectTab(undefined, { query: { sid: tab.socket.io.engine.id }, timeout: 5000 })
  await expect(second.challenge).rejects.toMatchObject(createHttpErrorMatcher('400'))
  await tab.sync()
})

test('one connection cannot open several sessions', async () => {
  const { tracker, getMetric } = await startTestTracker()
  const { engine } = new Manager(tracker.url, {
    path: '/tabcast/',
    transports: ['websocket'],
    reconnection: false,
  })
  onTestFinished(() => engine.close())
  await new Promise((resolve) => engine.once('open', resolve))
  const { ws } = engine.transport
  ws._socket.cork()
  for (let count = 0; count < 100; count++) ws.send('40')
  ws._socket.uncork()
  await expect.poll(() => getMetric('connections'), LONG_TIMEOUT).toBe(0)
})

test('heartbeats do not count as buffered bytes', async () => {
  const { joinExecutor, getMetric } = await startTestTracker()
  const { engine } = (await joinExecutor()).socket.io
  for (let count = 0; count < 100; count++) engine.transport.ws.send('3')
  // A WebSocket ping is answered after the heartbeats and, unlike a socket.io event, does not reset the count.
  engine.transport.ws.ping()
  await once(engine.transport.ws, 'pong')
  expect(await getMetric('buffered_bytes')).toBeLessThan(100)
})

test('rate-limits the log of rejections, and reports the omitted count', async () => {
  vi.useFakeTimers({ toFake: ['performance'] })
  onTestFinished(() => vi.useRealTimers())
  const logger = { debug() {}, info() {}, warn: vi.fn(), error: vi.fn() }
  const { connectTab } = await startTestTracker({ logger, origins: ['https://app.example.com'] })
  const connectFromInvalidOrigin = () =>
    connectTab(undefined, { extraHeaders: { origin: 'null' } }).challenge.catch(() => {})
  await Promise.all(Array.from({ length: 100 }, connectFromInvalidOrigin))
  expect(logger.warn).toHaveBeenCalledTimes(61)
  vi.advanceTimersByTime(1000)
  await connectFromInvalidOrigin()
  expect(logger.warn).toHaveBeenLastCalledWith(
    { address: '127.0.0.1', origin: 'null', reason: 'origin', omitted: 39 },
    'connection refused',
  )
})

test('subscriptions to unknown ids use no memory, and reports on destroyed ones little', async () => {
  const { joinDriver, joinExecutor, getMetric } = await startTestTracker()
  const [driver, executor] = [await joinDriver(), await joinExecutor()]
  for (let count = 0; count < 1000; count++) {
    executor.notify('subscribeStatus', { id: `${count}`.padStart(12, '0'), enabled: true })
  }
  await executor.sync()
  expect(executor.getEvents('replicationStatus')).toHaveLength(1000)
  expect(await getMetric('state_bytes')).toBe(0)

  const { id } = await driver.publishStatement({ type: 'tombstone' })
  await executor.report(id, { gained: [5000] })
  expect(await driver.request('listHolders', { id })).toHaveLength(1)
  expect(await getMetric('state_bytes')).toBeLessThan(4 * KiB)
})

test('an executor that fills its share of roomBytes does not block the driver', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker({ limits: { roomBytes: 1 * MiB } })
  const [driver, executor] = [await joinDriver(), await joinExecutor()]
  const { id } = await driver.publishStatement({ pieceCount: LIMITS.pieces })
  const leaseAllPieces = async () => {
    for (let offset = 0; offset < LIMITS.pieces; offset += 256) {
      const pieces = Array.from({ length: 256 }, (_, index) => offset + index)
      await executor.request('locatePieces', { id, pieces, lease: true })
    }
  }
  await expect(leaseAllPieces()).rejects.toMatchObject({ code: 'limit' })
  await driver.publishStatement({ body: new Uint8Array(60 * KiB) })
})

test('any packet counts as a heartbeat, and a silent connection is closed', async () => {
  const { joinExecutor } = await startTestTracker()
  vi.useFakeTimers({ toFake: ['setTimeout', 'clearTimeout'] })
  onTestFinished(() => vi.useRealTimers())
  const tab = await joinExecutor()
  // Drops the pongs, as if they were queued behind relay frames.
  const { ws } = tab.socket.io.engine.transport
  const send = ws.send.bind(ws)
  ws.send = (data, options) => data !== '3' && send(data, options)
  for (let count = 0; count < 6; count++) {
    vi.advanceTimersByTime(15_000)
    await tab.sync()
  }
  vi.advanceTimersByTime(20_000)
  expect(await tab.closed).toMatch(/^transport/)
})
