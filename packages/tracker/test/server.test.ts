import { once } from 'node:events'
import { mkdir, writeFile } from 'node:fs/promises'
import { createServer, get } from 'node:http'
import { join } from 'node:path'
import { Server } from 'socket.io'
import { io } from 'socket.io-client'
import { expect, onTestFinished, test } from 'vitest'
import { TestTab } from '#harness'
import { createRoom } from '#protocol'
import { attachTracker, startTracker } from '#tracker'
import { createTemporaryDirectory, startTestTracker } from './test-tracker.ts'

/** Unlike `fetch`, this does not normalize the path. */
async function getHttpStatus(url, path) {
  const [response] = await once(get(url, { path, agent: false }), 'response')
  return response.resume().statusCode
}

test('serves tabs, health, metrics and files under a prefix, but no hidden or outside file', async () => {
  const root = await createTemporaryDirectory()
  const staticDirectory = join(root, 'site')
  await mkdir(staticDirectory)
  for (const file of ['site/index.html', 'site/.env', 'secret.txt', 'site-secret.txt']) {
    await writeFile(join(root, file), file)
  }
  const { tracker, joinExecutor, getMetric } = await startTestTracker({ prefix: 'team/a/', staticDirectory })
  expect(tracker.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/team\/a$/)
  await joinExecutor()
  expect(await getMetric('tabs')).toBe(1)
  expect(await getHttpStatus(tracker.url, '/team/a/healthz')).toBe(200)

  const page = await fetch(tracker.url)
  expect([page.url, await page.text()]).toEqual([`${tracker.url}/`, 'site/index.html'])
  expect(page.headers.get('x-content-type-options')).toBe('nosniff')
  for (const path of [
    '../secret.txt',
    '%2e%2e/secret.txt',
    '..%2fsecret.txt',
    '../site-secret.txt',
    '.env',
    '%2eenv',
    '%',
    '%00',
  ]) {
    expect(await getHttpStatus(tracker.url, `/team/a/${path}`), path).toBe(404)
  }
  expect(await getHttpStatus(tracker.url, '/index.html')).toBe(404)
})

test('the fallback handles requests that match no file', async () => {
  const fallback = ({ url }, response) => response.end(url)
  const { tracker } = await startTestTracker({
    prefix: '/team',
    staticDirectory: await createTemporaryDirectory(),
    fallback,
  })
  expect(await (await fetch(`${tracker.url}/route`)).text()).toBe('/route')
})

test('metrics are off by default', async () => {
  const { tracker } = await startTestTracker({ metrics: undefined })
  expect(await getHttpStatus(tracker.url, '/metrics')).toBe(404)
})

test('close() frees the port, and disconnects tabs so that they reconnect', async () => {
  const { tracker, joinExecutor } = await startTestTracker()
  const port = Number(new URL(tracker.url).port)
  const tab = await joinExecutor()
  await expect(startTracker({ port })).rejects.toThrow(/another program is using it/)
  await tracker.close()
  expect(await tab.closed).toBe('transport close')
  await (await startTestTracker({ port })).joinExecutor()
})

test("an attached tracker shares a server with an app's routes and sockets, and leaves them running", async () => {
  const server = createServer((_request, response) => response.end('the app'))
  const appSockets = new Server(server, { destroyUpgrade: false })
  onTestFinished(() => appSockets.close())
  const tracker = await attachTracker(server, { prefix: '/sharing' })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const url = `http://127.0.0.1:${server.address().port}`
  const tab = await new TestTab(`${url}/sharing`, createRoom().driverKey).join()
  const appSocket = io(url, { transports: ['websocket'], reconnection: false })
  await once(appSocket, 'connect')
  expect(await tracker.metrics()).toContain('tabcast_tabs 1')

  await tracker.close()
  await tab.closed
  expect(await (await fetch(url)).text()).toBe('the app')
  expect(appSocket.connected).toBe(true)
})

test.each([
  [{ origins: ['example.com'] }, /"origins.0".*https:\/\/app/],
  [{ prefix: '/a b' }, /"prefix"/],
  [{ stun: ['stun.example.com'] }, /"stun.0"/],
  [{ turn: { urls: ['turn:127.0.0.1'], secret: '' } }, /"turn.secret"/],
  [{ tokens: [''] }, /"tokens.0"/],
  [{ limits: { rooms: Number.NaN } }, /"limits.rooms"/],
  [{ limits: { room: 1 } }, /no such limit/],
  [{ dataDirectory: 'data', redis: 'redis://127.0.0.1' }, /mutually exclusive/],
  [{ tls: { cert: 'not', key: 'PEM' } }, /in PEM/],
  [{ port: 70_000 }, /port 70000/],
  [{ port: undefined }, /port/],
  [{ host: '' }, /host/],
])('rejects the options %o, naming the cause', async (options, message) => {
  await expect(startTracker({ port: 0, ...options })).rejects.toMatchObject({
    code: 'bad-argument',
    message: expect.stringMatching(message),
  })
})
