import { createHash } from 'node:crypto'
import { readdir, readFile } from 'node:fs/promises'
import { fileURLToPath } from 'node:url'
import { unzipSync } from 'fflate'
import { DATA, fetchDataPackage } from '#harness'
import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getDataUrl } from '../src/site.ts'
import { getStats, publishBytes } from '../src/steps.ts'

const WORKER_URL = '/dist/browser/tabcast-sw.js'
const MUXER_PATH = fileURLToPath(
  new URL('../../../node_modules/mediabunny/dist/bundles/mediabunny.cjs', import.meta.url),
)

/** Imports `tabcast/sw` as the global `sw`, and registers `worker` if it is given. */
async function loadSwModule(tab, worker) {
  await tab.evaluate(async (worker) => {
    globalThis.sw = await import('/dist/browser/sw.js')
    if (worker) await navigator.serviceWorker.register(worker, { scope: '/' })
  }, worker)
  return tab
}

/** Publishes `texts` as a folder, and serves it from a reader's global `files`. */
async function serveTexts(room, texts, { worker = WORKER_URL, ...options } = {}) {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  await driver.evaluate(async (texts) => {
    const entries = texts.map(([path, text, type]) => [
      path,
      new Blob([Array.isArray(text) ? new Uint8Array(text) : text], { type }),
    ])
    await mesh.broadcast(tabcast.folder(entries), { name: 'folder' })
  }, texts)
  await serveLatest(await loadSwModule(reader, worker), 'folder', options)
  return { driver, reader }
}

function serveLatest(tab, name, options = {}) {
  return tab.evaluate(
    async ({ name, options }) => {
      globalThis.files = await sw.serveFiles(await mesh.latest(name), options)
    },
    { name, options },
  )
}

function fetchFile(tab, path, init) {
  return tab.evaluate(
    async ({ path, init }) => {
      const response = await fetch(`${files.url(path)}?ignored`, init)
      return { status: response.status, text: await response.text(), ...Object.fromEntries(response.headers) }
    },
    { path, init },
  )
}

const computeSha256 = async (download) =>
  createHash('sha256')
    .update(await readFile(await download.path()))
    .digest('hex')

test('files answer with ranges and content types, also after the worker has been stopped', async ({
  room,
  context,
}) => {
  const unusualPath = '名 #?%/x.constructor'
  const { reader } = await serveTexts(room, [
    ['a.json', '0123456789'],
    [unusualPath, 'odd'],
    ['empty', '', 'x/y'],
  ])

  const completeResponse = { status: 200, 'content-type': 'application/json', 'content-length': '10' }
  expect(await fetchFile(reader, 'a.json')).toMatchObject({ ...completeResponse, text: '0123456789' })
  expect(await fetchFile(reader, 'a.json', { method: 'HEAD' })).toMatchObject({
    ...completeResponse,
    text: '',
  })
  const fetchRange = (Range) => fetchFile(reader, 'a.json', { headers: { Range } })
  expect(await fetchRange('bytes=2-4')).toMatchObject({
    status: 206,
    text: '234',
    'content-range': 'bytes 2-4/10',
  })
  expect(await fetchRange('bytes=10-')).toMatchObject({ status: 416, 'content-range': 'bytes */10' })
  expect(await fetchFile(reader, 'empty')).toMatchObject({ status: 200, text: '', 'content-type': 'x/y' })
  expect(await fetchFile(reader, 'missing')).toMatchObject({ status: 404 })
  expect(await fetchFile(reader, 'a.json', { method: 'PUT' })).toMatchObject({ status: 405 })

  const session = await context.newCDPSession(reader)
  await session.send('ServiceWorker.enable')
  await session.send('ServiceWorker.stopAllWorkers')
  expect(await fetchFile(reader, unusualPath)).toMatchObject({
    text: 'odd',
    'content-type': 'application/octet-stream',
  })

  const url = await reader.evaluate(() => files.url('a.json'))
  const otherPage = await room.openPage()
  const getStatusInOtherPage = () => otherPage.evaluate(async (url) => (await fetch(url)).status, url)
  expect(await getStatusInOtherPage()).toBe(200)
  await reader.evaluate(() => files.close())
  expect(await getStatusInOtherPage()).toBe(410)
  await reader.close()
  expect(await getStatusInOtherPage()).toBe(410)
})

test("it works from an app's own worker, and after a forced reload", async ({ room, context }) => {
  const body = `importScripts('${WORKER_URL}'); onfetch = (event) => event.request.url.endsWith('/own') && event.respondWith(new Response('own'))`
  await context.route('**/app-sw.js', (route) => route.fulfill({ contentType: 'text/javascript', body }))
  const { reader } = await serveTexts(room, [['own', 'broadcast']], { worker: '/app-sw.js' })
  expect(await reader.evaluate(async () => (await fetch('/own')).text())).toBe('own')

  const session = await context.newCDPSession(reader)
  await Promise.all([reader.waitForEvent('load'), session.send('Page.reload', { ignoreCache: true })])
  expect(await reader.evaluate(() => navigator.serviceWorker.controller)).toBe(null)
  await room.connect(reader)
  await serveLatest(await loadSwModule(reader), 'folder')
  expect(await fetchFile(reader, 'own')).toMatchObject({ text: 'broadcast' })
})

test('HTML and SVG are shown, in a frame or a tab, but never run script', async ({ room }) => {
  const script =
    "<script>localStorage.ran = 'yes'; document.getElementById('state').textContent = 'ran'</script>"
  const html = `<p id="state">inert</p>${script}`
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="9"><text id="state">inert</text>${script}</svg>`
  const texts = [
    ['a.html', html],
    ['b.svg', svg],
    [
      'nested.html',
      `<p id="state">inert</p><iframe src="a.html"></iframe><iframe srcdoc="${script}"></iframe><img src="x" onerror="localStorage.ran = 'yes'">`,
    ],
    ['c.png', html, 'text/html'],
    ['d', svg, 'text/xml'],
  ]
  const { reader } = await serveTexts(room, texts)
  const tab = await room.openPage()

  for (const [path] of texts) {
    const url = await reader.evaluate((path) => files.url(path), path)
    await tab.goto(url)
    expect(await tab.evaluate(() => document.getElementById('state').textContent)).toBe('inert')
    for (const [tag, attribute] of [
      ['iframe', 'src'],
      ['object', 'data'],
      ['embed', 'src'],
    ]) {
      await reader.evaluate(
        ([tag, attribute, url]) =>
          new Promise((resolve) => {
            const element = Object.assign(document.createElement(tag), {
              [attribute]: url,
              onload: resolve,
              onerror: resolve,
            })
            document.body.append(element)
          }),
        [tag, attribute, url],
      )
    }
  }
  expect(await reader.evaluate(() => localStorage.ran)).toBeUndefined()
  const width = await reader.evaluate(async () => {
    const image = Object.assign(new Image(), { src: files.url('b.svg') })
    await image.decode()
    return image.naturalWidth
  })
  expect(width).toBe(9)
})

const SITE_FILES = [
  [
    'index.html',
    `<link rel="stylesheet" href="private/style.css"><h1>Übung</h1><img src="private/a.svg"><img src="/private/a.svg?root">
    <a href="/private/">next</a><script src="/private/main.js"></script>`,
  ],
  ['private/index.html', '<h1>Second page</h1>'],
  ['private/style.css', 'h1 { color: rgb(1, 2, 3) }'],
  ['private/a.svg', '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>'],
  ['private/main.js', "document.title = 'script ran'"],
]

/** Opens the served folder's index in a new tab, and returns what it renders. */
async function openServedSite(room, reader) {
  const tab = await room.openPage()
  await tab.goto(await reader.evaluate(() => files.url()))
  const rendered = await tab.evaluate(() => ({
    heading: document.querySelector('h1').textContent,
    color: getComputedStyle(document.querySelector('h1')).color,
    imageWidths: [...document.images].map((image) => image.naturalWidth),
    title: document.title,
  }))
  return { tab, rendered }
}

/** Returns the live list of the served site's requests that reach the real server. */
function recordLeakedRequests(site) {
  const leakedRequests = []
  site.onRequest = ({ url, headers }) => {
    if (/private|\.tabcast/.test(`${url} ${headers.referer}`)) leakedRequests.push(url)
  }
  return leakedRequests
}

for (const allowScripts of [false, true]) {
  test(`a site loads from the broadcast alone, with allowScripts ${allowScripts}`, async ({ room, site }) => {
    const leakedRequests = recordLeakedRequests(site)
    const { reader } = await serveTexts(room, SITE_FILES, { allowScripts })
    const { tab, rendered } = await openServedSite(room, reader)
    expect(rendered).toEqual({
      heading: 'Übung',
      color: 'rgb(1, 2, 3)',
      imageWidths: [9, 9],
      title: allowScripts ? 'script ran' : '',
    })
    await tab.click('a')
    await expect(tab.locator('h1')).toHaveText('Second page')
    expect(leakedRequests).toEqual([])
  })
}

test('the worker of Tabcast 0.1 serves and saves for this page, and leaks no request', async ({
  room,
  context,
  site,
}) => {
  const path = fileURLToPath(new URL('service-worker-0.1.txt', import.meta.url))
  await context.route('**/old-sw.js', (route) => route.fulfill({ contentType: 'text/javascript', path }))
  const leakedRequests = recordLeakedRequests(site)
  const { reader } = await serveTexts(room, SITE_FILES, { worker: '/old-sw.js' })
  const { rendered } = await openServedSite(room, reader)
  expect(rendered).toEqual({ heading: 'Übung', color: 'rgb(1, 2, 3)', imageWidths: [9, 0], title: '' })
  expect(leakedRequests).toEqual([])
  const [download] = await Promise.all([
    reader.waitForEvent('download'),
    reader.evaluate(() => sw.save(new Blob(['saved']).stream())),
  ])
  expect(download.url()).toContain('.tabcast/')
  expect(await readFile(await download.path(), 'utf8')).toBe('saved')
})

test('text is labelled UTF-8 only if it is, and declares no other encoding', async ({ room }) => {
  const cases = [
    ['utf-8.txt', 'Übung', 'text/plain; charset=utf-8'],
    ['split-character.txt', `a${'Ü'.repeat(40_000)}`, 'text/plain; charset=utf-8'],
    ['windows-1252.txt', [0xdc, 0x62], 'text/plain'],
    ['utf-16.txt', [0xff, 0xfe, 0xdc, 0], 'text/plain'],
    ['declared.html', '<meta charset="shift_jis">', 'text/html'],
  ]
  const { reader } = await serveTexts(
    room,
    cases.map(([path, text]) => [path, text]),
  )
  for (const [path, , contentType] of cases)
    expect((await fetchFile(reader, path))['content-type']).toBe(contentType)
})

test('a folder, or several broadcasts, are saved as a zip', async ({ room }) => {
  const driver = await loadSwModule(await room.openDriver(), WORKER_URL)
  await driver.evaluate(async () => {
    globalThis.album = await mesh.broadcast(tabcast.folder([['a/b.txt', new Blob(['b'])]]), { name: 'album' })
    globalThis.notes = await mesh.broadcast(new Blob(['notes']))
  })
  async function listSavedZip(save) {
    const [download] = await Promise.all([driver.waitForEvent('download'), driver.evaluate(save)])
    return [download.suggestedFilename(), ...Object.keys(unzipSync(await readFile(await download.path())))]
  }
  expect(await listSavedZip(() => sw.save(album))).toEqual(['album.zip', 'a/b.txt'])
  expect(
    await listSavedZip(() =>
      sw.saveZip(Object.entries({ photos: album, 'notes.txt': notes }), { name: 'all.zip' }),
    ),
  ).toEqual(['all.zip', 'photos/a/b.txt', 'notes.txt'])
  for (const path of ['../a', '/a', 'C:a', ''])
    expect(await driver.evaluate((path) => getRejection(sw.saveZip([[path, notes]])), path)).toMatchObject({
      code: 'bad-path',
    })
})

test('a video seeks to its end before most of it has arrived', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 256 * KiB }),
    room.openExecutor(),
  ])
  await driver.addScriptTag({ path: MUXER_PATH })
  // Each second is one frame, with a corner whose gray level encodes the time. Chromium reads the first 40 to learn the
  // frame rate, so only later ones are filled with noise.
  const size = await driver.evaluate(async () => {
    const { Output, WebMOutputFormat, BufferTarget, CanvasSource } = Mediabunny
    const canvas = new OffscreenCanvas(320, 240)
    const context = canvas.getContext('2d')
    const output = new Output({ format: new WebMOutputFormat(), target: new BufferTarget() })
    const source = new CanvasSource(canvas, { codec: 'vp8', bitrate: 30e6, keyFrameInterval: 1 })
    output.addVideoTrack(source)
    await output.start()
    for (let second = 0; second < 120; second++) {
      const randomPixels = new Uint8ClampedArray(randomBytes(320 * 240 * 4, second + 1))
      if (second >= 45) context.putImageData(new ImageData(randomPixels, 320), 0, 0)
      context.fillStyle = `rgb(${2 * second} ${2 * second} ${2 * second})`
      context.fillRect(0, 0, 64, 64)
      await source.add(second, 1)
    }
    await output.finalize()
    return (await mesh.broadcast(new File([output.target.buffer], 'clip.webm'), { name: 'video' })).size
  })
  await serveLatest(await loadSwModule(reader, WORKER_URL), 'video')

  const { duration, grayLevel } = await reader.evaluate(async () => {
    const video = Object.assign(document.createElement('video'), { src: files.url() })
    const waitForEvent = (event) =>
      new Promise((resolve, reject) =>
        Object.assign(video, { [`on${event}`]: resolve, onerror: () => reject(video.error.message) }),
      )
    await waitForEvent('loadedmetadata')
    video.currentTime = 110.5
    await waitForEvent('seeked')
    const context = new OffscreenCanvas(320, 240).getContext('2d')
    context.drawImage(video, 0, 0)
    return { duration: video.duration, grayLevel: context.getImageData(32, 32, 1, 1).data[0] }
  })
  expect((await getStats(reader)).receivedBytes.direct).toBeLessThan(size / 2)
  expect(duration).toBeCloseTo(120, -0.5)
  expect(grayLevel).toBeCloseTo(220, -1)
})

test("face-api's own loader loads its weights from a broadcast folder", async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const names = await readdir(`${await fetchDataPackage(DATA.faceApi)}/model`)
  const base = getDataUrl(DATA.faceApi, '')
  await driver.evaluate(
    async ({ base, names }) => {
      const entries = names.map(async (name) => [
        `model/${name}`,
        await (await fetch(`${base}model/${name}`)).blob(),
      ])
      await mesh.broadcast(tabcast.folder(await Promise.all(entries)), { name: 'model' })
    },
    { base, names },
  )
  await serveLatest(await loadSwModule(reader, WORKER_URL), 'model')

  const [fromBroadcast, fromServer] = await reader.evaluate(async (base) => {
    const faceapi = await import(`${base}dist/face-api.esm.js`)
    await faceapi.tf.setBackend('cpu')
    const photo = Object.assign(new Image(), { src: `${base}demo/sample1.jpg` })
    await photo.decode()
    async function detectFaceScores(uri) {
      const detector = new faceapi.TinyFaceDetector()
      await detector.loadFromUri(uri)
      return (await detector.locateFaces(photo, { inputSize: 224 })).map(({ score }) => score)
    }
    return [await detectFaceScores(files.url('model')), await detectFaceScores(`${base}model`)]
  }, base)
  expect(fromBroadcast.length).toBeGreaterThan(0)
  expect(fromBroadcast).toEqual(fromServer)
  // One model of the seven.
  expect((await getStats(reader)).receivedBytes.direct).toBeLessThan(MiB)
})

test('a response fails, and does not hang, when its broadcast is destroyed or its page closes', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 64 * KiB }),
    room.openExecutor(),
  ])
  await loadSwModule(reader, WORKER_URL)
  const destroy = () => driver.evaluate(async () => (await mesh.latest('slow')).destroy())
  for (const interrupt of [destroy, () => reader.close()]) {
    const { id } = await publishBytes(driver, 2 * MiB, { name: 'slow' })
    const url = await reader.evaluate(async (id) => (await sw.serveFiles(await mesh.get(id))).url(), id)
    const otherPage = await room.openPage()
    await otherPage.evaluate(async (url) => {
      globalThis.bodyFailure = getRejection((await fetch(url)).arrayBuffer())
    }, url)
    await interrupt()
    expect(await otherPage.evaluate(() => bodyFailure)).toMatchObject({ name: 'TypeError' })
  }
})

for (const [mode, worker] of [['through the worker', WORKER_URL], ['without a worker']]) {
  test(`a broadcast, a folder's file and a stream are saved ${mode}`, async ({ room }) => {
    const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
    await loadSwModule(reader, worker)
    const { id, sha256 } = await publishBytes(driver, 3 * MiB, { name: "l'été (1).bin" })
    await driver.evaluate(() =>
      mesh.broadcast(tabcast.folder([['a/page.html', new Blob([])]]), { name: 'folder' }).then(() => {}),
    )

    async function captureDownload(save) {
      const [download] = await Promise.all([reader.waitForEvent('download'), reader.evaluate(save, id)])
      expect(download.url().startsWith('blob:')).toBe(!worker)
      return [download.suggestedFilename(), await computeSha256(download)]
    }
    expect(await captureDownload(async (id) => sw.save(await mesh.get(id)))).toEqual([
      "l'été (1).bin",
      sha256,
    ])
    expect(
      await captureDownload(async (id) => sw.save((await mesh.get(id)).stream(), { name: 'b.zip' })),
    ).toEqual(['b.zip', sha256])
    expect(
      await captureDownload(async () => sw.save(await mesh.latest('folder'), { path: 'a/page.html' })),
    ).toEqual(['page.html', createHash('sha256').digest('hex')])
  })

  test(`a save ${mode} that fails or is aborted rejects with the cause, and leaves no file`, async ({
    room,
  }) => {
    const tab = await loadSwModule(await room.openPage(), worker)
    const downloads = []
    tab.on('download', (download) => downloads.push(download))
    const results = await tab.evaluate(async () => {
      let cancelled = false
      const createSource = (onEnd) => {
        let chunks = 0
        return new ReadableStream({
          pull: (controller) =>
            chunks++ < 50 ? controller.enqueue(new Uint8Array(65_536)) : onEnd(controller),
          cancel() {
            cancelled = true
          },
        })
      }
      const abortController = new AbortController()
      const failures = [
        await getRejection(sw.save(createSource((controller) => controller.error(new RangeError())))),
        await getRejection(
          sw.save(
            createSource((controller) => controller.close()),
            { size: 1e9 },
          ),
        ),
        await getRejection(
          sw.save(
            createSource(() => abortController.abort()),
            { signal: abortController.signal },
          ),
        ),
      ]
      await new Promise((resolve) => setTimeout(resolve))
      return [...failures.map(({ name }) => name), cancelled]
    })
    expect(results).toEqual(['RangeError', 'TabcastError', 'AbortError', true])
    expect(await Promise.all(downloads.map((download) => download.failure()))).not.toContain(null)
  })
}

test('a save streams as its source does, and stops it when the user cancels', async ({ room }) => {
  const tab = await loadSwModule(await room.openPage(), WORKER_URL)
  const failure = tab.evaluate(() => {
    const pull = (controller) =>
      new Promise((resolve) => setTimeout(resolve, 10)).then(() => controller.enqueue(new Uint8Array(4096)))
    return getRejection(sw.save(new ReadableStream({ pull })))
  })
  await (await tab.waitForEvent('download')).cancel()
  expect(await failure).toMatchObject({ name: 'AbortError' })
})

test('without a worker, serveFiles rejects with instructions', async ({ room }) => {
  const driver = await loadSwModule(await room.openDriver())
  const failure = await driver.evaluate(async () =>
    getRejection(sw.serveFiles(await mesh.broadcast(new Blob([])))),
  )
  expect(failure).toMatchObject({ code: 'unavailable', message: expect.stringContaining('register') })
})
