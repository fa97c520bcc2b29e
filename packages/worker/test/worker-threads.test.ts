import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { MessageChannel, Worker } from 'node:worker_threads'
import { afterAll, expect, onTestFinished, test } from 'vitest'
import { MiB } from '#protocol'
import { startTracker } from '#tracker'
import { connect, createRoom, folder } from '../../node/src/index.ts'
import { connectToPage, exposeMesh } from '../src/index.ts'

const tracker = await startTracker({ port: 0, host: '127.0.0.1', stun: false })
const { driverKey, executorKey } = createRoom()
const openMesh = (key) => connect({ tracker: tracker.url, key, store: false })
const [driver, executor] = await Promise.all([openMesh(driverKey), openMesh(executorKey)])

function startThread(mesh) {
  const worker = new Worker(new URL('thread.ts', import.meta.url))
  const stop = exposeMesh(mesh, worker)
  const evaluate = async (callback, argument) => {
    const { port1, port2 } = new MessageChannel()
    worker.postMessage({ source: String(callback), argument, port: port2 }, [port2])
    return (await once(port1, 'message'))[0]
  }
  return { worker, stop, evaluate }
}

const threads = [startThread(executor), startThread(executor)]
const [{ evaluate }] = threads
const createBytes = (length) => new Uint8Array(randomBytes(length))
const expectErrorCode = (promise, code) =>
  expect(promise).resolves.toMatchObject({ isTabcastError: true, code })

afterAll(async () => {
  await Promise.all(threads.map(({ worker }) => worker.terminate()))
  await Promise.all([driver.close(), executor.close()])
  await tracker.close()
})

test('each kind of value is decoded in the worker, and shared by its readers', async () => {
  const values = [new Map([['when', new Date(5)]]), Float32Array.of(1, 2), 'text', new ArrayBuffer(0)]
  for (const value of values) {
    const { id } = await driver.broadcast(value, { meta: { rowCount: 1 } })
    const actual = await evaluate(async (mesh, id) => {
      const broadcast = await mesh.get(id)
      const [value, second] = await Promise.all([broadcast.value(), (await mesh.get(id)).value()])
      return {
        value,
        meta: broadcast.meta,
        isShared: value === second && value === (await broadcast.value()),
      }
    }, id)
    expect(actual).toEqual({ value, meta: { rowCount: 1 }, isShared: true })
  }

  await driver.broadcast(folder([['a/b.txt', new Blob(['hello'], { type: 'text/plain' })]]), {
    name: 'folder',
  })
  await driver.broadcast({ file: new File(['nested'], 'c.txt') }, { name: 'nested' })
  const actual = await evaluate(async (mesh) => {
    const broadcast = await mesh.latest('folder')
    const blob = (await broadcast.value()).get('a/b.txt')
    const { file } = await (await mesh.latest('nested')).value()
    const range = await new Response(broadcast.stream({ path: 'a/b.txt', start: 1, end: 3 })).text()
    return [
      await blob.text(),
      blob.type,
      range,
      (await broadcast.files())[0].path,
      file.name,
      await file.text(),
    ]
  })
  expect(actual).toEqual(['hello', 'text/plain', 'el', 'a/b.txt', 'c.txt', 'nested'])
})

test('two workers fetch one copy, report progress, and share one buffer', async () => {
  const bytes = createBytes(3 * MiB)
  const { id } = await driver.broadcast(bytes)
  const getReceivedBytes = () =>
    executor.stats().receivedBytes.direct + executor.stats().receivedBytes.relayed
  const previousBytes = getReceivedBytes()
  const readShared = async (mesh, id) => {
    const progress = []
    const value = await (await mesh.get(id)).value({
      shared: true,
      onProgress: ({ bytes }) => progress.push(bytes),
    })
    return { value, lastProgress: progress.at(-1) }
  }
  const [first, second] = await Promise.all(threads.map((thread) => thread.evaluate(readShared, id)))

  expect([Buffer.compare(first.value, bytes), first.lastProgress, second.lastProgress]).toEqual([
    0,
    3 * MiB,
    3 * MiB,
  ])
  expect(getReceivedBytes() - previousBytes).toBeLessThan(1.5 * bytes.length)
  first.value[0] ^= 1
  expect(second.value[0]).toBe(bytes[0] ^ 1)
  const copy = await evaluate(async (mesh, id) => (await mesh.get(id)).value({ copy: true }), id)
  expect(Buffer.compare(copy, bytes)).toBe(0)
})

test('an abort in the worker ends the read in the page, and a destroy fails reads and cached values', async () => {
  const cached = await driver.broadcast({ rowCount: 1 })
  const slow = await driver.broadcast(createBytes(2 * MiB))
  driver.uploadBytesPerSecond = 50_000
  onTestFinished(() => {
    driver.uploadBytesPerSecond = Number.POSITIVE_INFINITY
  })
  const isReading = async () => (await slow.status()).holders.some(({ reading }) => reading)
  const readValue = async (mesh, id) => {
    globalThis.controller = new AbortController()
    return (await mesh.get(id)).value({ signal: controller.signal })
  }

  const aborted = evaluate(readValue, slow.id)
  await expect.poll(isReading, { timeout: 10_000 }).toBe(true)
  await evaluate(async () => controller.abort(new Error('enough')))
  expect(await aborted).toMatchObject({ message: 'enough' })
  await expect.poll(isReading, { timeout: 10_000 }).toBe(false)

  await evaluate(async (mesh, id) => {
    globalThis.broadcast = await mesh.get(id)
    globalThis.value = await broadcast.value()
  }, cached.id)
  const destroyed = evaluate(readValue, slow.id)
  await expect.poll(isReading, { timeout: 10_000 }).toBe(true)
  await Promise.all([slow.destroy(), cached.destroy({ blocking: true })])
  await expectErrorCode(destroyed, 'destroyed')
  await expectErrorCode(
    evaluate(async () => broadcast.value()),
    'destroyed',
  )
})

test('watch yields versions, and sendMessage reaches the driver from the tab', async () => {
  const message = new Promise((resolve) => driver.on('message', resolve))
  await driver.broadcast(1, { name: 'counter' })
  const versions = evaluate(async (mesh, driverId) => {
    const values = []
    for await (const broadcast of mesh.watch('counter')) {
      if (values.push(await broadcast.value()) === 2) return values
      await mesh.sendMessage(driverId, { tabId: mesh.tabId, blob: new Blob(['result']) })
    }
  }, driver.tabId)
  expect(await message).toMatchObject({
    from: { id: executor.tabId },
    value: { tabId: executor.tabId },
  })
  expect(await (await message).value.blob.text()).toBe('result')
  await driver.broadcast(2, { name: 'counter' })
  expect(await versions).toEqual([1, 2])
})

test('invalid calls are rejected with their cause', async () => {
  const { id } = await driver.broadcast({})
  for (const options of [{ shared: true }, { shard: true }, { copy: 1 }]) {
    await expectErrorCode(
      evaluate(async (mesh, [id, options]) => (await mesh.get(id)).value(options), [id, options]),
      'bad-argument',
    )
  }
  await expectErrorCode(
    evaluate(async (mesh) => mesh.latest(() => {})),
    'bad-argument',
  )
  await expectErrorCode(
    evaluate(async (mesh, id) => (await mesh.get(id)).destroy(), id),
    'not-driver',
  )
  await expectErrorCode(
    evaluate(async (mesh) => mesh.sendMessage(mesh.tabId, new (class Row {})())),
    'unserializable',
  )
  await expect(connectToPage()).rejects.toMatchObject({ code: 'bad-argument' })
  expect(() => exposeMesh(Promise.resolve(executor), threads[0].worker)).toThrow(/mesh: expected.*Promise/)
})

test("after the page stops exposing its mesh, pending and later calls reject with 'closed'", async () => {
  const thread = startThread(executor)
  onTestFinished(() => thread.worker.terminate())
  const pending = thread.evaluate(async (mesh) => mesh.watch('never').next())
  await thread.evaluate(async (mesh) => (await mesh.list()).length)
  thread.stop()
  await expectErrorCode(pending, 'closed')
  await expectErrorCode(
    thread.evaluate(async (mesh) => mesh.list()),
    'closed',
  )
})

test('a worker thread exits by itself once its calls have finished', async () => {
  const source = `
    import { connectToPage } from ${JSON.stringify(new URL('../src/index.ts', import.meta.url))}
    process.exitCode = await (await (await connectToPage()).latest('exit code')).value()`
  const worker = new Worker(new URL(`data:text/javascript,${encodeURIComponent(source)}`))
  exposeMesh(executor, worker)
  await driver.broadcast(7, { name: 'exit code' })
  expect(await once(worker, 'exit')).toEqual([7])
})
