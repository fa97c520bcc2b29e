import { expect, test } from 'vitest'
import { KiB } from '#protocol'
import { FakeStorage } from './fake-storage.ts'
import { createPiece, createPieces, flushMicrotasks, openTab } from './test-store.ts'

test('memory evicts the least recently used piece, and reports it', async () => {
  const tab = await openTab(undefined, { memoryBytes: 3 * KiB })
  const pieces = createPieces(0, 4)
  const stored = await tab.open('a').fill(pieces.slice(0, 3))
  await stored.get(pieces[0])
  await stored.fill([pieces[3]])
  expect(pieces.map((piece) => stored.getTiers([piece]))).toEqual(['memory', 'missing', 'memory', 'memory'])
})

test.each(['retained', 'pinned', 'published'])(
  'a %s broadcast stays in memory, and a new piece is rejected',
  async (reason) => {
    const tab = await openTab(undefined, { memoryBytes: 3 * KiB })
    const pieces = createPieces(0, 3)
    if (reason === 'published') await tab.publish('kept', pieces, 'memory-only')
    const protectedBroadcast = await tab.open('kept', 'memory-only').fill(pieces)
    if (reason === 'retained') protectedBroadcast.retain()
    if (reason === 'pinned') await protectedBroadcast.setPin('app', true)

    await expect(tab.open('new').putPiece(createPiece(9))).rejects.toMatchObject({ code: 'quota' })
    expect(protectedBroadcast.getTiers(pieces)).toBe('memory')
    expect(tab.blockManager.getUsage().memoryBytes).toBe(3 * KiB)
  },
)

test('a paused disk applies backpressure to puts within the memory budget', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage, { memoryBytes: 16 * KiB })
  const pieces = createPieces(0, 100)
  const resume = storage.pause()
  const filling = tab.open('a').fill(pieces)
  await flushMicrotasks()
  expect(tab.blockManager.getUsage()).toMatchObject({ memoryBytes: 9 * KiB, diskBytes: 0 })
  resume()
  expect((await filling).getTiers(pieces)).toBe('disk')
  expect(tab.blockManager.getUsage()).toMatchObject({ memoryBytes: 8 * KiB, diskBytes: 100 * KiB })
})

test.each([
  ['memory-and-disk', 4 * KiB, 4 * KiB],
  ['memory-only', 4 * KiB, 0],
  ['disk-only', 0, 4 * KiB],
])('level %s determines the tiers of a publish', async (level, memoryBytes, diskBytes) => {
  const tab = await openTab(new FakeStorage())
  await tab.publish('a', createPieces(0, 4), level)
  expect(tab.blockManager.getUsage()).toMatchObject({ memoryBytes, diskBytes })
  expect(await tab.blockManager.listBroadcasts()).toMatchObject([{ id: 'a', level, pins: ['publisher'] }])
})

test.each([
  ['memory-and-disk', 4 * KiB],
  ['disk-only', 0],
])('at level %s, reading from disk leaves %i bytes in memory', async (level, memoryBytes) => {
  const storage = new FakeStorage()
  const pieces = createPieces(0, 4)
  await (await openTab(storage)).publish('a', pieces, level)
  const tab = await openTab(storage)
  const stored = tab.open('a', level)
  await stored.lookUpTiers(pieces)
  expect(await Promise.all(pieces.map((piece) => stored.get(piece)))).toMatchObject(pieces)
  expect([tab.blockManager.getUsage().memoryBytes, storage.packReadCount]).toEqual([memoryBytes, 1])
})

test('clean pieces are limited to half of the memory budget', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage, { memoryBytes: 8 * KiB })
  const pieces = createPieces(0, 10)
  const stored = await tab.open('stored').fill(pieces)
  expect(tab.blockManager.getUsage().memoryBytes).toBe(4 * KiB)
  await stored.get(pieces.at(-1))
  expect(storage.packReadCount).toBe(0)

  const unstored = await tab.open('unstored', 'memory-only').fill(pieces.slice(3))
  expect([unstored.getTiers(pieces.slice(3)), stored.getTiers(pieces)]).toEqual(['memory', 'disk'])
})

test('a stored piece keeps no larger buffer alive', async () => {
  const piece = createPiece(1)
  const bytes = new Uint8Array(new ArrayBuffer(64 * KiB), 5, KiB)
  bytes.set(piece.bytes)
  for (const level of ['memory-only', 'disk-only']) {
    const stored = await (await openTab(new FakeStorage()))
      .open('a', level)
      .fill([{ ...piece, bytes }, createPiece(2)])
    expect((await stored.get(piece)).bytes.buffer.byteLength).toBe(KiB)
  }
})

test.each([
  ['memory-only', 'memory-and-disk', 'disk'],
  ['disk-only', 'memory-only', 'memory'],
])(
  "a %s broadcast's pieces are shared with a %s one, and survive its deletion",
  async (first, second, tier) => {
    const tab = await openTab(new FakeStorage())
    const pieces = createPieces(0, 4)
    const source = await tab.open('source', first).fill(pieces)
    const target = tab.open('target', second)
    await target.lookUpTiers(pieces)
    await source.clear()
    await target.flush()
    expect(target.getTiers(pieces)).toBe(tier)
    expect(await target.get(pieces[0])).toMatchObject(pieces[0])
    expect(tab.blockManager.getUsage().diskBytes).toBe(tier === 'disk' ? 4 * KiB : 0)
  },
)
