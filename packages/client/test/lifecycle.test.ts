import { expect, onTestFinished, test, vi } from 'vitest'
import { serialize } from '#pieces'
import { createBroadcastId, deriveKeyring, encryptRecordBody, KiB } from '#protocol'
import { Replica } from '../src/replica/replica.ts'
import { ReplicaRegistry } from '../src/replica/replica-registry.ts'
import { StatementSync } from '../src/tracker/statement-sync.ts'
import { collectWarnings, createRandomBytes, matchError, startTestRoom } from './test-room.ts'

const countReceivedBytes = (mesh) =>
  Object.values(mesh.stats().receivedBytes).reduce((sum, bytes) => sum + bytes)

/** Returns a function that counts the replicas, in all meshes, that were opened from now on and are still open. */
function trackOpenReplicas() {
  const [add, close] = [vi.spyOn(ReplicaRegistry.prototype, 'add'), vi.spyOn(Replica.prototype, 'close')]
  onTestFinished(() => {
    vi.restoreAllMocks()
  })
  return () => add.mock.results.filter(({ value }) => !close.mock.contexts.includes(value)).length
}

test('a record that does not decode is skipped with one warning, and the rest of its batch is applied', async () => {
  const room = await startTestRoom()
  const [driver, executor, rawDriver] = await Promise.all([
    room.connectDriver(),
    room.connectExecutor(),
    room.joinDriver(),
  ])
  const first = await driver.broadcast('first', { name: 'name' })
  const versions = executor.watch('name', { complete: true })
  expect((await versions.next()).value.id).toBe(first.id)
  const [warnings, announcedIds] = [collectWarnings(executor), []]
  executor.on('broadcast', ({ id }) => announcedIds.push(id))

  const keyring = deriveKeyring(room.keys.driverKey)
  const signWithMeta = (meta) => {
    const id = createBroadcastId()
    const body = {
      name: null,
      kind: 'value',
      size: 1,
      pieceSize: KiB,
      compress: true,
      storageLevel: 'memory-only',
    }
    const rest = { strategy: 'mesh', mirror: null, meta, manifest: [], carried: [] }
    return rawDriver.sign({ id, body: encryptRecordBody(keyring, id, { ...body, ...rest }) })
  }
  const badBody = rawDriver.sign({ nameHash: keyring.hashName('name'), version: first.version + 1 })
  const [badMeta, valid] = [signWithMeta(Uint8Array.of(0xc1)), signWithMeta(serialize('valid'))]
  await rawDriver.request('addStatements', { statements: [badBody, badMeta, valid].map(({ text }) => text) })

  await expect.poll(() => announcedIds).toEqual([valid.id])
  expect((await executor.list()).map(({ meta }) => meta)).toEqual(['valid', undefined])
  await expect(executor.latest('name')).rejects.toMatchObject(matchError('format', badBody.id))
  const nextVersion = versions.next()
  await expect.poll(() => driver.get(valid.id)).toBeDefined()
  const second = await driver.broadcast('second', { name: 'name', keepVersions: 1 })
  expect((await nextVersion).value.id).toBe(second.id)
  expect(warnings).toMatchObject([matchError('format', badBody.id), matchError('format', badMeta.id)])
})

test('a replica is released after evict(), unpersist() and a call that fetches nothing', async () => {
  const room = await startTestRoom()
  const [driver, executor] = await Promise.all([
    room.connectDriver(),
    room.connectExecutor({ store: 'executor' }),
  ])
  const bytes = createRandomBytes(100_000)
  const published = await driver.broadcast(bytes)
  const countOpenReplicas = trackOpenReplicas()
  const broadcast = await executor.get(published.id)

  await broadcast.status()
  await expect.poll(countOpenReplicas).toBe(0)
  for (const drop of [() => broadcast.evict(), () => published.unpersist({ blocking: true })]) {
    expect(Buffer.compare(await broadcast.value(), bytes)).toBe(0)
    expect(countOpenReplicas()).toBe(1)
    await drop()
    await expect.poll(countOpenReplicas).toBe(0)
  }
})

test('a version that has expired by the time it is announced is released', async () => {
  const room = await startTestRoom()
  const [driver, rawDriver] = await Promise.all([room.connectDriver({ store: 'driver' }), room.joinDriver()])
  const countOpenReplicas = trackOpenReplicas()
  // The initial sync also calls `announce`, so it must finish before the mock is installed.
  await driver.tabs()
  const nameHash = await rawDriver.keyring.hashName('name')
  vi.spyOn(StatementSync.prototype, 'announce').mockImplementationOnce(async function ([record]) {
    const version = record.version + 1
    await rawDriver.publishStatement({ nameHash, version, floor: version })
    await expect.poll(() => this.getLatestId(nameHash), { timeout: 10_000 }).toBeDefined()
  })

  await driver.broadcast(createRandomBytes(100_000), { name: 'name' })

  await expect.poll(countOpenReplicas).toBe(0)
  expect(driver.stats()).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
})

test('republish() makes an earlier version the newest, and its holders fetch nothing', async () => {
  const room = await startTestRoom()
  const [driver, kiosk] = await Promise.all([
    room.connectDriver({ store: 'driver' }),
    room.connectExecutor({ store: 'kiosk' }),
  ])
  const good = createRandomBytes(300_000, 1)
  const first = await driver.broadcast(good, { name: 'site', meta: 'good' })
  await (await kiosk.get(first.id)).prefetch()
  await driver.broadcast(createRandomBytes(300_000, 2), { name: 'site', meta: 'bad' })
  await driver.close()
  const receivedBytes = countReceivedBytes(kiosk)

  const operator = await room.connectDriver({ store: 'operator' })
  const republished = await operator.republish(await operator.get(first.id))

  await expect.poll(async () => (await kiosk.latest('site')).id).toBe(republished.id)
  const latest = await kiosk.latest('site')
  expect([latest.meta, Buffer.compare(await latest.value(), good)]).toEqual(['good', 0])
  expect(countReceivedBytes(kiosk)).toBe(receivedBytes)
  await expect(kiosk.republish(latest)).rejects.toMatchObject({ code: 'not-driver' })

  // The new record owns its pieces: it outlives the source, and a restart.
  const sole = await operator.republish(republished, { keepVersions: 1 })
  await expect(operator.republish(republished)).rejects.toMatchObject({ code: 'expired' })
  await Promise.all([operator.close(), kiosk.close()])
  const restarted = await room.connectDriver({ store: 'operator' })
  expect(Buffer.compare(await (await restarted.get(sole.id)).value(), good)).toBe(0)
})

test('a version that cannot be pinned durably fails with quota, and the previous one stays pinned', async () => {
  const room = await startTestRoom()
  const kioskOptions = { store: 'kiosk', diskBytes: 1_000_000 }
  const [driver, kiosk] = await Promise.all([
    room.connectDriver({ store: 'driver' }),
    room.connectExecutor(kioskOptions),
  ])
  const versions = kiosk.watch('site', { complete: true })
  const bytes = createRandomBytes(600_000, 1)
  const first = await driver.broadcast(bytes, { name: 'site' })
  expect((await versions.next()).value.id).toBe(first.id)

  const second = await driver.broadcast(createRandomBytes(600_000, 2), { name: 'site', keepVersions: 1 })

  await expect(versions.next()).rejects.toMatchObject({ code: 'quota' })
  await expect((await kiosk.get(second.id)).prefetch({ pin: true })).rejects.toMatchObject({ code: 'quota' })
  await Promise.all([driver.close(), kiosk.close()])
  const { value: pinned } = await (await room.connectExecutor(kioskOptions))
    .watch('site', { complete: true })
    .next()
  expect([pinned.id, Buffer.compare(await pinned.value(), bytes)]).toEqual([first.id, 0])
})

/** Publishes two versions of `site`. The first has expired, and each store in `stores` has it pinned. */
async function pinExpiredVersion(room, stores) {
  const driver = await room.connectDriver({ store: 'driver' })
  const { id } = await driver.broadcast(createRandomBytes(100_000, 1), { name: 'site' })
  const meshes = await Promise.all(stores.map((store) => room.connectDriver({ store })))
  const pinned = await Promise.all(meshes.map((mesh) => mesh.get(id)))
  await Promise.all(pinned.map((broadcast) => broadcast.prefetch({ pin: true })))
  const live = await driver.broadcast(createRandomBytes(100_000, 2), { name: 'site', keepVersions: 1 })
  for (const mesh of meshes) await (await mesh.get(live.id)).prefetch()
  return { driver, meshes, pinned, live }
}

test('destroying a name reaches its expired, pinned versions, in a tab that was offline too', async () => {
  const room = await startTestRoom()
  const { driver, meshes, pinned, live } = await pinExpiredVersion(room, ['online', 'offline'])
  const [online, offline] = meshes
  const removals = []
  online.on('removed', (removal) => removals.push(removal))
  await offline.close()

  expect(await driver.destroy('site', { blocking: true })).toMatchObject([{ id: live.id }])

  await expect(online.latest('site')).rejects.toMatchObject({ code: 'destroyed' })
  await expect.poll(() => online.stats().diskBytes).toBe(0)
  await expect(pinned[0].value()).rejects.toMatchObject({ code: 'destroyed' })
  expect(removals).toEqual([live, pinned[0]].map(({ id }) => ({ id, reason: 'destroyed' })))
  expect(await driver.destroy('site')).toEqual([])
  await expect(driver.destroy('other')).rejects.toMatchObject({ code: 'not-found' })

  // The tombstone outlasts the versions that follow it.
  for (const value of ['third', 'fourth']) await driver.broadcast(value, { name: 'site', keepVersions: 1 })
  const returned = await room.connectExecutor({ store: 'offline' })
  await expect.poll(() => returned.stats().diskBytes).toBe(0)
  expect(await (await returned.latest('site')).value()).toBe('fourth')
  await expect(returned.destroy('site')).rejects.toMatchObject({ code: 'not-driver' })
})

test('destroying an expired, pinned version reaches the other tabs that have pinned it', async () => {
  const { meshes, pinned, live } = await pinExpiredVersion(await startTestRoom(), ['first', 'second'])

  await pinned[0].destroy({ blocking: true })

  for (const mesh of meshes) await expect.poll(() => mesh.stats().diskBytes).toBeLessThan(110_000)
  await expect(pinned[1].value()).rejects.toMatchObject({ code: 'destroyed' })
  expect((await meshes[1].latest('site')).id).toBe(live.id)
})
