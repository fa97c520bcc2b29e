import { MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { serve } from '../src/site.ts'
import { publishBytes } from '../src/steps.ts'

/** Defines `startWorker(task)` in `page`. It returns a promise of the task's result, with the worker as a property. */
const defineStartWorker = (page) =>
  page.evaluate(async () => {
    const url = new URL('/dist/browser/worker.js', location.href)
    const { exposeMesh } = await import(url)
    globalThis.startWorker = (task, argument) => {
      const source = `
        import { connectToPage } from '${url}'
        let messageCount = 0
        onmessage = () => messageCount++
        const result = await (${task})(await connectToPage(), ${JSON.stringify(argument)}).catch(({ code, message }) => ({ code, message }))
        postMessage(messageCount === 0 ? result : 'The app received a message of the library')`
      const worker = new Worker(URL.createObjectURL(new Blob([source], { type: 'text/javascript' })), {
        type: 'module',
      })
      const result = new Promise((resolve, reject) => {
        worker.onmessage = ({ data }) => resolve(data)
        worker.onerror = ({ message }) => reject(new Error(message))
      })
      exposeMesh(mesh, worker)
      return Object.assign(result, { worker })
    }
  })

test('workers decode a value and a file, and shared: true names the missing isolation', async ({ room }) => {
  const [driver, executor] = await Promise.all([room.openDriver(), room.openExecutor()])
  await defineStartWorker(executor)
  await driver.evaluate(async () => {
    await mesh.broadcast(new Map(Array.from({ length: 20_000 }, (_, row) => [row, { row }])), {
      name: 'table',
    })
    await mesh.broadcast(new File(['content'], 'a.txt'), { name: 'file' })
    await mesh.broadcast(new Uint8Array(4), { name: 'bytes' })
  })
  const results = await executor.evaluate(() => {
    const task = async (mesh) => {
      const table = await (await mesh.latest('table')).value()
      const file = await (await mesh.latest('file')).value()
      const error = await (await mesh.latest('bytes')).value({ shared: true }).catch(({ message }) => message)
      return [table.size, table.get(19_999), file.name, await file.text(), error]
    }
    return Promise.all([startWorker(task), startWorker(task)])
  })
  const expected = [
    20_000,
    { row: 19_999 },
    'a.txt',
    'content',
    expect.stringContaining('cross-origin isolation'),
  ]
  expect(results).toEqual([expected, expected])
})

test('in an isolated page, workers share one buffer, and terminating a worker ends its read', async ({
  room,
}) => {
  const isolatedSite = await serve(async (request, response) => {
    const upstream = await fetch(room.origin + request.url)
    response.writeHead(upstream.status, {
      'Content-Type': upstream.headers.get('Content-Type') ?? 'text/plain',
      'Cross-Origin-Opener-Policy': 'same-origin',
      'Cross-Origin-Embedder-Policy': 'require-corp',
    })
    response.end(await upstream.bytes())
  })
  await using _cleanup = { [Symbol.asyncDispose]: isolatedSite.close }
  const origin = `http://localhost:${isolatedSite.port}`
  const [driver, executor] = await Promise.all([room.openDriver(), room.openExecutor({ origin })])
  await defineStartWorker(executor)
  const { id, sha256 } = await publishBytes(driver, 3 * MiB)
  const actual = await executor.evaluate(async (id) => {
    const task = async (mesh, id) => (await mesh.get(id)).value({ shared: true })
    const [first, second] = [await startWorker(task, id), await startWorker(task, id)]
    const sha256 = await digest(first.slice())
    first[0] ^= 1
    return { sha256, isSameMemory: first[0] === second[0] }
  }, id)
  expect(actual).toEqual({ sha256, isSameMemory: true })

  await driver.evaluate(() => Object.assign(mesh, { uploadBytesPerSecond: 20_000 }) && undefined)
  const slow = await publishBytes(driver, 4 * MiB)
  const isReading = () =>
    driver.evaluate(
      async (id) => (await (await mesh.get(id)).status()).holders.some(({ reading }) => reading),
      slow.id,
    )
  await executor.evaluate((id) => {
    globalThis.worker = startWorker(async (mesh, id) => (await mesh.get(id)).value(), id).worker
  }, slow.id)
  await expect.poll(isReading).toBe(true)
  await executor.evaluate(() => worker.terminate())
  await expect.poll(isReading).toBe(false)
})
