import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { computeMetrics } from '../src/model/metrics.ts'
import { buildPieceTree } from '../src/model/piece-tree.ts'
import { CellState, isStored, listVisibleRows } from '../src/model/swarm-snapshot.ts'
import {
  createLeftEvent,
  createPiecesEvent,
  createReadEvent,
  createSwarm,
  createTabEvent,
  createTransferEvent,
  EXCHANGE_EVENTS,
  PUBLISHER,
} from './events.ts'

const getCells = (swarm, tab) => [...swarm.rowByTab.get(tab).cells]
const listNames = (nodes) =>
  nodes.map(({ holder, children }) => [holder.label ?? holder, ...listNames(children)])

test('an exchange costs the publisher one copy, and is timed against the ideal', () => {
  expect(computeMetrics(createSwarm(2, EXCHANGE_EVENTS))).toEqual({
    readerCount: 2,
    completeCount: 2,
    departedCount: 0,
    summedTabCount: 2,
    elapsedMs: 3000,
    idealMs: 2000,
    singleServerMs: 4000,
    publisherCopies: 1,
    compressionSavedBytes: 600,
    reusedBytes: 0,
    coverage: 'complete',
  })
})

test('slow readers raise the ideal time, and a publisher without a limit has none', () => {
  const withLimits = (limits) =>
    EXCHANGE_EVENTS.map((event) =>
      event.type === 'tab' ? createTabEvent(event.tab, limits[event.tab]) : event,
    )
  expect(computeMetrics(createSwarm(2, withLimits({ [PUBLISHER]: 100, 'a.1': 10, 'b.1': 15 }))).idealMs).toBe(
    3200,
  )
  expect(
    computeMetrics(createSwarm(2, withLimits({ [PUBLISHER]: null, 'a.1': 10, 'b.1': 15 }))).idealMs,
  ).toBeUndefined()
})

test('a repeated snapshot changes no metric, even with another upload limit', () => {
  const again = [PUBLISHER, 'a.1', 'b.1'].flatMap((tab) => [
    createTabEvent(tab, 5, 9000),
    createPiecesEvent(tab, [0, 1], 'disk', 9000),
  ])
  const swarm = createSwarm(2, [...EXCHANGE_EVENTS, ...again])
  expect(computeMetrics(swarm)).toEqual(computeMetrics(createSwarm(2, EXCHANGE_EVENTS)))
  expect([...swarm.copies]).toEqual([3, 3])
})

test('a transfer observed from halfway has no time and no sums', () => {
  const swarm = createSwarm(2, [
    createTabEvent(PUBLISHER, 100),
    createTabEvent('a.1'),
    createPiecesEvent('a.1', [0]),
    createTransferEvent('a.1', 1, PUBLISHER),
  ])
  expect(computeMetrics(swarm)).toEqual({
    readerCount: 1,
    completeCount: 1,
    departedCount: 0,
    summedTabCount: 1,
    coverage: 'late-start',
  })
})

test('after an unpersist the next transfer is measured alone', () => {
  const dropped = ['a.1', 'b.1'].map((tab) => createPiecesEvent(tab, [0, 1], 'missing', 5000))
  const again = [
    createReadEvent('a.1', 9000),
    createTransferEvent('a.1', 0, PUBLISHER, 9100),
    createTransferEvent('a.1', 1, PUBLISHER, 9500),
  ]
  expect(computeMetrics(createSwarm(2, [...EXCHANGE_EVENTS, ...dropped, ...again]))).toMatchObject({
    elapsedMs: 500,
    publisherCopies: 1,
  })
})

test('a piece in flight is missing again when its link closes', () => {
  const requests = [
    createTransferEvent('a.1', 0, 'b.1', 0, 'in-flight'),
    createTransferEvent('a.1', 1, 'c.1', 0, 'in-flight'),
  ]
  const swarm = createSwarm(2, [
    ...requests,
    { type: 'link', tab: 'a.1', at: 1, peer: 'b.1', state: 'closed' },
  ])
  expect(getCells(swarm, 'a.1')).toEqual([CellState.missing, CellState.inFlight])
})

test('a corrupt piece is attributed to its sender and not counted as stored', () => {
  const swarm = createSwarm(1, [createTabEvent('b.1'), createTransferEvent('a.1', 0, 'b.1', 0, 'rejected')])
  expect(getCells(swarm, 'a.1')).toEqual([CellState.rejected])
  expect(swarm.rowByTab.get('b.1').corruptPieceCount).toBe(1)
  expect([...swarm.rowByTab.get('a.1').corruptSources.get(0)]).toEqual([swarm.rowByTab.get('b.1').index])
  expect([...swarm.copies]).toEqual([0])
})

test('in a large, fast room, the samples of the last second are retained', () => {
  const tabs = Array.from({ length: 50 }, (_, tab) => `t${tab}.1`)
  const events = Array.from({ length: 2000 }, (_, ms) =>
    tabs.map((tab) => createTransferEvent(tab, ms, PUBLISHER, ms)),
  )
  const { transfers } = createSwarm(2000, [createTabEvent(PUBLISHER), ...events.flat()])
  expect(
    new Set(
      transfers.filter(({ timestampMs }) => timestampMs > 900 && timestampMs < 1100).map(({ to }) => to),
    ).size,
  ).toBe(50)
})

test('a tab that reloads returns to its row', () => {
  const swarm = createSwarm(2, [
    ...EXCHANGE_EVENTS,
    createLeftEvent('a.1'),
    createTabEvent('a.2'),
    createPiecesEvent('a.2', [0, 1]),
  ])
  expect(listVisibleRows(swarm).map((row) => row.tab)).toEqual([PUBLISHER, 'a.2', 'b.1'])
})

test('the tree of a piece follows who sent it to whom, with the mirror as a root', () => {
  const swarm = createSwarm(2, [
    ...EXCHANGE_EVENTS,
    createTabEvent('c.1'),
    createTransferEvent('c.1', 0, 'mirror'),
  ])
  expect(listNames(buildPieceTree(swarm, 0))).toEqual([
    [PUBLISHER, ['a.1', ['b.1']]],
    ['mirror', ['c.1']],
  ])
})

test('for any events, counts match the cells and a tree has each holder once', async () => {
  const tab = fc.constantFrom(PUBLISHER, 'a.1', 'a.2', 'b.1', 'c.1')
  const piece = fc.nat(5)
  const event = fc.oneof(
    tab.map((tab) => createTabEvent(tab)),
    tab.map((tab) => createLeftEvent(tab)),
    fc.tuple(tab, fc.nat(9), fc.boolean()).map((args) => createReadEvent(...args)),
    fc
      .tuple(tab, fc.array(piece), fc.constantFrom('missing', 'memory', 'disk'))
      .map((args) => createPiecesEvent(...args)),
    fc
      .tuple(tab, piece, tab, fc.nat(9), fc.constantFrom('in-flight', 'verified', 'rejected', 'duplicate'))
      .map((args) => createTransferEvent(...args)),
  )
  const flatten = (nodes) => nodes.flatMap(({ holder, children }) => [holder, ...flatten(children)])
  const property = fc.property(fc.array(event, { maxLength: 60, size: 'max' }), (events) => {
    const swarm = createSwarm(4, events)
    for (const row of swarm.rows) expect(row.localPieceCount).toBe(row.cells.filter(isStored).length)
    for (const [piece, copies] of swarm.copies.entries()) {
      const holders = swarm.rows.filter((row) => isStored(row.cells[piece]))
      expect(copies).toBe(holders.length)
      expect(flatten(buildPieceTree(swarm, piece)).filter((row) => holders.includes(row))).toHaveLength(
        copies,
      )
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 200 })
})

test('a copy is the whole payload, including the pieces that every reader reused', () => {
  const reusedPieces = Array.from({ length: 99 }, (_, index) => index + 1)
  const update = ['a.1', 'b.1'].flatMap((tab) => [
    createReadEvent(tab),
    createPiecesEvent(tab, reusedPieces),
    { type: 'reuse', id: 'b', tab, at: 0, bytes: 9900 },
    createTransferEvent(tab, 0, PUBLISHER, 500),
  ])
  const metrics = computeMetrics(createSwarm(100, [createTabEvent(PUBLISHER, 100), ...update]))
  expect(metrics).toMatchObject({
    publisherCopies: 0.02,
    reusedBytes: 19_800,
    summedTabCount: 2,
    idealMs: 1000,
  })
})

test('events lost during a tracker outage make the sums lower bounds, and keep the time', () => {
  const reconnection = ['a.1', 'b.1'].flatMap((tab) => [
    createLeftEvent(tab),
    createTabEvent(tab, 100, 5000),
    createPiecesEvent(tab, [0, 1], 'disk', 5000),
  ])
  const metrics = computeMetrics(createSwarm(2, [...EXCHANGE_EVENTS.slice(0, -2), ...reconnection]))
  expect(metrics).toMatchObject({ coverage: 'gap', completeCount: 2, elapsedMs: 4000, publisherCopies: 1 })
})

test('readers that left still count, with the pieces that they had', () => {
  const departures = ['a.1', 'b.1', 'b.1'].map((tab) => createLeftEvent(tab))
  const metrics = computeMetrics(createSwarm(2, [...EXCHANGE_EVENTS.slice(0, -1), ...departures]))
  expect(metrics).toMatchObject({ readerCount: 2, completeCount: 1, departedCount: 2 })
})
