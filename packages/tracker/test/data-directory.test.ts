import { randomBytes } from 'node:crypto'
import { cp, mkdir, readdir, readFile, rename, stat, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import * as fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createRoom, KiB } from '#protocol'
import { startTracker } from '#tracker'
import { parseTrackerOptions } from '../src/options.ts'
import { FileRoomStorage } from '../src/persistence/file-room-storage.ts'
import { createTemporaryDirectory, startTestTracker } from './test-tracker.ts'

const ROOM = 'AAAAAAAAAAAAAAAAAAAAAA'
const LOG = `rooms-v1/${'0'.repeat(32)}.log`

async function listLogs(dataDirectory) {
  const directory = join(dataDirectory, 'rooms-v1')
  return (await readdir(directory)).map((name) => join(directory, name))
}

async function withStorage(directory, callback) {
  const storage = await FileRoomStorage.open(directory, parseTrackerOptions({}))
  const entries = await storage.openRoom(ROOM)
  await callback?.(storage)
  await storage.close()
  return entries
}

test('acknowledged entries survive a crash, with no tab to resend them', async () => {
  const dataDirectory = await createTemporaryDirectory()
  const { joinDriver, keys } = await startTestTracker({ dataDirectory })
  const publisher = await joinDriver()
  const [live, destroyed] = [await publisher.publishStatement(), await publisher.publishStatement()]
  const unpersist = await publisher.publishStatement({ type: 'unpersist', id: live.id })
  for (const { id } of [live, destroyed])
    await publisher.request('putManifestPart', { id, part: 3, ciphertext: 'manifest' })
  const tombstone = await publisher.publishStatement({ type: 'tombstone', id: destroyed.id })

  // The first tracker stays open, so nothing is written after the acknowledgements.
  const copy = await createTemporaryDirectory()
  await cp(join(dataDirectory, 'rooms-v1'), join(copy, 'rooms-v1'), { recursive: true })
  const reader = await (await startTestTracker({ dataDirectory: copy }, keys)).joinExecutor()
  expect(reader.getEvents('statements').flat().sort()).toEqual(
    [live.text, unpersist.text, tombstone.text].sort(),
  )
  expect(await reader.request('getManifestPart', { id: live.id, part: 3 })).toBe('manifest')
  expect(await reader.request('getManifestPart', { id: destroyed.id, part: 3 })).toBeNull()
})

test('a room that is unloaded and reloaded quickly loses no statement', async () => {
  const { joinDriver } = await startTestTracker({ dataDirectory: await createTemporaryDirectory() })
  for (let round = 0; round < 15; round++) {
    const tab = await joinDriver()
    expect(tab.getEvents('statements').flat()).toHaveLength(round)
    await tab.publishStatement()
    tab.close()
  }
})

test('writes logs in format 1', async () => {
  const directory = await createTemporaryDirectory()
  await withStorage(directory, async (storage) => {
    await storage.writeEntries(ROOM, new Map([['first', 'one']]))
    await storage.writeEntries(ROOM, new Map(Object.entries({ first: null, second: 'two' })))
  })
  expect(await readFile(join(directory, LOG), 'utf8')).toMatchInlineSnapshot(`
    "
    d56e9d3d ["first","one"]
    b84f68bc ["second","two"]
    1f378d8c ["first",null]"
  `)
})

test('a log truncated or corrupted at any offset loses only that entry, and accepts appends', async () => {
  const directory = await createTemporaryDirectory()
  const entries = new Map(['a', 'b', 'c', 'd'].map((key) => [key, key.repeat(20)]))
  await withStorage(directory, (storage) => storage.writeEntries(ROOM, entries))
  const original = await readFile(join(directory, LOG), 'latin1')
  const property = fc.property(fc.nat(original.length - 1), fc.boolean(), async (offset, isTruncated) => {
    const corrupted = original.slice(0, offset) + (isTruncated ? '' : `\xff${original.slice(offset + 1)}`)
    await writeFile(join(directory, LOG), corrupted, 'latin1')
    await withStorage(directory, (storage) => storage.writeEntries(ROOM, new Map([['e', 'new']])))
    const intact = original.split('\n').filter((line) => line && corrupted.split('\n').includes(line))
    const expected = [...intact.map((line) => JSON.parse(line.slice(9))), ['e', 'new']]
    expect([...(await withStorage(directory))]).toEqual(expected)
  })
  await fc.assert(property, { seed: 1, numRuns: 40 })
})

test('repeated versions of a name do not grow the log', async () => {
  const dataDirectory = await createTemporaryDirectory()
  const tab = await (await startTestTracker({ dataDirectory })).joinDriver()
  for (let version = 1; version <= 100; version++) {
    await tab.publishStatement({ nameHash: 'name', version, floor: version, body: randomBytes(8 * KiB) })
  }
  const [log] = await listLogs(dataDirectory)
  expect((await stat(log)).size).toBeLessThan(128 * KiB)
})

test('at the quota a record is rejected and not forwarded, and a tombstone frees capacity', async () => {
  const { joinDriver, joinExecutor, getMetric } = await startTestTracker({
    dataDirectory: await createTemporaryDirectory(),
    limits: { diskBytes: 100 * KiB },
  })
  const [publisher, reader] = [await joinDriver(), await joinExecutor()]
  const large = { body: randomBytes(50 * KiB) }
  const { id } = await publisher.publishStatement(large)
  await expect(publisher.publishStatement(large)).rejects.toMatchObject({ code: 'quota' })
  expect(await getMetric('disk_bytes')).toBe(68 * KiB)
  await reader.sync()
  expect(reader.getEvents('statements')).toHaveLength(1)
  await publisher.publishStatement({ type: 'tombstone', id })
  await publisher.publishStatement(large)
})

test('deletes a room after 30 days without a tab, and a join resets that time', async () => {
  const dataDirectory = await createTemporaryDirectory()
  const rooms = [createRoom(), createRoom()]
  const first = await startTestTracker({ dataDirectory })
  for (const { driverKey } of rooms) await (await first.connectTab(driverKey).join()).publishStatement()
  await first.tracker.close()
  const ageLogs = async (days) => {
    for (const log of await listLogs(dataDirectory)) {
      const modifiedAt = new Date((await stat(log)).mtimeMs - days * 86_400_000)
      await utimes(log, modifiedAt, modifiedAt)
    }
  }

  await ageLogs(29)
  const second = await startTestTracker({ dataDirectory }, rooms[0])
  await second.joinExecutor()
  await second.tracker.close()
  await ageLogs(2)
  const { connectTab } = await startTestTracker({ dataDirectory })
  const tabs = await Promise.all(rooms.map(({ executorKey }) => connectTab(executorKey).join()))
  expect(tabs.map((tab) => tab.getEvents('statements').length)).toEqual([1, 0])
})

test('a running tracker expires abandoned rooms and frees their quota, but keeps open rooms', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => vi.useRealTimers())
  const dataDirectory = await createTemporaryDirectory()
  const earlier = await startTestTracker({ dataDirectory })
  await (await earlier.joinDriver()).publishStatement()
  await earlier.tracker.close()
  const { joinDriver, getMetric, tracker, keys } = await startTestTracker({ dataDirectory })
  const { text } = await (await joinDriver()).publishStatement()
  expect(await getMetric('disk_bytes')).toBe(8 * KiB)

  for (const log of await listLogs(dataDirectory)) await utimes(log, 0, 0)
  vi.advanceTimersByTime(60 * 60 * 1000)
  await expect.poll(() => getMetric('disk_bytes'), { timeout: 10_000 }).toBe(4 * KiB)
  await tracker.close()
  expect(await listLogs(dataDirectory)).toHaveLength(1)
  expect(
    (await (await startTestTracker({ dataDirectory }, keys)).joinExecutor()).getEvents('statements'),
  ).toEqual([[text]])
})

test('on a disk failure a statement is forwarded, the publisher gets an error, and the write is retried', async () => {
  const dataDirectory = await createTemporaryDirectory()
  const { joinDriver, joinExecutor, tracker } = await startTestTracker({ dataDirectory })
  const [publisher, reader] = [await joinDriver(), await joinExecutor()]
  await rename(join(dataDirectory, 'rooms-v1'), join(dataDirectory, 'moved'))
  await expect(publisher.publishStatement()).rejects.toThrow(/cannot write to its storage/)
  expect((await fetch(`${tracker.url}/healthz`)).status).toBe(503)
  expect(reader.getEvents('statements')).toHaveLength(1)

  await rename(join(dataDirectory, 'moved'), join(dataDirectory, 'rooms-v1'))
  await expect.poll(() => listLogs(dataDirectory), { timeout: 10_000 }).toHaveLength(1)
})

test('rejects a data directory of another format without modifying it', async () => {
  const dataDirectory = await createTemporaryDirectory()
  await mkdir(join(dataDirectory, 'rooms-v2'))
  await expect(startTracker({ port: 0, dataDirectory })).rejects.toMatchObject({ code: 'format' })
  expect(await readdir(dataDirectory)).toEqual(['rooms-v2'])
})

test('a second tracker cannot use the data directory until the first has closed', async () => {
  const dataDirectory = await createTemporaryDirectory()
  const { tracker } = await startTestTracker({ dataDirectory })
  await expect(startTracker({ port: 0, dataDirectory })).rejects.toThrow(`in use by process ${process.pid}`)
  await tracker.close()
  await startTestTracker({ dataDirectory })
})

test.each([
  ['ahead', 10],
  ['behind', -10],
])('a start with the clock years %s, and the next start, delete no records', async (_, years) => {
  const dataDirectory = await createTemporaryDirectory()
  const { tracker, joinDriver, keys } = await startTestTracker({ dataDirectory })
  const { text } = await (await joinDriver()).publishStatement()
  await tracker.close()
  const logger = { debug() {}, info() {}, warn: vi.fn(), error() {} }

  onTestFinished(() => vi.useRealTimers())
  vi.setSystemTime(Date.now() + years * 365 * 86_400_000)
  await (await startTestTracker({ dataDirectory, logger })).tracker.close()
  vi.useRealTimers()

  const { joinExecutor } = await startTestTracker({ dataDirectory, logger }, keys)
  expect((await joinExecutor()).getEvents('statements')).toEqual([[text]])
  expect(logger.warn.mock.calls).toEqual([[{ skippedDays: 3650 }, expect.stringContaining('clock')]])
})
