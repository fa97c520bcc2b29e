import { expect, test } from 'vitest'
import { createRoom, fromBase64, toBase64 } from '#protocol'
import { COMPLETE_REPORT, startTestTracker } from './test-tracker.ts'

const createVersionFields = (version, floor = 0) => ({ nameHash: 'name', version, floor })
const listStatements = async (joinExecutor) => (await joinExecutor()).getEvents('statements').flat()

test("forwards a new statement once to the room's other tabs, and to no other room", async () => {
  const { joinDriver, joinExecutor, connectTab } = await startTestTracker()
  const tabs = [await joinDriver(), await joinExecutor(), await connectTab(createRoom().executorKey).join()]
  const { text } = await tabs[0].publishStatement()
  await tabs[1].request('addStatements', { statements: [text, text] })
  await Promise.all(tabs.map((tab) => tab.sync()))
  expect(tabs.map((tab) => tab.getEvents('statements'))).toEqual([[], [[text]], []])
})

test('a report and a request may be pipelined after a statement', async () => {
  const { joinDriver } = await startTestTracker()
  const tab = await joinDriver()
  const statements = Array.from({ length: 50 }, () => tab.sign())
  const { id } = statements.at(-1)
  void tab.request('addStatements', { statements: statements.map(({ text }) => text) })
  void tab.report(id, COMPLETE_REPORT)
  expect(await tab.request('listHolders', { id })).toEqual([
    { tab: tab.id, pieces: 16, reading: false, complete: true },
  ])
})

test('an executor cannot publish, replace, unpersist or destroy', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, forger] = [await joinDriver(), await joinExecutor()]
  const { id, text } = await publisher.publishStatement(createVersionFields(5))
  for (const fields of [
    {},
    createVersionFields(6, 6),
    { type: 'unpersist', id },
    { type: 'tombstone', id },
  ]) {
    await expect(forger.publishStatement(fields)).rejects.toMatchObject({ code: 'not-driver' })
  }
  await forger.publishStatement({ id, ...createVersionFields(5), pieceCount: 1 })

  const altered = fromBase64(publisher.sign().text)
  altered[altered.length - 1] ^= 1
  await expect(forger.request('addStatements', { statements: [toBase64(altered)] })).rejects.toMatchObject({
    code: 'not-driver',
  })
  await publisher.sync()
  expect(publisher.getEvents('statements')).toEqual([])
  expect(await listStatements(joinExecutor)).toEqual([text])
})

test('rejects a statement signed for another room', async () => {
  const { joinDriver, connectTab } = await startTestTracker()
  const { text } = (await connectTab(createRoom().driverKey).join()).sign()
  await expect((await joinDriver()).request('addStatements', { statements: [text] })).rejects.toMatchObject({
    code: 'not-driver',
  })
})

test('an executor cannot roll back a name, revive a broadcast or replay an unpersist', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, replayer] = [await joinDriver(), await joinExecutor()]
  const expired = await publisher.publishStatement(createVersionFields(1))
  const current = await publisher.publishStatement(createVersionFields(2, 2))
  const destroyed = await publisher.publishStatement()
  const tombstone = await publisher.publishStatement({ type: 'tombstone', id: destroyed.id })
  const old = await publisher.publishStatement({
    type: 'unpersist',
    id: current.id,
    ...createVersionFields(2, 2),
    epoch: 1,
  })
  const last = await publisher.publishStatement({
    type: 'unpersist',
    id: current.id,
    ...createVersionFields(2, 2),
    epoch: 2,
  })
  await replayer.report(current.id, { ...COMPLETE_REPORT, epoch: 2 })

  await replayer.request('addStatements', {
    statements: [expired, destroyed, old, last].map(({ text }) => text),
  })
  await publisher.sync()
  expect(publisher.getEvents('statements')).toEqual([])
  expect(await publisher.request('listHolders', { id: current.id })).toMatchObject([{ complete: true }])
  expect((await listStatements(joinExecutor)).sort()).toEqual(
    [current.text, tombstone.text, last.text].sort(),
  )
})

test('at broadcastsPerRoom, rejects records but accepts statements that free capacity', async () => {
  const { joinDriver } = await startTestTracker({ limits: { broadcastsPerRoom: 2 } })
  const tab = await joinDriver()
  const { id } = await tab.publishStatement()
  await tab.publishStatement(createVersionFields(1))
  await expect(tab.publishStatement()).rejects.toThrow(/2 live broadcasts/)
  await tab.publishStatement(createVersionFields(2, 2))
  await tab.request('addStatements', {
    statements: [tab.sign({ type: 'tombstone', id }).text, tab.sign().text],
  })
})

test('evicts the oldest tombstones without resurrecting a broadcast or exposing an older version', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker({ limits: { tombstonesPerRoom: 2 } })
  const tab = await joinDriver()
  const older = await tab.publishStatement(createVersionFields(1))
  const latestTombstone = await tab.publishStatement({ type: 'tombstone', ...createVersionFields(2) })
  const destroyed = await tab.publishStatement()
  const evicted = await tab.publishStatement({ type: 'tombstone', id: destroyed.id, at: Date.now() + 1 })
  const newer = await tab.publishStatement({ type: 'tombstone', at: Date.now() + 2 })
  const newest = await tab.publishStatement({ type: 'tombstone', at: Date.now() + 3 })
  const expected = [older.text, latestTombstone.text, newer.text, newest.text]
  expect(await listStatements(joinExecutor)).toEqual(expected)

  await tab.request('addStatements', { statements: [destroyed.text, evicted.text] })
  expect(await listStatements(joinExecutor)).toEqual(expected)
})

test('repeated versions of a name do not grow memory', async () => {
  const { joinDriver, getMetric } = await startTestTracker()
  const tab = await joinDriver()
  const sizes = []
  for (let version = 1000; version < 1100; version++) {
    const { id } = await tab.publishStatement(createVersionFields(version, version - 7))
    await tab.report(id, COMPLETE_REPORT)
    await tab.request('putManifestPart', { id, part: 0, ciphertext: 'AAAA' })
    if (version % 50 === 49) sizes.push(await getMetric('state_bytes'))
  }
  expect(sizes[0]).toBeGreaterThan(0)
  expect(sizes[1]).toBe(sizes[0])
})

test("only the publisher's store can upload a manifest, and a tombstone deletes it", async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const [publisher, otherDriver, reader] = [await joinDriver(), await joinDriver(), await joinExecutor()]
  const { id } = await publisher.publishStatement()
  await publisher.request('putManifestPart', { id, part: 0, ciphertext: 'real' })
  for (const tab of [otherDriver, reader]) {
    await expect(tab.request('putManifestPart', { id, part: 0, ciphertext: 'fake' })).rejects.toMatchObject({
      code: 'refused',
    })
  }
  await expect(publisher.request('putManifestPart', { id, part: 1e9, ciphertext: '' })).rejects.toMatchObject(
    {
      code: 'limit',
    },
  )
  expect(await reader.request('getManifestPart', { id, part: 0 })).toBe('real')

  await publisher.publishStatement({ type: 'tombstone', id })
  expect(await reader.request('getManifestPart', { id, part: 0 })).toBeNull()
})
