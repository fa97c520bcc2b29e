import { randomBytes } from 'node:crypto'
import { readdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { KiB } from '#protocol'
import { startTracker } from '#tracker'
import { createTemporaryDirectory } from '../../file-system/test/temporary-directory.ts'
import { connect, createRoom, deleteStore, listStores } from '../src/index.ts'

const createBytes = (length) => new Uint8Array(randomBytes(length))

async function startRoom() {
  const directory = await createTemporaryDirectory()
  const tracker = await startTracker({ port: 0, host: '127.0.0.1', stun: false })
  onTestFinished(() => tracker.close())
  const { driverKey } = createRoom()
  const openMesh = async (store, options = {}) => {
    const mesh = await connect({ tracker: tracker.url, key: driverKey, directory, store, ...options })
    onTestFinished(() => mesh.close())
    return mesh
  }
  return { directory, openMesh }
}

test('stores are listed while open, and deleted only once closed', async () => {
  const { directory, openMesh } = await startRoom()
  expect(await listStores({ directory })).toEqual([])
  const mesh = await openMesh('a/name: é')
  const bytes = createBytes(100 * KiB)
  const older = await mesh.broadcast(bytes, { name: 'model' })
  const newer = await mesh.broadcast(bytes, { name: 'model' })
  await (await openMesh('other')).close()

  const [store, ...others] = await listStores({ directory, name: 'a/name: é' })
  expect(others).toEqual([])
  expect(store).toMatchObject({ name: 'a-name-', isInUse: true })
  expect(store.diskBytes).toBeGreaterThan(100 * KiB)
  expect(store.broadcasts).toMatchObject([
    { id: newer.id, version: newer.version, pins: ['publisher'], diskBytes: mesh.stats().diskBytes },
    { id: older.id, diskBytes: 0 },
  ])
  await expect(deleteStore(store)).rejects.toMatchObject({ code: 'refused' })
  await expect(deleteStore({ path: directory })).rejects.toMatchObject({ code: 'bad-argument' })
  await mesh.close()
  await deleteStore(store)
  await deleteStore(store)

  const [remaining] = await listStores({ directory, room: store.room })
  await writeFile(join(remaining.path, 'tabcast.log'), 'tabcast-log 2')
  expect(await listStores({ directory })).toMatchObject([
    { name: 'other', isInUse: false, broadcasts: undefined },
  ])
  await deleteStore(remaining)
  expect(await readdir(join(directory, 'rooms'))).toEqual([])
})

test('a publish that cannot fit evicts nothing, and one that fits through deduplication succeeds', async () => {
  const { openMesh } = await startRoom()
  const [source, mesh] = [await openMesh('source'), await openMesh('small', { diskBytes: 1000 * KiB })]
  const bytes = createBytes(600 * KiB)
  await mesh.broadcast(bytes, { name: 'model' })
  await (await mesh.get((await source.broadcast(createBytes(100 * KiB))).id)).prefetch()
  const { diskBytes } = mesh.stats()

  await expect(mesh.broadcast(createBytes(600 * KiB))).rejects.toMatchObject({ code: 'quota' })
  expect(mesh.stats().diskBytes).toBe(diskBytes)
  const edited = await mesh.broadcast(bytes.with(300_000, bytes[300_000] ^ 1), { name: 'model' })
  expect(edited.size).toBe(bytes.length)
})

test('prefetch({ pin: true }) rejects if the broadcast fits only partly on disk', async () => {
  const { openMesh } = await startRoom()
  const [source, mesh] = [await openMesh('source'), await openMesh('small', { diskBytes: 100 * KiB })]
  const prefetchAndPin = async () =>
    (await mesh.get((await source.broadcast(createBytes(60 * KiB))).id)).prefetch({ pin: true })
  await prefetchAndPin()
  await expect(prefetchAndPin()).rejects.toMatchObject({ code: 'quota' })
})
