import { gzipSync } from 'node:zlib'
import { describe, expect, test, vi } from 'vitest'
import { folder } from '#pieces'
import { KiB, MiB } from '#protocol'
import { TrackerManifestStore } from '../src/replica/tracker-manifest-store.ts'
import { startTestMirror } from './test-mirror.ts'
import { collectWarnings, createRandomBytes, matchError, startTestRoom } from './test-room.ts'

const createFiles = (count, size) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, index) => [`f ${index}`, createRandomBytes(size + index, index)]),
  )
const toFolder = (files) => folder(Object.entries(files).map(([path, bytes]) => [path, new Blob([bytes])]))

/** Publishes `files` as a mirrored folder. */
async function publishMirrored(files, { persistent = true } = {}) {
  const [room, mirror] = await Promise.all([startTestRoom({ persistent }), startTestMirror({ ...files })])
  const driver = await room.connectDriver()
  const options = { name: 'site', mirror: mirror.url, requireMirror: true }
  const broadcast = await driver.broadcast(toFolder(files), options)
  Object.assign(mirror, { requests: [], sentBytes: 0 })
  return { room, mirror, driver, broadcast, options }
}

async function expectFiles(broadcast, files) {
  const received = await broadcast.value()
  expect(received.size).toBe(Object.keys(files).length)
  for (const [path, blob] of received) expect(Buffer.compare(await blob.bytes(), files[path]), path).toBe(0)
}

/** Returns the mirror of `files`, and a function that reads them with no other source. */
async function prepareMirrorRead(files, stallTimeoutMs = 20_000) {
  const { room, mirror, driver } = await publishMirrored(files)
  await driver.close()
  const broadcast = await (await room.connectExecutor({ stallTimeoutMs })).latest('site')
  return { mirror, broadcast, readFiles: () => expectFiles(broadcast, files) }
}

/** The first attempts may stall before the mirror has responded, if the machine is busy. */
const expectReadError = (broadcast, message) =>
  expect
    .poll(() => broadcast.value().catch(({ name, code, message }) => ({ name, code, message })), {
      timeout: 15_000,
    })
    .toEqual(matchError('mirror', message))

describe('reading', () => {
  test('300 small files arrive from a server that allows 50 requests a second, each fetched once', async () => {
    const files = createFiles(300, 200)
    const { mirror, readFiles } = await prepareMirrorRead(files)
    let window = { startMs: 0, count: 0 }
    let refusalCount = 0
    mirror.intercept = (_, response) => {
      if (performance.now() - window.startMs >= 1000) window = { startMs: performance.now(), count: 0 }
      return ++window.count > 50 && ++refusalCount && response.writeHead(429, { 'Retry-After': '1' }).end()
    }

    await readFiles()

    expect(mirror.sentBytes).toBe(Object.values(files).reduce((sum, { length }) => sum + length, 0))
    expect(refusalCount).toBeLessThan(100)
  })

  test.each([
    ['seconds', () => '1'],
    ['a date', () => new Date(Date.now() + 2000).toUTCString()],
  ])('no request is sent before Retry-After in %s', async (_, getRetryAfter) => {
    const { mirror, readFiles } = await prepareMirrorRead(createFiles(1, 5000))
    mirror.intercept = (_, response) =>
      mirror.requests.length === 1 && response.writeHead(503, { 'Retry-After': getRetryAfter() }).end()

    await readFiles()

    expect(mirror.requests[1].timestampMs - mirror.requests[0].timestampMs).toBeGreaterThan(950)
  })

  test('a Retry-After beyond the stall timeout is honoured, and named in the error', async () => {
    const { mirror, broadcast } = await prepareMirrorRead(createFiles(1, 5000), 700)
    mirror.intercept = (_, response) => response.writeHead(429, { 'Retry-After': '120' }).end()

    await expectReadError(broadcast, /status 429 \(Retry-After: 120\)/)
    expect(mirror.requests).toHaveLength(1)
  })

  test('concurrency falls to what the server accepts', async () => {
    const { mirror, readFiles } = await prepareMirrorRead(createFiles(60, 200))
    let [activeCount, refusalCount] = [0, 0]
    mirror.intercept = (request, response, path) => {
      if (activeCount >= 6) return ++refusalCount && response.writeHead(429).end()
      activeCount++
      return setTimeout(() => activeCount-- && mirror.serveFile(request, response, mirror.files[path]), 20)
    }

    await readFiles()

    expect(refusalCount).toBeLessThan(30)
  })

  test('the files of a piece that have arrived are kept when another fails', async () => {
    const files = createFiles(10, 400)
    const { mirror, readFiles } = await prepareMirrorRead(files)
    const countRequests = (path) => mirror.requests.filter((request) => request.path === path).length
    mirror.intercept = (_, response, path) =>
      path === 'f 9' && countRequests(path) === 1 && response.writeHead(404).end()

    await readFiles()

    expect(Object.keys(files).map(countRequests)).toEqual([...Array(9).fill(1), 2])
  })

  test("a redirect's target is reused until it expires", async () => {
    const files = createFiles(1, 4 * MiB)
    const { mirror, readFiles } = await prepareMirrorRead(files)
    let [signature, useCount] = [0, 0]
    mirror.intercept = (request, response, path) => {
      if (path === 'f 0') return response.writeHead(302, { Location: `/signed/${signature}` }).end()
      if (path !== `signed/${signature}`) return response.writeHead(403).end()
      if (++useCount === 3) signature++
      return mirror.serveFile(request, response, files['f 0'])
    }

    await readFiles()

    expect(signature).toBe(1)
    expect(mirror.requests.filter(({ path }) => path === 'f 0').length).toBeLessThan(useCount - 1)
  })

  test.each([
    ['rounds ranges down to 64 KiB', (first, last) => `bytes=${first - (first % (64 * KiB))}-${last}`],
    ['sends at most 50 kB of a range', (first, last) => `bytes=${first}-${Math.min(last, first + 50_000)}`],
  ])('a cache that %s is usable', async (_, rewriteRange) => {
    const { mirror, readFiles } = await prepareMirrorRead(createFiles(1, MiB))
    mirror.intercept = ({ headers }) => {
      const [, first, last] = /(\d+)-(\d*)/.exec(headers.range)
      headers.range = rewriteRange(Number(first), Number(last || MiB))
    }
    await readFiles()
  })

  test('a response that breaks off is resumed where it stopped', async () => {
    const files = createFiles(1, 10_000)
    const { mirror, readFiles } = await prepareMirrorRead(files)
    mirror.intercept = (_, response) =>
      mirror.requests.length === 1 &&
      response.writeHead(200, { 'Content-Length': 10_000 }).write(files['f 0'].subarray(0, 4000), () => {
        setTimeout(() => response.destroy(), 200)
      }) !== undefined

    await readFiles()

    expect(mirror.sentBytes).toBe(6000)
  })

  const serveGzipped = (mirror) => (request, response, path) =>
    mirror.serveFile(request, response.setHeader('Content-Encoding', 'gzip'), gzipSync(mirror.files[path]))

  test('small files that are stored gzipped arrive, though pieces end inside them', async () => {
    const { mirror, readFiles } = await prepareMirrorRead(createFiles(12, 100 * KiB))
    mirror.intercept = serveGzipped(mirror)
    await readFiles()
  })

  const respondWith = (status, headers) => () => (_, response) =>
    response.writeHead(status, headers).end('<p>Hello')

  test.each([
    ['stores a large file gzipped', MiB, serveGzipped, /Content-Encoding: gzip/],
    [
      'sends another range',
      MiB,
      respondWith(206, { 'Content-Range': `bytes 7-7/${MiB}` }),
      /Content-Range: bytes 7-7/,
    ],
    [
      'has a file of another size',
      MiB,
      respondWith(206, { 'Content-Range': 'bytes 0-7/8' }),
      /has 8 bytes, expected 1048576/,
    ],
    [
      'sends its fallback page',
      5000,
      respondWith(200, { 'Content-Type': 'text/html' }),
      /8 bytes of type text\/html, expected 5000/,
    ],
  ])('the error for a mirror that %s says so', async (_, size, createInterceptor, message) => {
    const { mirror, broadcast } = await prepareMirrorRead(createFiles(1, size), 500)
    mirror.intercept = createInterceptor(mirror)
    await expectReadError(broadcast, message)
  })
})

describe('publishing', () => {
  test.each([
    ['lacks a file', () => undefined, /f%2070 responds with status 404/],
    [
      'has a longer file',
      (bytes) => Buffer.concat([bytes, Buffer.of(0)]),
      /f%2070 has 3071 bytes, expected 3070/,
    ],
    ['has a shorter file', (bytes) => bytes.subarray(1), /f%2070 has fewer than the published 3070 bytes/],
    ['has the previous file, of the same size', (_, previous) => previous, /holds other bytes/],
  ])('requireMirror publishes nothing if the mirror %s', async (_, corrupt, message) => {
    const files = createFiles(120, 3000)
    const { mirror, driver, broadcast, options } = await publishMirrored(files)
    const changed = createRandomBytes(3070, 255)
    mirror.files['f 70'] = corrupt(changed, files['f 70'])
    const before = driver.stats()

    await expect(driver.broadcast(toFolder({ ...files, 'f 70': changed }), options)).rejects.toMatchObject(
      matchError('mirror', message),
    )

    expect((await driver.list()).map(({ id }) => id)).toEqual([broadcast.id])
    expect(driver.stats()).toEqual(before)
  })

  test('without requireMirror a failed check is a warning', async () => {
    const [room, mirror] = await Promise.all([startTestRoom(), startTestMirror()])
    const driver = await room.connectDriver()
    const warnings = collectWarnings(driver)

    await driver.broadcast(createRandomBytes(5000), { mirror: `${mirror.url}model.bin?signature=secret` })

    await expect
      .poll(() => warnings)
      .toMatchObject([matchError('mirror', /model.bin responds with status 404/)])
  })

  test('broadcast() resolves with a warning if the manifest upload fails, and the next sync uploads it', async () => {
    const files = createFiles(1, 50_000)
    const [room, mirror] = await Promise.all([startTestRoom({ persistent: true }), startTestMirror(files)])
    const driver = await room.connectDriver({ store: 'driver' })
    const warnings = collectWarnings(driver)
    const upload = vi
      .spyOn(TrackerManifestStore.prototype, 'upload')
      .mockRejectedValueOnce(new Error('No space'))

    const { id } = await driver.broadcast(toFolder(files), { mirror: mirror.url })
    await expect
      .poll(() => warnings)
      .toMatchObject([{ message: expect.stringMatching(/is published.*No space/) }])

    await driver.close()
    const restarted = await room.connectDriver({ store: 'driver' })
    await expect.poll(() => upload.mock.settledResults[1]?.type).toBe('fulfilled')
    await restarted.close()
    upload.mockRestore()
    await expectFiles(await (await room.connectExecutor()).get(id), files)
  })

  test('confirmMirror() resolves only while the mirror has the files', async () => {
    const { room, mirror, broadcast } = await publishMirrored(createFiles(3, 20_000))
    await broadcast.confirmMirror()
    expect(mirror.requests).toEqual([])

    delete mirror.files['f 1']
    const elsewhere = await (await room.connectDriver()).get(broadcast.id)
    await expect(elsewhere.confirmMirror()).rejects.toMatchObject(matchError('mirror', /404/))
  })

  test('confirmMirror() rejects if the tracker keeps no records', async () => {
    const { broadcast } = await publishMirrored(createFiles(1, 5000), { persistent: false })
    await expect(broadcast.confirmMirror()).rejects.toMatchObject(matchError('refused', /only in memory/))
  })

  test('republish() keeps the mirror only if it still has the files', async () => {
    const files = createFiles(1, 50_000)
    const { mirror, driver, broadcast } = await publishMirrored(files)
    const warnings = collectWarnings(driver)
    await (await driver.republish(broadcast)).confirmMirror()

    mirror.files['f 0'] = createRandomBytes(50_000, 9)
    const republished = await driver.republish(broadcast)

    await expect(republished.confirmMirror()).rejects.toMatchObject(matchError('mirror', /has no mirror/))
    expect(warnings).toMatchObject([matchError('mirror', /republished without its mirror.*other bytes/)])
  })
})

describe('unpersist() without the publisher', () => {
  async function prepareUnpersist(files) {
    const { room, mirror, driver, broadcast } = await publishMirrored(files)
    await driver.close()
    const secondDriver = await room.connectDriver()
    const copy = await secondDriver.get(broadcast.id)
    await copy.prefetch()
    await expect.poll(async () => (await copy.status()).holders).toMatchObject([{ publisher: false }])
    return { mirror, secondDriver, copy }
  }

  test('succeeds if the mirror has every piece', async () => {
    const files = createFiles(2, 100_000)
    const { secondDriver, copy } = await prepareUnpersist(files)

    await copy.unpersist({ blocking: true })

    expect(secondDriver.stats().memoryBytes).toBe(0)
    await expectFiles(copy, files)
  })

  test('is refused if one byte on the mirror is stale', async () => {
    const files = createFiles(1, 2 * MiB)
    const { mirror, copy } = await prepareUnpersist(files)
    mirror.files['f 0'] = files['f 0'].with(777_777, ~files['f 0'][777_777])

    await expect(copy.unpersist()).rejects.toMatchObject(matchError('unavailable', /only ones.*other bytes/))
    await expectFiles(copy, files)
  })

  test('is refused if the tracker lacks the manifest', async () => {
    const upload = vi.spyOn(TrackerManifestStore.prototype, 'upload').mockResolvedValue()
    const files = createFiles(1, 50_000)
    const { room, driver, broadcast } = await publishMirrored(files)
    upload.mockRestore()
    const copy = await (await room.connectDriver()).get(broadcast.id)
    await copy.prefetch()
    await driver.close()
    await expect.poll(async () => (await copy.status()).holders).toHaveLength(1)

    await expect(copy.unpersist()).rejects.toMatchObject(matchError('unavailable', /lacks the manifest/))
    await expectFiles(copy, files)
  })
})
