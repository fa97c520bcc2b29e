import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { DATA, fetchDataPackage, TestCdn } from '#harness'
import { buildExecutorApp } from '../../../scripts/size-report.ts'
import { test as base, expect } from '../src/fixtures.ts'
import { getDataUrl } from '../src/site.ts'
import { getStats } from '../src/steps.ts'

const WORKER_URL = '/dist/browser/tabcast-sw.js'

const test = base.extend({
  async cdn({ browserName: _ }, use) {
    await using cdn = await TestCdn.start()
    await use(cdn)
  },
})

/** Publishes the CDN's files, with the CDN as their mirror. */
async function publishSite(room, cdn) {
  const driver = await room.openDriver()
  await driver.evaluate(
    async ({ baseUrl, paths }) => {
      const entries = paths.map(async (path) => [path, await (await fetch(baseUrl + path)).blob()])
      await mesh.broadcast(tabcast.folder(await Promise.all(entries)), {
        name: 'site',
        mirror: baseUrl,
        requireMirror: true,
      })
    },
    { baseUrl: cdn.baseUrl, paths: [...cdn.files.keys()] },
  )
  return driver
}

/** Waits for the record and the manifest first, so that a loaded machine does not send requests to the network. */
async function openVisitor(room, { baseUrl }) {
  const visitor = await room.openExecutor()
  await visitor.evaluate(
    async ({ baseUrl, workerUrl }) => {
      const { interceptRequests } = await import('/dist/browser/sw.js')
      await navigator.serviceWorker.register(workerUrl, { scope: '/' })
      await (await mesh.latest('site')).files()
      globalThis.stopIntercepting = await interceptRequests({ mesh, name: 'site', baseUrl })
    },
    { baseUrl, workerUrl: WORKER_URL },
  )
  return visitor
}

test("face-api's own loader gets a model from the CDN, and a second visitor gets it from the first", async ({
  room,
  cdn,
}) => {
  const directory = join(await fetchDataPackage(DATA.faceApi), 'model')
  for (const path of ['tiny_face_detector_model.bin', 'tiny_face_detector_model-weights_manifest.json'])
    cdn.files.set(path, await readFile(join(directory, path)))
  const detectFaceScores = (tab, modelUrl) =>
    tab.evaluate(
      async ({ packageUrl, modelUrl }) => {
        const faceapi = await import(`${packageUrl}dist/face-api.esm.js`)
        await faceapi.tf.setBackend('cpu')
        await faceapi.nets.tinyFaceDetector.loadFromUri(modelUrl)
        const photo = await faceapi.fetchImage(`${packageUrl}demo/sample1.jpg`)
        return (await faceapi.nets.tinyFaceDetector.locateFaces(photo, { inputSize: 224 })).map(
          ({ score }) => score,
        )
      },
      { packageUrl: getDataUrl(DATA.faceApi, ''), modelUrl },
    )
  const driver = await publishSite(room, cdn)
  const expectedScores = await detectFaceScores(driver, cdn.baseUrl)
  expect(expectedScores.length).toBeGreaterThan(0)

  const first = await openVisitor(room, cdn)
  await driver.close()
  expect(await detectFaceScores(first, cdn.baseUrl)).toEqual(expectedScores)
  expect((await getStats(first)).receivedBytes.mirror).toBeGreaterThan(150_000)
  cdn.files.clear()
  expect(await detectFaceScores(await openVisitor(room, cdn), cdn.baseUrl)).toEqual(expectedScores)
})

test("a page's images and workers are served from the room, and other requests from the network", async ({
  room,
  cdn,
  context,
}) => {
  const createSvg = (width) =>
    Buffer.from(`<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="9"/>`)
  cdn.files.set('a.svg', createSvg(9)).set('a.txt', Buffer.from('room'))
  await publishSite(room, cdn)
  const visitor = await openVisitor(room, cdn)
  cdn.files
    .set('a.svg', createSvg(1))
    .set('a.txt', Buffer.from('network'))
    .set('b.txt', Buffer.from('network'))
  const fetchText = (path, tab = visitor) =>
    tab.evaluate(async (url) => (await fetch(url)).text(), cdn.baseUrl + path)

  expect([await fetchText('a.txt'), await fetchText('b.txt'), await fetchText('a.txt?v=2')]).toEqual([
    'room',
    'network',
    'network',
  ])
  expect(await fetchText('a.txt', await room.openPage())).toBe('network')
  const [imageWidth, workerText] = await visitor.evaluate(async (baseUrl) => {
    const image = Object.assign(new Image(), { src: `${baseUrl}a.svg` })
    await image.decode()
    const source = `fetch('${baseUrl}a.txt').then((response) => response.text()).then(postMessage)`
    const worker = new Worker(URL.createObjectURL(new Blob([source])))
    return [
      image.naturalWidth,
      await new Promise((resolve) => worker.addEventListener('message', ({ data }) => resolve(data))),
    ]
  }, cdn.baseUrl)
  expect([imageWidth, workerText]).toEqual([9, 'room'])

  const session = await context.newCDPSession(visitor)
  await session.send('ServiceWorker.enable')
  await session.send('ServiceWorker.stopAllWorkers')
  await expect.poll(() => fetchText('a.txt')).toBe('room')
  await visitor.evaluate(() => stopIntercepting())
  expect(await fetchText('a.txt')).toBe('network')
})

test('with the worker of Tabcast 0.1, it rejects and names the fix', async ({ room, context }) => {
  const path = fileURLToPath(new URL('service-worker-0.1.txt', import.meta.url))
  await context.route('**/old-sw.js', (route) => route.fulfill({ contentType: 'text/javascript', path }))
  const failure = await (await room.openExecutor()).evaluate(async () => {
    const { interceptRequests } = await import('/dist/browser/sw.js')
    await navigator.serviceWorker.register('/old-sw.js')
    return getRejection(interceptRequests({ mesh, name: 'site', baseUrl: '/files/' }))
  })
  expect(failure).toMatchObject({ code: 'unavailable', message: expect.stringContaining('Copy the current') })
})

test("an executor's Vite build that does not use createFetch contains none of it", async () => {
  const { initial, lazy } = await buildExecutorApp(
    fileURLToPath(new URL('../../../dist/browser/tabcast.js', import.meta.url)),
  )
  const code = [...initial, ...lazy].map((chunk) => chunk.code).join()
  expect(['If-Range', 'Accept-Ranges', 'application/wasm'].filter((marker) => code.includes(marker))).toEqual(
    [],
  )
})
