import { afterEach, expect, test, vi } from 'vitest'
import { encodeMessagePack, KiB, LIMITS } from '#protocol'
import { LEASE_MS } from '../src/disk-store.ts'
import { FakeStorage } from './fake-storage.ts'
import {
  createPiece,
  createPieces,
  flushMicrotasks,
  listIds,
  openTab,
  RECORD,
  SIGNED_RECORD,
} from './test-store.ts'

afterEach(() => void vi.useRealTimers())

test('the seed, statements, broadcasts and pins persist after the tab closes', async () => {
  const storage = new FakeStorage()
  const first = await openTab(storage)
  await first.blockManager.writeStatements(new Map([['a', Uint8Array.of(1)]]).set('b', Uint8Array.of(2)), [])
  await first.blockManager.writeStatements(new Map(), ['a'])
  const stored = first.open('c', 'disk-only', 7)
  await stored.setPin('watch', true)
  await stored.putPiece(createPiece(1))
  await first.blockManager.close()

  const { blockManager, open } = await openTab(storage)
  expect(blockManager.seed).toEqual(first.blockManager.seed)
  expect(await blockManager.readStatements()).toEqual([Uint8Array.of(2)])
  expect(await blockManager.listBroadcasts()).toEqual([
    { id: 'c', record: SIGNED_RECORD, level: 'disk-only', epoch: 7, pins: ['watch'] },
  ])
  expect(await open('c', 'disk-only', 7).lookUpTiers([createPiece(1)])).toBe('disk')
})

test.each(['budget', 'quota'])(
  'at the %s, the least recently used unpinned broadcast is evicted',
  async (limit) => {
    const storage = new FakeStorage()
    if (limit === 'quota') storage.quotaBytes = 900 * KiB * 3
    const tab = await openTab(storage, limit === 'budget' ? { diskBytes: 900 * KiB * 3 } : {})
    const fill = (id, seed) => tab.open(id, 'disk-only').fill(createPieces(seed, 1, 600 * KiB))
    await (await fill('pinned', 0)).setPin('app', true)
    const [reread, unused] = [await fill('reread', 1), await fill('unused', 2)]
    await fill('recent', 3)
    vi.setSystemTime(Date.now() + 1000)
    reread.retain()()
    await reread.fill([createPiece(9)])

    await fill('new', 4)
    expect(await listIds(tab)).toEqual(['new', 'pinned', 'recent', 'reread'])
    expect(unused.getTiers(createPieces(2, 1, 600 * KiB))).toBe('missing')
    expect(tab.diskErrors).toEqual([])
  },
)

test('on a full disk a reader falls back to memory with one warning, and a publish is rejected', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage, { memoryBytes: 8 * KiB })
  storage.quotaBytes = 0
  const stored = tab.open('a')
  stored.retain()
  expect((await stored.fill(createPieces(0, 6))).getTiers(createPieces(0, 6))).toBe('memory')
  await expect(tab.publish('b', createPieces(20, 1))).rejects.toMatchObject({ code: 'quota' })
  await expect(stored.fill(createPieces(6, 6))).rejects.toThrow(/neither the disk nor .* 8 KiB.* full/)
  expect(tab.diskErrors).toHaveLength(1)

  storage.quotaBytes = 100 * KiB
  await stored.fill(createPieces(6, 6))
  await stored.setPin('app', true)
  expect([stored.getTiers(createPieces(0, 12)), tab.blockManager.getUsage().diskErrorMessage]).toEqual([
    'disk',
    undefined,
  ])
  storage.quotaBytes = 0
  await stored.fill(createPieces(12, 1))
  expect([tab.blockManager.getUsage().diskErrorMessage]).toEqual(tab.diskErrors)
})

test('the pieces and pins in memory survive the loss of the backend', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage, { memoryBytes: 8 * KiB })
  const pieces = createPieces(0, 6)
  await tab.publish('a', pieces)
  const stored = tab.open('a')
  await stored.lookUpTiers(pieces)
  storage.closeAllBackends()
  expect([stored.getTiers(pieces.slice(0, 2)), stored.getTiers(pieces.slice(2))]).toEqual([
    'missing',
    'memory',
  ])
  expect(stored.pins).toEqual(['publisher'])
  expect(tab.diskErrors).toEqual(['The store was deleted.'])
})

test('a corrupt piece is deleted and reported missing, and the rest of its pack is kept', async () => {
  const storage = new FakeStorage()
  const [corrupt, ...intact] = createPieces(0, 4)
  const stored = await (await openTab(storage)).open('a', 'disk-only').fill([corrupt, ...intact])
  for (const pack of storage.packs.values()) pack[100] ^= 1

  expect(await stored.get(corrupt)).toBeUndefined()
  await flushMicrotasks()
  expect([stored.getTiers([corrupt]), stored.getTiers(intact), storage.packBytes]).toEqual([
    'missing',
    'disk',
    3 * KiB,
  ])
  await stored.fill([corrupt])
  expect(await stored.get(corrupt)).toMatchObject(corrupt)
})

test("tabs observe each other's writes and deletions, and store each piece once", async () => {
  const storage = new FakeStorage()
  const pieces = createPieces(0, 4)
  const [one, other] = [
    (await openTab(storage)).open('a', 'disk-only'),
    (await openTab(storage)).open('a', 'disk-only'),
  ]
  await other.lookUpTiers(pieces.slice(0, 3))
  await one.fill(pieces)
  await flushMicrotasks()
  expect(other.getTiers(pieces.slice(0, 3))).toBe('disk')
  await other.putPiece(pieces[3])
  expect([other.getTiers(pieces), storage.packBytes]).toEqual(['disk', 4 * KiB])
  await one.clear()
  await flushMicrotasks()
  expect([other.getTiers(pieces.slice(0, 3)), storage.packBytes]).toEqual(['missing', 0])
})

test("a tab is notified of other tabs' statements, but not of its own", async () => {
  const storage = new FakeStorage()
  const tabs = [await openTab(storage), await openTab(storage)]
  const received = tabs.map(() => [])
  for (const [index, { blockManager }] of tabs.entries())
    blockManager.subscribeToStatements((changes) => received[index].push(...changes))
  await tabs[0].blockManager.writeStatements(new Map([['a', SIGNED_RECORD]]), [])
  await tabs[0].blockManager.writeStatements(new Map(), ['a'])
  await tabs[0].blockManager.writeStatements(new Map([['b', Uint8Array.of(2)]]), [])
  await flushMicrotasks()
  expect([received[0], received[1].at(-1)]).toEqual([[], Uint8Array.of(2)])
})

test('assertCapacity checks both budgets, and always accepts stored pieces', async () => {
  const storage = new FakeStorage()
  const small = await openTab(storage, { memoryBytes: 2 * KiB, diskBytes: 4 * KiB })
  const createCheck = (level, count) => () => small.open(level, level).assertCapacity(createPieces(0, count))
  expect(createCheck('memory-and-disk', 6)).not.toThrow()
  expect(createCheck('memory-and-disk', 7)).toThrow(/2 KiB. It needs 7 KiB, and the disk budget is 4 KiB/)
  expect(createCheck('memory-only', 3)).toThrow(/does not fit the memory budget of 2 KiB/)

  await (await openTab(storage)).publish('a', createPieces(0, 20))
  await flushMicrotasks()
  expect(createCheck('memory-and-disk', 22)).not.toThrow()
  expect(createCheck('memory-and-disk', 23)).toThrow(/neither/)
})

test('a delayed unpersist keeps what another tab has fetched since', async () => {
  const storage = new FakeStorage()
  const pieces = createPieces(0, 4)
  const [early, late] = [(await openTab(storage)).open('a'), (await openTab(storage)).open('a')]
  await late.fill(pieces)
  await early.clear(1)
  expect(storage.packBytes).toBe(0)
  await early.fill(pieces)
  await late.clear(1)
  expect([early.getTiers(pieces), late.getTiers(pieces)]).toEqual(['disk', 'disk'])
})

test("an uncommitted publish survives other tabs' eviction and maintenance while its tab runs", async () => {
  vi.useFakeTimers({ toFake: ['Date', 'setInterval', 'setTimeout'] })
  const storage = new FakeStorage()
  const [publisher, other] = [await openTab(storage), await openTab(storage, { diskBytes: 4 * KiB })]
  const transaction = publisher.blockManager.beginPublish('a', 'disk-only')
  await transaction.put(createPieces(0, 4))
  await vi.advanceTimersByTimeAsync(3 * LEASE_MS)
  await other.open('b').fill(createPieces(4, 4))
  expect(await listIds(publisher)).toEqual([])
  await transaction.commit(RECORD)
  expect(await listIds(publisher)).toEqual(['a'])
})

test('a publish whose lease expired is deleted, and then cannot commit', async () => {
  const storage = new FakeStorage()
  const transaction = (await openTab(storage, { memoryBytes: 0 })).blockManager.beginPublish('a', 'disk-only')
  await transaction.put(createPieces(0, 4))
  vi.setSystemTime(Date.now() + LEASE_MS + 1)
  await openTab(storage)
  await flushMicrotasks()
  expect([...storage.entries.keys(), ...storage.packs.keys()]).toEqual(['header'])
  await transaction.put(createPieces(4, 1))
  await expect(transaction.commit(RECORD)).rejects.toMatchObject({ code: 'unavailable' })
})

test('referencing pieces that the store lacks costs no transaction', async () => {
  const storage = new FakeStorage()
  const tab = await openTab(storage)
  expect(await tab.open('a').lookUpTiers(createPieces(0, 100))).toBe('missing')
  await tab.blockManager.close()
  expect(storage.transactionCount).toBe(1)
})

test('a broadcast with the maximum piece count is stored, reopened and deleted', async () => {
  const storage = new FakeStorage()
  const bytes = new Uint8Array(1)
  const pieces = Array.from({ length: LIMITS.pieces }, (_, index) => ({
    hash: `${index}`,
    length: 1,
    bytes,
    deflated: false,
  }))
  const transaction = (await openTab(storage)).blockManager.beginPublish('a', 'disk-only')
  await transaction.put(pieces)
  await transaction.commit(RECORD)
  const stored = (await openTab(storage)).open('a', 'disk-only')
  expect(await stored.lookUpTiers(pieces)).toBe('disk')
  await stored.clear()
  expect(storage.packBytes).toBe(0)
})

test('a store of another format is rejected and not modified', async () => {
  const storage = new FakeStorage()
  await (await openTab(storage)).publish('a', createPieces(0, 2))
  storage.entries.set('header', encodeMessagePack({ format: 2 }))
  const before = [new Map(storage.entries), new Map(storage.packs)]
  await expect(openTab(storage)).rejects.toMatchObject({
    code: 'format',
    message: expect.stringContaining('format 2'),
  })
  expect([storage.entries, storage.packs]).toEqual(before)
})
