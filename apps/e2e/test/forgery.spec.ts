import { TestTab } from '#harness'
import { createRoom } from '#protocol'
import { expect, test } from '../src/fixtures.ts'

test('a tab ignores forged, foreign and replayed statements, even from the tracker', async ({ room }) => {
  const reader = await room.openPage()
  let inject = (_texts) => {}
  await reader.routeWebSocket(/tabcast/, (socket) => {
    socket.connectToServer()
    inject = (texts) => socket.send(`42${JSON.stringify(['statements', texts])}`)
  })
  await room.reload(reader)
  const publisher = await room.openDriver()
  const forger = await new TestTab(room.trackerUrl, room.keys.executorKey).join()
  const otherRoomDriver = new TestTab(room.trackerUrl, createRoom().driverKey, { autoConnect: false })
  const publish = (name, value, keepVersions) =>
    publisher.evaluate(
      async ([value, options]) => (await mesh.broadcast(value.repeat(1000), options)).id,
      [value, { name, keepVersions }],
    )
  const remove = (method, id) =>
    publisher.evaluate(async ([method, id]) => (await mesh.get(id))[method]({ blocking: true }), [method, id])

  // The forger records a version that expires, one that is superseded, an unpersist, and a record that is destroyed.
  await publish('config', 'expired')
  await publish('config', 'superseded')
  const id = await publish('config', 'current', 2)
  await remove('unpersist', id)
  await remove('destroy', await publish('destroyed', 'destroyed'))
  await reader.evaluate(async (id) => (await mesh.get(id)).prefetch(), id)
  await forger.sync()
  const getState = () =>
    reader.evaluate(async () => ({
      latest: (await mesh.latest('config')).id,
      listed: (await mesh.list()).filter(({ name }) => name !== 'marker').map(({ id }) => id),
      receivedBytes: mesh.stats().receivedBytes,
    }))
  const before = await getState()
  expect(before).toMatchObject({ latest: id, listed: [expect.any(String), id] })

  const future = 2 * Date.now()
  const forgeries = [
    { nameHash: forger.keyring.hashName('config'), version: future, floor: future },
    { type: 'tombstone', id },
    { type: 'unpersist', id, epoch: future },
  ].flatMap((fields) => [
    forger.sign(fields),
    otherRoomDriver.sign(fields),
    otherRoomDriver.sign({ ...fields, room: forger.keyring.room }),
  ])
  const replays = forger.getEvents('statements').flat().reverse()
  expect(replays).toHaveLength(6)
  inject([...forgeries.map(({ text }) => text), ...replays, 'not base64!'])
  // A tab processes statements in order, so once it has this one it has processed the injected ones.
  await publish('marker', 'marker')
  await reader.evaluate(() => mesh.latest('marker').then(() => {}))

  expect(await reader.evaluate(async (id) => (await mesh.get(id)).value(), id)).toBe('current'.repeat(1000))
  expect(await getState()).toEqual(before)
})
