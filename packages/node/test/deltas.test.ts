import { readdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { expect, onTestFinished, test, vi } from 'vitest'
import { decodeBatch, encodeBatch, encodeMessagePack, KiB, MiB } from '#protocol'
import { startTracker } from '#tracker'
import { createTemporaryDirectory } from '../../file-system/test/temporary-directory.ts'
import { createSeededBytes } from '../../pieces/test/seeded-bytes.ts'
import { connect, createRoom, folder } from '../src/index.ts'

// Without WebRTC every link uses the tracker's relay, so all traffic stays on loopback.
vi.mock('../src/webrtc.ts', () => ({ webRtc: {} }))

const OLD_BYTES = createSeededBytes(MiB)
/** Every piece differs from the old version, so deduplication saves nothing. */
const NEW_BYTES = OLD_BYTES.map((byte, offset) => (offset % (4 * KiB) === 0 ? byte ^ 1 : byte))

async function startRoom() {
  const tracker = await startTracker({ port: 0, host: '127.0.0.1', stun: false })
  onTestFinished(() => tracker.close())
  const { driverKey, executorKey } = createRoom()
  const openMesh = async (key, options) => {
    const mesh = await connect({ tracker: tracker.url, key, store: false, ...options })
    onTestFinished(() => mesh.close())
    return mesh
  }
  return {
    openDriver: (options) => openMesh(driverKey, options),
    openExecutor: (options) => openMesh(executorKey, options),
  }
}

async function readAndMeasure(mesh, { id }) {
  const getReceivedBytes = ({ receivedBytes }) => receivedBytes.direct + receivedBytes.relayed
  const bytesBefore = getReceivedBytes(mesh.stats())
  const value = await (await mesh.get(id)).value()
  const stats = mesh.stats()
  return { value, receivedBytes: getReceivedBytes(stats) - bytesBefore, rejectedPieces: stats.rejectedPieces }
}

/** Returns a `wrapLink` that passes each batch entry through `mapEntry`. */
const interceptEntries = (mapEntry) => (link) => ({
  peer: link.peer,
  sendMessage: (id, message) => link.sendMessage(id, message),
  send(payload) {
    const { entries, have } = decodeBatch(payload.bytes)
    return link.send({ ...payload, bytes: encodeBatch({ entries: entries.map(mapEntry), have }) })
  },
})

const createRows = (edit) =>
  Array.from({ length: 20_000 }, (_, row) => ({
    row,
    text: OLD_BYTES.subarray(16 * row, 16 * row + 16).toHex(),
    rank: row % 100 ? 0 : edit,
  }))
const createFolder = (bytes, extraEntries) =>
  folder([
    ...extraEntries,
    ['large', new Blob([bytes.subarray(512 * KiB)])],
    ...Array.from({ length: 128 }, (_, index) => [
      `small/${index}`,
      new Blob([bytes.subarray(index * 4 * KiB, (index + 1) * 4 * KiB)]),
    ]),
  ])
const readFiles = (entries) =>
  Promise.all([...entries].map(async ([path, blob]) => [path, (await blob.bytes()).toHex()]))

test.each([
  ['bytes', OLD_BYTES, NEW_BYTES, (bytes) => bytes.toHex()],
  ['a structured value', createRows(1), createRows(2), JSON.stringify],
  [
    'a folder',
    createFolder(OLD_BYTES, [['deleted', new Blob([createSeededBytes(300 * KiB, 1)])]]),
    createFolder(NEW_BYTES, []),
    (files) => readFiles(files.entries.length ? files.entries : files),
  ],
])(
  'an update of %s in which every piece changed costs under 2 percent of its size',
  async (_kind, oldValue, newValue, normalize) => {
    const room = await startRoom()
    const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
    await readAndMeasure(reader, await driver.broadcast(oldValue, { name: 'data' }))
    const update = await driver.broadcast(newValue, { name: 'data' })

    const { value, receivedBytes, rejectedPieces } = await readAndMeasure(reader, update)

    expect(await normalize(value)).toEqual(await normalize(newValue))
    expect(receivedBytes).toBeLessThan(0.02 * update.size)
    expect(rejectedPieces).toBe(0)
  },
)

test('a peer forwards deltas as they came, and sends whole pieces to a reader without the base', async () => {
  const room = await startRoom()
  const [sentByDriver, sentByPeer] = [new Set(), new Set()]
  const recordDeltas = (deltas) =>
    interceptEntries((entry) => {
      if (entry.isDelta) deltas.add(entry.bytes.toHex())
      return entry
    })
  const [driver, peer, reader, newcomer] = await Promise.all([
    room.openDriver({ wrapLink: recordDeltas(sentByDriver) }),
    room.openExecutor({ wrapLink: recordDeltas(sentByPeer) }),
    room.openExecutor(),
    room.openExecutor(),
  ])
  const base = await driver.broadcast(OLD_BYTES, { name: 'data' })
  await Promise.all([peer, reader].map((mesh) => readAndMeasure(mesh, base)))
  const update = await driver.broadcast(NEW_BYTES, { name: 'data' })
  await readAndMeasure(peer, update)
  await driver.close()
  // Without the base, the peer cannot have computed the deltas itself.
  await (await peer.get(base.id)).evict()

  const [fromDeltas, fromPieces] = await Promise.all(
    [reader, newcomer].map((mesh) => readAndMeasure(mesh, update)),
  )

  expect([fromDeltas.value, fromPieces.value].map((bytes) => Buffer.compare(bytes, NEW_BYTES))).toEqual([
    0, 0,
  ])
  expect(fromDeltas.receivedBytes).toBeLessThan(0.02 * MiB)
  expect(fromPieces.receivedBytes).toBeGreaterThanOrEqual(MiB)
  expect(sentByPeer).toEqual(sentByDriver)
})

test('a base that is evicted during the read blames nobody', async () => {
  const room = await startRoom()
  let beforeSend = async () => {}
  const [driver, reader] = await Promise.all([
    room.openDriver({
      wrapLink: (link) => ({
        ...interceptEntries((entry) => entry)(link),
        send: (payload) => beforeSend().then(() => link.send(payload)),
      }),
    }),
    room.openExecutor(),
  ])
  const base = await driver.broadcast(OLD_BYTES, { name: 'data' })
  await readAndMeasure(reader, base)
  const update = await driver.broadcast(NEW_BYTES, { name: 'data' })
  beforeSend = async () => (await reader.get(base.id)).evict()

  const { value, receivedBytes, rejectedPieces } = await readAndMeasure(reader, update)

  expect([Buffer.compare(value, NEW_BYTES), rejectedPieces]).toEqual([0, 0])
  expect(receivedBytes).toBeGreaterThan(MiB)
})

test.each([
  ['intact', () => {}, (bytes) => bytes < 0.02 * MiB],
  [
    'corrupt',
    (pack) => pack.fill(0, pack.length >> 1, (pack.length >> 1) + 100),
    (bytes) => bytes > 0.02 * MiB,
  ],
])(
  'a base on disk that is %s gives the right bytes, and they outlive it',
  async (_state, damagePack, isExpectedCost) => {
    const room = await startRoom()
    const storeOptions = { store: 'reader', directory: await createTemporaryDirectory() }
    const driver = await room.openDriver({ ...storeOptions, store: 'driver' })
    const base = await driver.broadcast(OLD_BYTES, { name: 'data' })
    let reader = await room.openExecutor(storeOptions)
    await (await reader.get(base.id)).prefetch()
    await reader.close()
    for (const entry of await readdir(storeOptions.directory, { recursive: true, withFileTypes: true })) {
      if (!/reader[^/\\]*.tabcast\.packs$/.test(entry.parentPath)) continue
      const pack = await readFile(join(entry.parentPath, entry.name))
      if (pack.length > 100 * KiB) damagePack(pack)
      await writeFile(join(entry.parentPath, entry.name), pack)
    }
    const update = await driver.broadcast(NEW_BYTES, { name: 'data' })

    reader = await room.openExecutor(storeOptions)
    const { value, receivedBytes, rejectedPieces } = await readAndMeasure(reader, update)
    expect([Buffer.compare(value, NEW_BYTES), rejectedPieces]).toEqual([0, 0])
    expect(receivedBytes).toSatisfy(isExpectedCost)

    await (await reader.get(base.id)).evict()
    await Promise.all([reader.close(), driver.close()])
    reader = await room.openExecutor(storeOptions)
    expect(Buffer.compare((await readAndMeasure(reader, update)).value, NEW_BYTES)).toBe(0)
  },
)

test.each([
  ['gives other bytes', (entry) => ({ ...entry, bytes: entry.bytes.with(-1, entry.bytes.at(-1) ^ 1) })],
  [
    'always names an unknown base',
    (entry) => ({
      ...entry,
      isDelta: true,
      deflated: false,
      bytes: encodeMessagePack(['unknown_base', [0], new Uint8Array(1)]),
    }),
  ],
])('a delta that %s is rejected', async (_fault, mapEntry) => {
  const room = await startRoom()
  let isFaulty = false
  const [driver, reader] = await Promise.all([
    room.openDriver({ wrapLink: interceptEntries((entry) => (isFaulty ? mapEntry(entry) : entry)) }),
    room.openExecutor(),
  ])
  await readAndMeasure(reader, await driver.broadcast(OLD_BYTES, { name: 'data' }))
  const update = await driver.broadcast(NEW_BYTES, { name: 'data' })
  isFaulty = true

  const read = readAndMeasure(reader, update).catch((error) => error)

  await expect.poll(() => reader.stats().rejectedPieces, { timeout: 20_000 }).toBeGreaterThan(0)
  await reader.close()
  expect(await read).toMatchObject({ code: 'closed' })
})
