import { createCipheriv, createHash } from 'node:crypto'
import { mkdir, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import sirv from 'sirv'
import { KiB, MiB } from '#protocol'
import { test as base, expect } from '../src/fixtures.ts'
import { serve } from '../src/site.ts'
import { getPeerBytes, getStats, readDigest } from '../src/steps.ts'

const createRandomBytes = (length, seed = 0) =>
  createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16)).update(Buffer.alloc(length))
const computeSha256 = (bytes) => createHash('sha256').update(bytes).digest('hex')

const SKIP_FILE = Symbol()

/** A static server on another origin. It counts what it sends, and `fault` corrupts a request or its response. */
const test = base.extend({
  async mirror({ browserName: _ }, use, info) {
    const directory = info.outputPath('mirror')
    const files = sirv(directory, { dev: true })
    const server = await serve((request, response) => {
      response.setHeader('Access-Control-Allow-Origin', '*')
      response.on('finish', () => {
        mirror.sentBytes += Number(response.getHeader('Content-Length') ?? 0)
      })
      if (mirror.fault?.(request, response) !== SKIP_FILE && !request.destroyed) files(request, response)
    })
    const mirror = {
      sentBytes: 0,
      fault: undefined,
      url: (path) => `http://localhost:${server.port}/${path}`,
      async put(path, bytes) {
        await mkdir(dirname(join(directory, path)), { recursive: true })
        await writeFile(join(directory, path), bytes)
        return computeSha256(bytes)
      },
    }
    await use(mirror)
    await server.close()
  },
})

/** Publishes the mirror's file `model.bin`. */
async function publishModel(driver, mirror, options = {}) {
  const id = await driver.evaluate(
    async (options) => (await mesh.broadcast(await (await fetch(options.mirror)).blob(), options)).id,
    { mirror: mirror.url('model.bin'), requireMirror: true, ...options },
  )
  mirror.sentBytes = 0
  return id
}

test('eight readers that arrive together cost the mirror under 1.5 copies', { tag: '@crowd' }, async ({
  room,
  mirror,
}) => {
  const [driver, readers] = await Promise.all([room.openDriver(), room.openExecutors(8)])
  const sha256 = await mirror.put('model.bin', createRandomBytes(4 * MiB))
  const id = await publishModel(driver, mirror)
  await driver.close()

  expect(await Promise.all(readers.map((tab) => readDigest(tab, id)))).toEqual(readers.map(() => sha256))
  expect(mirror.sentBytes).toBeGreaterThanOrEqual(4 * MiB)
  expect(mirror.sentBytes).toBeLessThan(1.5 * 4 * MiB)
})

test('a folder whose publisher has exited is read by name after the tracker restarts', async ({
  room,
  mirror,
}, info) => {
  const options = { dataDirectory: info.outputPath('tracker') }
  await room.startTracker(options)
  const sizes = { empty: 0, 'model.json': 300, 'shards/große 1.bin': MiB, 'shards/z.txt': 20 }
  const expected = await Promise.all(
    Object.entries(sizes).map(async ([path, size]) => [
      path,
      await mirror.put(`v1/${path}`, createRandomBytes(size, size)),
    ]),
  )
  const driver = await room.openDriver()
  await driver.evaluate(
    async ({ paths, mirror }) => {
      const entries = paths.map(async (path) => [path, await (await fetch(`${mirror}/${path}`)).blob()])
      await mesh.broadcast(tabcast.folder(await Promise.all(entries)), { name: 'model', mirror })
      await mesh.close()
    },
    { paths: Object.keys(sizes), mirror: mirror.url('v1') },
  )
  await room.startTracker(options)

  const reader = await room.openExecutor()
  const copy = await reader.evaluate(async () => {
    const files = await (await mesh.latest('model')).value()
    return Promise.all([...files].map(async ([path, blob]) => [path, await digest(blob)]))
  })
  expect(copy).toEqual(expected)
})

test("with 'central', every reader fetches every piece from the mirror", async ({ room, mirror }) => {
  const [driver, readers] = await Promise.all([room.openDriver(), room.openExecutors(2)])
  const sha256 = await mirror.put('model.bin', createRandomBytes(MiB))
  const id = await publishModel(driver, mirror, { strategy: 'central' })

  for (const reader of readers) {
    expect(await readDigest(reader, id)).toBe(sha256)
    expect(await getPeerBytes(reader)).toBe(0)
  }
  expect(mirror.sentBytes).toBe(2 * MiB)
})

test('a mirror compensates for a slow publisher', async ({ room, mirror }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 32 * KiB }),
    room.openExecutor(),
  ])
  const sha256 = await mirror.put('model.bin', createRandomBytes(2 * MiB))
  expect(await readDigest(reader, await publishModel(driver, mirror))).toBe(sha256)
  expect((await getStats(reader)).receivedBytes.mirror).toBeGreaterThan(MiB)
})

test('a read that waits on a silent mirror switches to a publisher that reconnects', async ({
  room,
  mirror,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor({ stallTimeoutMs: 4000 })])
  const sha256 = await mirror.put('model.bin', createRandomBytes(256 * KiB))
  const id = await publishModel(driver, mirror, { name: 'model' })
  await driver.evaluate(() => mesh.close())
  const requested = new Promise((resolve) => {
    mirror.fault = () => resolve() ?? SKIP_FILE
  })

  // A watcher retries after a stall, so a busy machine does not fail it.
  const read = reader.evaluate(async () => {
    const { value: model } = await mesh.watch('model', { complete: true }).next()
    return [model.id, await digest(await model.value())]
  })
  await requested
  await room.connect(driver)
  expect(await read).toEqual([id, sha256])
})

test('streams that are cancelled one after another, as by seeking, do not count against the mirror', async ({
  room,
  mirror,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor({ stallTimeoutMs: 7000 })])
  const bytes = createRandomBytes(4 * MiB)
  await mirror.put('model.bin', bytes)
  const id = await publishModel(driver, mirror)
  await driver.close()

  // A mirror that had failed this often would get a backoff longer than the stall timeout.
  const starts = Array.from({ length: 8 }, (_, seek) => (7 - seek) * 512 * KiB)
  const firstBytes = await reader.evaluate(
    async ({ id, starts }) => {
      const firstBytes = []
      for (const start of starts) {
        for await (const chunk of (await mesh.get(id)).stream({ start })) {
          firstBytes.push(chunk[0])
          break
        }
      }
      return firstBytes
    },
    { id, starts },
  )
  expect(firstBytes).toEqual(starts.map((start) => bytes[start]))
})

test('a structured value cannot have a mirror', async ({ room, mirror }) => {
  const driver = await room.openDriver()
  const failure = await driver.evaluate(
    (mirror) => getRejection(mesh.broadcast({}, { mirror })),
    mirror.url('value'),
  )
  expect(failure).toMatchObject({ code: 'bad-argument', message: expect.stringContaining('mirror') })
})

// A smaller file would be fetched in one request from a server that ignores Range.
const SIZE = 300 * KiB
const withFault = (fault) => (mirror) => Object.assign(mirror, { fault })

for (const [name, message, injectFault] of [
  [
    'is stale',
    /other bytes/,
    (mirror) => mirror.put('model.bin', createRandomBytes(SIZE).fill(0, 100_000, 100_001)),
  ],
  ['ignores Range', /Range/, withFault((request) => delete request.headers.range)],
  [
    'refuses CORS',
    /Access-Control/,
    withFault((_, response) => response.removeHeader('Access-Control-Allow-Origin')),
  ],
  ['is down', /is down/, withFault((request) => request.destroy())],
  ['never answers', /has sent nothing for 400 ms/, withFault(() => SKIP_FILE)],
  ['lacks the file', /404/, withFault((request) => Object.assign(request, { url: '/gone' }))],
]) {
  test(`a mirror that ${name} gives a clear error, and a peer then gives the right bytes`, async ({
    room,
    mirror,
  }) => {
    const [driver, reader] = await Promise.all([
      room.openDriver(),
      room.openExecutor({ stallTimeoutMs: 800 }),
    ])
    const sha256 = await mirror.put('model.bin', createRandomBytes(SIZE))
    const id = await publishModel(driver, mirror, { pieceSize: 2 * KiB })
    await driver.evaluate(() => mesh.close())
    await injectFault(mirror)

    // On a busy machine a read with this timeout can end before the mirror has been tried.
    const read = () => reader.evaluate((id) => getRejection(mesh.get(id).then((model) => model.value())), id)
    await expect.poll(read).toMatchObject({ code: 'mirror', message: expect.stringMatching(message) })
    await Promise.all([room.connect(driver), room.reload(reader, { stallTimeoutMs: 30_000 })])
    expect(await readDigest(reader, id)).toBe(sha256)
  })
}

test('a folder arrives from a rate-limited mirror whose refusals lack CORS headers', async ({
  room,
  mirror,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const paths = Array.from({ length: 120 }, (_, index) => `${1000 + index}`)
  const digests = await Promise.all(
    paths.map((path, index) => mirror.put(`site/${path}`, createRandomBytes(200, index))),
  )
  await driver.evaluate(
    async ({ paths, mirror }) => {
      const entries = paths.map(async (path) => [path, await (await fetch(`${mirror}/${path}`)).blob()])
      await mesh.broadcast(tabcast.folder(await Promise.all(entries)), {
        name: 'site',
        mirror,
        requireMirror: true,
      })
      await mesh.close()
    },
    { paths, mirror: mirror.url('site') },
  )
  let window = { startMs: 0, requestCount: 0 }
  mirror.fault = (_, response) => {
    if (performance.now() - window.startMs >= 1000) window = { startMs: performance.now(), requestCount: 0 }
    if (++window.requestCount <= 50) return undefined
    response.removeHeader('Access-Control-Allow-Origin')
    response.writeHead(429).end()
    return SKIP_FILE
  }

  const received = await reader.evaluate(async () => {
    const files = await (await mesh.latest('site')).value()
    return Promise.all([...files.values()].map((blob) => digest(blob)))
  })

  expect(received).toEqual(digests)
})
