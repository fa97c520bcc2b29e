import { expect, test } from 'vitest'
import { connect, deleteStore, listStores } from '../../node/src/index.ts'
import { matchError, startTestRoom } from './test-room.ts'

test('every public method rejects invalid arguments, and names the parameter and the value', async () => {
  const room = await startTestRoom()
  const mesh = await room.connectDriver()
  const broadcast = await mesh.broadcast(new Uint8Array(100), { name: 'bytes' })
  const readStream = (...args) =>
    broadcast
      .stream(...args)
      .getReader()
      .read()
  const cases = [
    [() => broadcast.delivered(3), /expected an object with any of executors, departed, signal, received 3/],
    [
      () => broadcast.delivered({ executors: 1.5 }),
      /executors: expected an integer of at least 0, received 1.5/,
    ],
    [() => broadcast.delivered({ departed: 'yes' }), /departed: expected true or false, received "yes"/],
    [() => mesh.broadcast(1, { nmae: 'x' }), /Unknown option "nmae": expected any of name, meta/],
    [() => mesh.broadcast(1, 'name'), /expected an object/],
    [() => mesh.broadcast(1, null), /expected an object.*received null/],
    [() => mesh.broadcast(1, { name: '' }), /name: expected a string that is not empty/],
    [
      () => mesh.broadcast(1, { pieceSize: 12 }),
      /pieceSize: expected an integer from 1024 to 4194304, received 12/,
    ],
    [() => mesh.broadcast(1, { onProgress: 1 }), /onProgress: expected a function, received 1/],
    [() => mesh.broadcast(new Blob([]), { requireMirror: true }), /Missing option mirror/],
    [
      () => mesh.broadcast(new Blob([]), { mirror: 'http://me:secret@127.0.0.1/' }),
      /^(?!.*secret).*or password/,
    ],
    [() => mesh.republish('bytes'), /broadcast: expected a Broadcast, received "bytes"/],
    [() => mesh.republish(broadcast, { name: 'x' }), /Unknown option "name"/],
    [() => readStream(0, 10), /expected an object with any of path, joined, start, end.*received 0/],
    [() => readStream({ start: 2, end: 1 }), /end: expected at least start \(2\), received 1/],
    [() => readStream({ path: 1 }), /path: expected a string, received 1/],
    [() => mesh.on('brodcast', () => {}), /event: expected one of .*"broadcast".*received "brodcast"/],
    [() => mesh.on('broadcast'), /listener: expected a function, received undefined/],
    [() => mesh.get(broadcast), /id: expected the id of a broadcast/],
    [() => mesh.destroy(broadcast), /name: expected a string, received a value of type Object/],
    [() => mesh.latest(), /name: expected a string, received undefined/],
    [() => mesh.latest('bytes', AbortSignal.timeout(1)), /received a value of type AbortSignal/],
    [() => mesh.list({ signal: new AbortController() }), /signal: expected an AbortSignal/],
    [() => mesh.tabs([]), /received a value of type Array/],
    [() => mesh.watch('bytes', () => {}).next(), /received a value of type Function/],
    [() => mesh.watch('bytes', { completed: true }).next(), /Unknown option "completed"/],
    [() => broadcast.value({ copy: 1 }), /copy: expected true or false, received 1/],
    [() => broadcast.prefetch(true), /received true/],
    [() => Object.assign(mesh, { uploadBytesPerSecond: 0 }), /expected a number above 0, received 0/],
    ...['files', 'pieces', 'status', 'listEmptyDirectories', 'confirmMirror', 'unpersist', 'destroy'].map(
      (method) => [() => broadcast[method]({ timeout: 1 }), /Unknown option "timeout"/],
    ),
    [() => connect(), /Missing option tracker/],
    [() => connect(room.tracker.url), /expected an object with any of tracker, key.*directory/],
    [() => connect({ tracker: room.tracker.url, directory: 3 }), /directory: expected a path, received 3/],
    [() => listStores({ dir: 'stores' }), /Unknown option "dir"/],
    [() => deleteStore(), /expected the path of a store/],
    [() => room.connectExecutor({ stores: 'a' }), /Unknown option "stores"/],
    [() => room.connectExecutor({ tracker: undefined }), /tracker/],
    [() => room.connectExecutor({ store: true }), /store: expected a name, or false, received true/],
    [() => room.connectExecutor({ wrapLink: {} }), /wrapLink: expected a function/],
    [() => room.connectExecutor({ iceServers: ['stun:127.0.0.1'] }), /iceServers.0: expected a list of/],
  ]

  for (const [call, message] of cases) {
    await expect(Promise.try(call), String(call)).rejects.toMatchObject(matchError('bad-argument', message))
  }
  expect((await mesh.list()).map(({ id }) => id)).toEqual([broadcast.id])
})

test('an option that is undefined takes its default', async () => {
  const mesh = await (await startTestRoom()).connectDriver({ label: undefined })
  const broadcast = await mesh.broadcast('text', { name: undefined, strategy: undefined, signal: undefined })

  expect([mesh.label, broadcast.strategy, await broadcast.value(undefined)]).toEqual(['', 'mesh', 'text'])
})
