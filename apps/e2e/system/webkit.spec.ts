/** Drives WebKitGTK, which has Safari's engine but no WebRTC, through plain WebDriver. */
import { spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'
import sirv from 'sirv'
import {
  test as base,
  expect,
  getRoomSummary,
  pickFile,
  readInviteLink,
  shareTextFile,
} from '../test/demo-page.ts'

const DRIVER_PORT = 4790

async function sendCommand(path, body, method = 'POST') {
  const response = await fetch(`http://127.0.0.1:${DRIVER_PORT}${path}`, {
    method,
    body: body && JSON.stringify(body),
  })
  const { value } = await response.json()
  if (!response.ok) throw new Error(`WebDriver ${path} failed: ${value.error}: ${value.message}`)
  return value
}

const test = base.extend({
  async webkit({ browserName: _ }, use) {
    // Its own process group, which includes the X server and the browser.
    const driver = spawn('xvfb-run', ['-a', 'WebKitWebDriver', `--port=${DRIVER_PORT}`], {
      detached: true,
      stdio: 'ignore',
    })
    try {
      await expect(() => sendCommand('/status', undefined, 'GET')).toPass()
      const { sessionId } = await sendCommand('/session', { capabilities: {} })
      const send = (command, body = {}) => sendCommand(`/session/${sessionId}/${command}`, body)
      await use({
        goto: (url) => send('url', { url }),
        reload: () => send('refresh'),
        evaluate: (callback, ...args) =>
          send('execute/sync', { script: `return (${callback})(...arguments)`, args }),
      })
    } finally {
      process.kill(-driver.pid, 'SIGTERM')
    }
  },
})

test('WebKit joins by invitation, receives and previews, and reads offline after a reload', async ({
  demo,
  webkit,
}) => {
  const readText = (selector) =>
    webkit.evaluate((selector) => document.querySelector(selector)?.textContent ?? '', selector)
  const selectItem = (title) =>
    webkit.evaluate(
      (title) =>
        [...document.querySelectorAll('.item')].find((item) => item.textContent.includes(title)).click(),
      title,
    )
  const text = randomBytes(15_000).toString('hex')
  async function expectPreviews() {
    await expect.poll(() => readText('.file-list')).toMatch(/Complete.*Complete/s)
    await selectItem('notes.txt')
    await expect.poll(() => readText('file-preview pre')).toBe(text)
    await selectItem('picture.png')
    await expect
      .poll(() => webkit.evaluate(() => document.querySelector('file-preview img')?.naturalWidth))
      .toBe(600)
  }

  const publisher = await demo.open()
  await shareTextFile(publisher, 'notes.txt', text)
  const link = await readInviteLink(publisher)
  await webkit.goto(link)
  await pickFile(
    publisher,
    'picture.png',
    await publisher.screenshot({ clip: { x: 0, y: 0, width: 600, height: 400 } }),
    'image/png',
  )
  await expectPreviews()
  await expect(getRoomSummary(publisher)).toContainText('Everyone has everything. 1 person, 2 items.')

  // The page's files stay available on the same port, without a tracker.
  await demo.stop()
  const serveFile = sirv('dist/demo')
  const server = createServer((request, response) =>
    serveFile(Object.assign(request, { url: request.url.replace('/class', '') }), response),
  )
  await once(server.listen(new URL(link).port, new URL(link).hostname), 'listening')
  try {
    await webkit.reload()
    await expect.poll(() => readText('.connection')).toBe('Offline')
    await expectPreviews()
  } finally {
    server.close().closeAllConnections()
  }
})
