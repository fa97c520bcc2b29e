import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { getStatementKey, StatementIndex, sortForReplay } from '#protocol'

/** Statements about up to 12 broadcasts, unnamed or under one of two names. */
const histories = fc
  .array(
    fc.record({
      nameHash: fc.constantFrom('a', 'b', null),
      version: fc.integer({ min: 1, max: 10 }),
      retainedCount: fc.integer({ min: 0, max: 10 }),
      epochs: fc.uniqueArray(fc.integer({ min: 1, max: 5 }), { maxLength: 2 }),
      isDestroyed: fc.boolean(),
      cascade: fc.constantFrom(undefined, undefined, true),
    }),
    { maxLength: 12 },
  )
  .map((broadcasts) =>
    broadcasts.flatMap(({ nameHash, version, retainedCount, epochs, isDestroyed, cascade }, position) => {
      const header = { id: `id${position}`, nameHash, version, floor: Math.max(0, version - retainedCount) }
      return [
        { type: 'record', ...header },
        ...epochs.map((epoch) => ({ type: 'unpersist', ...header, epoch })),
        ...(isDestroyed ? [{ type: 'tombstone', ...header, at: position, cascade }] : []),
      ]
    }),
  )

function createIndex(statements, maxTombstones) {
  const index = new StatementIndex(maxTombstones)
  for (const statement of statements) index.add(statement)
  return index
}

const summarizeIndex = (index) => ({
  keys: [...index.listStatements()].map(getStatementKey).sort(),
  live: index.liveCount,
  versions: [index.getVersions('a'), index.getVersions('b')],
})

test('add() is commutative and idempotent', async () => {
  const reordered = histories.chain((history) =>
    fc.tuple(
      fc.constant(history),
      fc.shuffledSubarray([...history, ...history], { minLength: 2 * history.length }),
    ),
  )
  await fc.assert(
    fc.property(reordered, ([history, shuffled]) => {
      expect(summarizeIndex(createIndex(shuffled))).toEqual(summarizeIndex(createIndex(history)))
    }),
    { seed: 1, numRuns: 300 },
  )
})

test('a store that deletes what add() returns keeps exactly the statements that rebuild the index', async () => {
  await fc.assert(
    fc.property(histories, (history) => {
      const index = new StatementIndex()
      const stored = new Set()
      for (const statement of history) {
        stored.add(statement)
        for (const dropped of index.add(statement)) stored.delete(dropped)
      }
      expect(stored).toEqual(new Set(index.listStatements()))
      expect(summarizeIndex(createIndex(stored))).toEqual(summarizeIndex(index))
      expect(index.liveCount).toBe([...stored].filter(({ type }) => type === 'record').length)
    }),
    { seed: 2, numRuns: 300 },
  )
})

test('destroying the newest version exposes no older one, and revives no expired one', () => {
  const createHeader = (version, floor) => ({ id: `v${version}`, nameHash: 'a', version, floor })
  const index = createIndex([
    { type: 'tombstone', ...createHeader(3, 2), at: 0 },
    ...[createHeader(1, 0), createHeader(2, 1), createHeader(3, 2)].map((header) => ({
      type: 'record',
      ...header,
    })),
  ])

  expect(index.getVersions('a').map(({ id }) => id)).toEqual(['v2', 'v3'])
  expect(Object.keys(index.getStatements('v3'))).toEqual(['tombstone'])
})

test('a tombstone reaches an expired version, directly or by cascade, and outlives later versions', () => {
  const createHeader = (version) => ({ id: `v${version}`, nameHash: 'a', version, floor: version })
  const index = createIndex([1, 2, 3].map((version) => ({ type: 'record', ...createHeader(version) })))
  const tombstone = { type: 'tombstone', ...createHeader(1), at: 10 }
  const cascade = { type: 'tombstone', ...createHeader(4), floor: 0, at: 11, cascade: true }
  const findTombstones = (index) => [1, 2, 3, 5].map((version) => index.findTombstone(createHeader(version)))

  index.add(tombstone)
  expect(findTombstones(index)).toEqual([tombstone, undefined, undefined, undefined])
  expect(index.add(cascade)).toMatchObject([{ type: 'record', id: 'v3' }])
  index.add({ type: 'record', ...createHeader(5) })
  expect(findTombstones(createIndex(index.listStatements()))).toEqual([
    tombstone,
    cascade,
    cascade,
    undefined,
  ])
})

test('garbage collection bounds the tombstones, keeps live broadcasts and resurrects none, also after a reload', async () => {
  const property = fc.property(fc.array(fc.option(fc.nat()), { maxLength: 80, size: 'max' }), (steps) => {
    const index = new StatementIndex(3)
    const history = []
    const liveRecords = []
    for (const [time, choice] of steps.entries()) {
      const [destroyed] =
        choice === null || choice % 2 ? [] : liveRecords.splice(choice % liveRecords.length, 1)
      const statement = destroyed
        ? { ...destroyed, type: 'tombstone', at: time }
        : { type: 'record', id: `id${time}`, nameHash: null, version: time, floor: 0 }
      if (!destroyed) liveRecords.push(statement)
      history.push(statement)
      index.add(statement)
    }
    const reloaded = createIndex(sortForReplay([...index.listStatements()].reverse()), 3)
    for (const copy of [index, reloaded]) {
      expect(history.filter((statement) => copy.isNewStatement(statement))).toEqual([])
      const statements = [...copy.listStatements()]
      expect(new Set(statements.filter(({ type }) => type === 'record'))).toEqual(new Set(liveRecords))
      expect(statements.length).toBeLessThanOrEqual(liveRecords.length + 3)
    }
  })
  await fc.assert(property, { seed: 3, numRuns: 200 })
})
