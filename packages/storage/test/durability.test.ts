import { expect, onTestFinished, test, vi } from 'vitest'
import { KiB } from '#protocol'
import { FakeStorage } from './fake-storage.ts'
import { createPieces, flushMicrotasks, listIds, openTab } from './test-store.ts'

const pieces = createPieces(0, 6)
const listStoredPins = async (storage) =>
  Object.fromEntries(
    (await (await openTab(storage)).blockManager.listBroadcasts()).map(({ id, pins }) => [id, pins]),
  )

test.each(['budget', 'quota'])('a pin is rejected if the %s leaves pieces in memory', async (limit) => {
  const storage = new FakeStorage()
  if (limit === 'quota') storage.quotaBytes = 10 * KiB
  const tab = await openTab(storage, limit === 'budget' ? { diskBytes: 10 * KiB } : {})
  const older = await tab.open('older').fill(pieces)
  await older.setPin('watch', true)
  const newer = await tab.open('newer').fill(createPieces(6, 6))

  await expect(newer.setPin('watch', true)).rejects.toMatchObject({
    code: 'quota',
    message: expect.stringMatching(limit === 'budget' ? /budget of 10 KiB/ : /disk is full/),
  })
  expect([older.getTiers(pieces), older.pins, newer.pins]).toEqual(['disk', ['watch'], []])
  await older.setPin('watch', false)
  await newer.setPin('watch', true)
  expect(await listStoredPins(storage)).toEqual({ newer: ['watch'] })
})

test('a pin is rejected after the backend is lost', async () => {
  const storage = new FakeStorage()
  const stored = await (await openTab(storage)).open('a').fill(pieces)
  storage.closeAllBackends()
  await expect(stored.setPin('app', true)).rejects.toThrow(/cannot be pinned.*store was deleted/)
})

test('an unpin that cannot be written is rejected', async () => {
  const storage = new FakeStorage()
  const stored = await (await openTab(storage)).open('a').fill(pieces)
  await stored.setPin('app', true)
  storage.quotaBytes = 0
  await expect(stored.setPin('app', false)).rejects.toMatchObject({ code: 'quota' })
})

test('a failed flush rejects a pin or a publish, and leaves neither in the backend', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage)
  const stored = await tab.open('a').fill(pieces)
  storage.isFlushFailing = true
  await expect(stored.setPin('app', true)).rejects.toThrow(/fsync failed/)
  await expect(tab.publish('b', createPieces(6, 2))).rejects.toMatchObject({ code: 'quota' })
  await flushMicrotasks()
  expect(await listStoredPins(storage)).toEqual({ a: [] })
  expect(tab.blockManager.getUsage().diskBytes).toBe(storage.packBytes)
})

test('the index follows a compaction whose flush failed', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage)
  const all = await tab.open('all', 'disk-only').fill(pieces)
  const some = await tab.open('some', 'disk-only').fill(pieces.slice(3))
  storage.isFlushFailing = true
  await all.clear()
  expect(await some.get(pieces[4])).toMatchObject(pieces[4])
  expect(tab.blockManager.getUsage().diskBytes).toBe(3 * KiB)
})

test('a read error is retried, and a persistent one rejects without losing the piece', async () => {
  const storage = new FakeStorage()
  const stored = await (await openTab(storage)).open('a', 'disk-only').fill(pieces)
  vi.useFakeTimers({ toFake: ['setTimeout'] })
  onTestFinished(() => void vi.useRealTimers())
  const readPiece = async (failingReadCount) => {
    storage.failingReadCount = failingReadCount
    return (await Promise.all([stored.get(pieces[0]).catch((error) => error), vi.runAllTimersAsync()]))[0]
  }
  expect(await readPiece(100)).toMatchObject({
    code: 'unavailable',
    message: expect.stringContaining('EMFILE'),
  })
  expect(stored.getTiers(pieces)).toBe('disk')
  expect(await readPiece(2)).toMatchObject(pieces[0])
})

test('a read rewrites the pieces that a full disk refused earlier', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage)
  storage.quotaBytes = 0
  const stored = await tab.open('a').fill(pieces)
  storage.quotaBytes = Number.POSITIVE_INFINITY
  stored.retain()
  await stored.flush()
  expect(stored.getTiers(pieces)).toBe('disk')
})

test('a publish rewrites a stored piece whose pack is missing', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage)
  await tab.publish('first', pieces)
  storage.packs.clear()
  await tab.publish('second', pieces)
  const stored = (await openTab(storage)).open('second')
  expect(await Promise.all(pieces.map((piece) => stored.get(piece)))).toMatchObject(pieces)
})

test.each([
  ['disk budget', 'memory-and-disk', { diskBytes: 10 * KiB }],
  ['disk quota', 'memory-and-disk', {}],
  ['memory budget', 'memory-only', { memoryBytes: 10 * KiB }],
])('a dry run counts only new distinct pieces against the %s', async (limit, level, options) => {
  const storage = new FakeStorage()
  if (limit === 'disk quota') storage.quotaBytes = 10 * KiB
  const tab = await openTab(storage, options)
  await tab.publish('pinned', pieces, level)
  await tab.open('evictable', level).fill(createPieces(6, 3))
  const transaction = tab.blockManager.beginPublish('new', level)
  expect(await transaction.createDryRun(4 * KiB)).toBeUndefined()

  const dryRun = await transaction.createDryRun(20 * KiB)
  await dryRun.put([...pieces, ...createPieces(20, 4), ...createPieces(20, 4)])
  await expect(dryRun.put(createPieces(30, 1))).rejects.toMatchObject({ code: 'quota' })
  expect(await listIds(tab)).toEqual(['evictable', 'pinned'])
})

test.each(['pin', 'expiry'])(
  "an expiry and another tab's pin both take effect when the %s commits first",
  async (winner) => {
    const storage = new FakeStorage()
    const expiring = await (await openTab(storage)).open('a').fill(pieces)
    const pinning = await (await openTab(storage)).open('a').fill(pieces)
    const resume = storage.pause()
    const operations = [() => pinning.setPin('app', true), () => expiring.clearUnlessPinned()]
    const results = []
    for (const operation of winner === 'pin' ? operations : operations.toReversed()) {
      results.push(operation())
      await flushMicrotasks()
    }
    resume()
    await Promise.all(results)
    expect([pinning.getTiers(pieces), await listStoredPins(storage)]).toEqual(['disk', { a: ['app'] }])
  },
)
