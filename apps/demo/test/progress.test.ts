import { expect, test } from 'vitest'
import { Roster } from '../src/room/roster.ts'
import { RateMeter } from '../src/tasks/rate-meter.ts'

/** Reports the stores in `pieceCounts` as the only ones present. The store `source` is the publisher. */
function updateRoster(roster, pieceCounts, nowMs = 0) {
  const entries = Object.entries(pieceCounts)
  const holders = entries
    .filter(([, pieces]) => pieces > 0)
    .map(([store, pieces]) => ({
      tab: `${store}.1`,
      pieces,
      publisher: store === 'source',
      reading: pieces < 100,
      whole: pieces === 100,
    }))
  roster.updateTabs(entries.map(([store]) => ({ id: `${store}.1`, label: store })))
  roster.updateStatus('id', { pieceCount: 100, holders }, nowMs)
}

const createRoster = (members = []) =>
  Object.assign(new Roster(members, true), { ownStoreIds: new Set(['source', 'sibling']) })
const listStatuses = (roster, nowMs = 0) =>
  roster.listEntries('id', nowMs).map(({ member, status }) => `${member.label} ${status}`)

test('the rate covers the last few seconds, and excludes stored pieces', () => {
  const meter = new RateMeter()
  const record = (bytes, timestampMs, waiting) =>
    meter.recordProgress({ bytes, totalBytes: 100_000, waiting }, timestampMs)
  record(0, 0)
  record(50_000, 10)
  record(51_000, 1010)
  expect(meter.estimateRate(1010)).toEqual({ bytesPerSecond: 1000, remainingMs: 49_000 })
  for (let second = 1; second <= 10; second++) record(51_000 + 2000 * second, 1010 + 1000 * second)
  expect(meter.estimateRate(11_010).bytesPerSecond).toBe(2000)
  record(71_000, 13_000, 'holders')
  expect(meter.estimateRate(13_000)).toBeUndefined()
})

test('the roster lists stuck tabs first, then those behind', () => {
  const roster = createRoster()
  updateRoster(roster, { source: 100, done: 50, quick: 40, slow: 5, frozen: 60, idle: 0 })
  expect(roster.hasRemoteCopy('id')).toBe(false)
  updateRoster(roster, { source: 100, done: 100, quick: 90, slow: 10, frozen: 60, idle: 0 }, 9000)
  expect(listStatuses(roster, 9000)).toEqual([
    'frozen stuck',
    'slow behind',
    'idle idle',
    'quick receiving',
    'done complete',
    'source publisher',
  ])
  expect(roster.hasRemoteCopy('id')).toBe(true)
})

test('tabs of this browser are neither people nor remote copies', () => {
  const roster = createRoster()
  updateRoster(roster, { source: 100, sibling: 100 })
  expect([roster.people, roster.hasRemoteCopy('id'), roster.isDelivered('id')]).toEqual([[], false, false])
})

test('a departed person keeps their progress in a roster restored from storage', () => {
  const roster = createRoster()
  updateRoster(roster, { source: 100, sibling: 100, early: 12, done: 100 })
  const restored = createRoster(structuredClone(roster.people))
  updateRoster(restored, { source: 100 })
  expect(listStatuses(restored)).toEqual(['early left', 'done complete', 'source publisher'])
  expect([
    restored.listEntries('id', 0)[0].fraction,
    restored.isDelivered('id'),
    restored.hasRemoteCopy('id'),
  ]).toEqual([0.12, false, false])
  restored.removeDeparted(restored.people[1])
  expect(restored.isDelivered('id')).toBe(true)
})
