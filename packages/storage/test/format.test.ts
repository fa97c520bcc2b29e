/** Users keep stores. This fixture must open in every later release: never regenerate it. */
import { expect, onTestFinished, test, vi } from 'vitest'
import { FakeStorage } from './fake-storage.ts'
import FORMAT_1 from './format-1.json'
import { createPiece, openTab, SIGNED_RECORD } from './test-store.ts'

const PIECES = [createPiece(1, 6), { ...createPiece(2, 5), length: 300, deflated: true }]

const encodeHexTable = (table) =>
  Object.fromEntries([...table].map(([key, bytes]) => [key, Buffer.from(bytes).toString('hex')]))
const decodeHexTable = (table) =>
  new Map(Object.entries(table).map(([key, hex]) => [key, new Uint8Array(Buffer.from(hex, 'hex'))]))

test('format 1 is what a store writes', async () => {
  vi.setSystemTime(1_800_000_000_000)
  vi.spyOn(crypto, 'getRandomValues').mockImplementation((array) =>
    array.fill(array instanceof Uint8Array ? 7 : 7n),
  )
  onTestFinished(() => void vi.useRealTimers().restoreAllMocks())
  const storage = new FakeStorage()
  const { blockManager, publish } = await openTab(storage)
  await publish('broadcast-id', PIECES)
  await blockManager.writeStatements(new Map([['broadcast-id.record', SIGNED_RECORD]]), [])
  expect({ entries: encodeHexTable(storage.entries), packs: encodeHexTable(storage.packs) }).toEqual(FORMAT_1)
})

test('format 1 is read', async () => {
  const storage = Object.assign(new FakeStorage(), {
    entries: decodeHexTable(FORMAT_1.entries),
    packs: decodeHexTable(FORMAT_1.packs),
  })
  const { blockManager, open } = await openTab(storage)
  expect(blockManager.seed).toEqual(new Uint8Array(32).fill(7))
  expect(await blockManager.readStatements()).toEqual([SIGNED_RECORD])
  expect(await blockManager.listBroadcasts()).toEqual([
    { id: 'broadcast-id', record: SIGNED_RECORD, level: 'memory-and-disk', epoch: 0, pins: ['publisher'] },
  ])
  const stored = open('broadcast-id')
  expect(await Promise.all(PIECES.map((piece) => stored.get(piece)))).toMatchObject(PIECES)
})
