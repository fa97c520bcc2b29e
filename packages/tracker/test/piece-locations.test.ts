import * as fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { Bitfield, getStoreId, toBase64 } from '#protocol'
import { PieceLocationIndex } from '#scheduler'
import { MemoryBudget } from '../src/room/memory-budget.ts'
import { ALL_PIECES, COMPLETE_REPORT, startTestTracker } from './test-tracker.ts'

const createReport = (changes) => ({
  gained: [],
  lost: [],
  reading: false,
  complete: false,
  epoch: 0,
  ...changes,
})
const createLocationIndex = (pieceCount, budget = new MemoryBudget('a test', Number.POSITIVE_INFINITY)) =>
  new PieceLocationIndex({
    publisher: 'publisher',
    pieceCount,
    allocate: (bytes) => budget.allocate(bytes),
    free: (bytes) => budget.free(bytes),
    random: Math.random,
  })

test('replication status, locations and memory match a reference model for any reports', async () => {
  const tab = fc.constantFrom('publisher.1', 'publisher.2', 'a.1', 'a.2', 'b.1', 'c.1')
  const pieces = fc.array(fc.nat(11))
  const step = fc.oneof(
    {
      weight: 6,
      arbitrary: fc.record({
        tab,
        gained: pieces,
        lost: pieces,
        reading: fc.boolean(),
        complete: fc.boolean(),
        epoch: fc.nat(3),
        asBitfield: fc.boolean(),
      }),
    },
    fc.record({ leaves: tab }),
    fc.record({ unpersist: fc.nat(3) }),
  )
  const property = fc.property(fc.array(step, { maxLength: 40 }), (steps) => {
    const budget = new MemoryBudget('a test', Number.POSITIVE_INFINITY)
    const locations = createLocationIndex(10, budget)
    const model = new Map()
    let epoch = 0
    for (const step of steps) {
      if (step.leaves) {
        locations.removeTab(step.leaves)
        model.delete(step.leaves)
      } else if (step.tab) {
        const encode = (list) => (step.asBitfield ? toBase64(new Bitfield(16, list).bytes) : list)
        locations.applyReport(step.tab, { ...step, gained: encode(step.gained), lost: encode(step.lost) })
        const remainingPieces = (model.get(step.tab)?.localPieces ?? []).filter(
          (piece) => !step.lost.includes(piece),
        )
        const localPieces = [...remainingPieces, ...step.gained.filter((piece) => piece < 10)]
        if (localPieces.length > 0 || step.reading) model.set(step.tab, { ...step, localPieces })
        else model.delete(step.tab)
      } else {
        locations.invalidateBefore(step.unpersist)
        epoch = Math.max(epoch, step.unpersist)
      }
      const validHolders = [...model.values()].filter(
        (holder) => getStoreId(holder.tab) === 'publisher' || holder.epoch >= epoch,
      )
      const completeStoreCount = new Set(
        validHolders.filter(({ complete }) => complete).map(({ tab }) => getStoreId(tab)),
      )
      const publisherPresent = completeStoreCount.delete('publisher')
      expect(locations.getReplicationStatus()).toEqual({
        publisherPresent,
        completeStoreCount: completeStoreCount.size,
        staleTabs: model.size - validHolders.length,
      })
      const others = validHolders.filter(({ tab }) => tab !== 'c.1')
      const getSortedIds = (tabs) => tabs.map(({ tab }) => tab).sort()
      expect(
        locations.locatePieces('c.1', ALL_PIECES, false, Date.now()).holders.map((tabs) => tabs.sort()),
      ).toEqual(
        ALL_PIECES.map((piece) =>
          getSortedIds(others.filter(({ localPieces }) => localPieces.includes(piece))),
        ),
      )
      expect(locations.selectPeers('c.1', 32, []).sort()).toEqual(getSortedIds(others))
    }
    locations.dispose()
    expect(budget.usedBytes).toBe(0)
  })
  await fc.assert(property, { seed: 1, numRuns: 150 })
})

test.each(['sequentially', 'concurrently'])(
  'of 5,000 readers that arrive %s, few are referred to the publisher',
  (arrival) => {
    const locations = createLocationIndex(16)
    const readers = Array.from({ length: 5000 }, (_, index) => `reader${index}.1`)
    locations.applyReport('publisher.1', createReport(COMPLETE_REPORT))
    if (arrival === 'concurrently')
      for (const tab of readers) locations.applyReport(tab, createReport({ reading: true }))
    const selections = readers.map((tab) => {
      locations.applyReport(tab, createReport({ reading: true }))
      return locations.selectPeers(tab, 5, [])
    })
    expect(selections.slice(0, 8).map(([first]) => first)).toEqual(Array(8).fill('publisher.1'))
    expect(selections.filter((tabs) => tabs.includes('publisher.1')).length).toBeLessThan(100)
    expect(new Set(selections.flat()).size).toBeGreaterThan(3500)
    expect(locations.selectPeers(readers[0], 5, ['publisher.1'])).not.toContain('publisher.1')
  },
)

test('a new reader is referred to the least referred tabs', () => {
  const locations = createLocationIndex(16)
  for (const tab of ['a.1', 'b.1', 'c.1', 'd.1']) locations.applyReport(tab, createReport({ reading: true }))
  expect(locations.selectPeers('a.1', 1, ['c.1', 'd.1'])).toEqual(['b.1'])
  expect(locations.selectPeers('new.1', 2, []).sort()).toEqual(['c.1', 'd.1'])
})

test('finds the only holder of a piece among 5,000 tabs', () => {
  const locations = createLocationIndex(16)
  for (let index = 0; index < 5000; index++) {
    locations.applyReport(`reader${index}.1`, createReport({ gained: [index === 1234 ? 1 : 0] }))
  }
  const [common, rare, missing] = locations.locatePieces('requester.1', [0, 1, 2], false, Date.now()).holders
  expect([common.length, rare, missing]).toEqual([4, ['reader1234.1'], []])
})

test('a piece that no reader holds is leased to one tab for ten seconds', () => {
  vi.useFakeTimers()
  onTestFinished(() => vi.useRealTimers())
  const locations = createLocationIndex(4)
  locations.applyReport('a.1', createReport({ gained: [0], reading: true }))
  locations.applyReport('idle.1', createReport({ gained: [1] }))
  expect(locations.locatePieces('b.1', [0, 1, 2, 9], true, Date.now()).leased).toEqual([1, 2])
  vi.advanceTimersByTime(9999)
  expect(locations.locatePieces('c.1', [1, 2, 3], true, Date.now()).leased).toEqual([3])
  expect(locations.locatePieces('b.1', [1, 3], true, Date.now()).leased).toEqual([1])
  vi.advanceTimersByTime(1)
  expect(locations.locatePieces('c.1', [1, 2], true, Date.now()).leased).toEqual([1, 2])
})

test('the leases of a tab end when it leaves', () => {
  const locations = createLocationIndex(4)
  locations.applyReport('a.1', createReport({ reading: true }))
  expect(locations.locatePieces('a.1', [0], true, 0).leased).toEqual([0])
  locations.removeTab('a.1')
  expect(locations.locatePieces('b.1', [0], true, 0).leased).toEqual([0])
})

test('the replication status tracks new copies, unpersists, tombstones and disconnects', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, remainingTab, leavingTab] = [
    await joinDriver(),
    await joinExecutor(),
    await joinExecutor(),
  ]
  const { id } = await publisher.publishStatement()
  const expectStatus = (completeStoreCount, staleTabs, publisherPresent) =>
    expect
      .poll(() => publisher.getEvents('replicationStatus').at(-1))
      .toMatchObject({ id, completeStoreCount, staleTabs, publisherPresent })
  publisher.notify('subscribeStatus', { id, enabled: true })
  await expectStatus(0, 0, false)
  for (const tab of [publisher, remainingTab, leavingTab]) await tab.report(id, COMPLETE_REPORT)
  await expectStatus(2, 0, true)

  await publisher.publishStatement({ type: 'unpersist', id, epoch: 7 })
  await expectStatus(0, 2, true)
  leavingTab.close()
  await remainingTab.report(id, { lost: ALL_PIECES, epoch: 7 })
  await expectStatus(0, 0, true)
  await remainingTab.report(id, { ...COMPLETE_REPORT, epoch: 7 })
  await expectStatus(1, 0, true)

  await publisher.publishStatement({ type: 'tombstone', id })
  await expectStatus(0, 2, false)
  expect(await remainingTab.request('getPeers', { id, count: 4, exclude: [] })).toEqual([])
  for (const tab of [publisher, remainingTab]) await tab.report(id, { lost: ALL_PIECES })
  await expectStatus(0, 0, false)
  await remainingTab.report(id, COMPLETE_REPORT)
  await expectStatus(0, 1, false)
})

test('the replication status counts stores that had a complete copy at different times', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, early, late] = [await joinDriver(), await joinExecutor(), await joinExecutor()]
  const { id } = await publisher.publishStatement()
  for (const tab of [publisher, early]) await tab.report(id, COMPLETE_REPORT)
  publisher.notify('subscribeStatus', { id, enabled: true })
  await publisher.sync()

  early.close()
  await late.report(id, COMPLETE_REPORT)
  await late.report(id, COMPLETE_REPORT)
  late.close()

  await expect
    .poll(() => publisher.getEvents('replicationStatus').at(-1))
    .toMatchObject({ completeStoreCount: 0, cumulativeStoreCount: 2 })
})

test('reports for an unknown broadcast allocate no memory', async () => {
  const { joinExecutor, getMetric } = await startTestTracker()
  const tab = await joinExecutor()
  await tab.report('unknown_____', COMPLETE_REPORT)
  expect(await tab.request('listHolders', { id: 'unknown_____' })).toEqual([])
  expect(await getMetric('state_bytes')).toBe(0)
})

test('a read in progress finds holders after its version has expired', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, reader] = [await joinDriver(), await joinExecutor()]
  const { id } = await publisher.publishStatement({ nameHash: 'name' })
  await publisher.report(id, COMPLETE_REPORT)
  await reader.report(id, { reading: true })
  await publisher.publishStatement({ nameHash: 'name', version: 2, floor: 2 })
  expect(await reader.request('getPeers', { id, count: 4, exclude: [] })).toEqual([publisher.id])
  await reader.report(id, COMPLETE_REPORT)
  expect(await reader.request('listHolders', { id })).toEqual([])
})
