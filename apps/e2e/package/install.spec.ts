import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { createInterface } from 'node:readline'
import { stripVTControlCharacters } from 'node:util'
import { test as base, expect } from '@playwright/test'
import sirv from 'sirv'
import { x } from 'tinyexec'
import { SERVER_ADDRESS, serve } from '../src/site.ts'

// Playwright sets this, and Node then warns on stderr if NO_COLOR is set too.
delete process.env.FORCE_COLOR

const resolveInstallPath = (...parts) => join(process.env.TABCAST_INSTALLS, ...parts)
const resolveTool = (name) => resolve('node_modules/.bin', name)

async function runInApp(app, command, ...args) {
  const { stdout, stderr, exitCode } = await x(command, args, {
    nodeOptions: { cwd: resolveInstallPath(app) },
  })
  expect(exitCode, stderr + stdout).toBe(0)
  return { stdout, stderr }
}

const test = base.extend({
  /** Starts a server in an app, and returns the first URL that it prints. */
  async startServer({ browserName: _ }, use) {
    const children = []
    await use(async (app, command, ...args) => {
      const child = spawn(command, args, {
        cwd: resolveInstallPath(app),
        stdio: ['ignore', 'pipe', 'inherit'],
      })
      children.push({ child, exited: once(child, 'exit') })
      for await (const line of createInterface(child.stdout)) {
        const [url] = stripVTControlCharacters(line).match(/http:\S+\//) ?? []
        if (url) return url
      }
    })
    for (const { child } of children) child.kill()
    await Promise.all(children.map(({ exited }) => exited))
  },

  /** Transfers a file in a page through the installed tracker. The worker must be used and no request may fail. */
  async verifyTransfer({ page, startServer }, use) {
    await use(async (app, url) => {
      const tracker = await startServer(
        app,
        'node_modules/.bin/tabcast',
        'serve',
        '--lan',
        '--port=0',
        '--no-data',
      )
      const errors = []
      page.on('pageerror', (error) => errors.push(error))
      page.on('requestfailed', (request) => errors.push(request.url()))
      page.on('response', (response) => {
        if (response.status() >= 400 && !response.url().endsWith('.ico')) errors.push(response.url())
      })
      await page.addInitScript(() => {
        globalThis.workerMessageCount = 0
        globalThis.Worker = class extends Worker {
          constructor(...args) {
            super(...args)
            this.addEventListener('message', () => workerMessageCount++)
          }
        }
      })

      await page.goto(`${url}#${tracker.replace(/localhost|127\.0\.0\.1/, SERVER_ADDRESS)}`)

      await expect(page.locator('output')).toHaveText('equal, direct')
      expect(await page.evaluate('workerMessageCount')).toBeGreaterThan(1)
      expect(errors).toEqual([])
      expect(await (await fetch(tracker)).text()).toContain('<title>Tabcast')
    })
  },
})

/** Uses an origin that is not a secure context, so that the page also loads the hashing chunk. */
async function verifyStaticSite(verifyTransfer, app, directory, page) {
  const site = await serve(sirv(resolveInstallPath(app, directory), { dev: true }))
  await verifyTransfer(app, `http://${SERVER_ADDRESS}:${site.port}/${page}`).finally(site.close)
}

test('a tarball and a git URL install the same files under both npm versions, and publint and attw pass', async () => {
  const listFiles = (app) =>
    readdirSync(resolveInstallPath(app, 'node_modules/tabcast'), { recursive: true }).sort()

  for (const app of ['cloned', 'packed-latest-npm', 'cloned-latest-npm'])
    expect(listFiles(app), app).toEqual(listFiles('packed'))
  await runInApp('.', resolveTool('publint'), 'run', '--strict', 'tabcast.tgz')
  await runInApp('.', resolveTool('attw'), '--profile', 'esm-only', '--no-definitely-typed', 'tabcast.tgz')
})

test('the Node build bundles no library but simple-peer', () => {
  const notices = readFileSync(
    resolveInstallPath('packed/node_modules/tabcast/dist/node/LICENSES.md'),
    'utf8',
  )

  expect(notices.match(/(?<=^## )\S+/gm)).toEqual(['get-browser-rtc', 'simple-peer'])
})

test("every entry's types resolve", async () => {
  const options = ['--noEmit', '--strict', '--module', 'nodenext', '--target', 'es2022', '--types', 'node']
  await runInApp(
    'packed',
    resolveTool('tsc'),
    ...options,
    '--typeRoots',
    resolve('node_modules/@types'),
    'types.ts',
  )
})

test('importing it during server rendering is harmless', async () => {
  const script = `
    const before = new Set(Reflect.ownKeys(globalThis))
    for (const entry of ['tabcast', 'tabcast/sw', 'tabcast/visualizer', 'tabcast/worker']) await import(entry)
    console.log(['window', 'document', 'HTMLElement'].filter((name) => name in globalThis && !before.has(name)))`

  expect(await runInApp('packed', 'node', '--input-type=module', '-e', script)).toEqual({
    stdout: '[]\n',
    stderr: '',
  })
})

for (const app of ['cloned', 'packed-latest-npm', 'cloned-latest-npm']) {
  test(`it runs in Node, and lets the process exit (${app})`, async () => {
    expect(await runInApp(app, 'node', 'server.js')).toEqual({ stdout: 'equal, direct\n', stderr: '' })
  })
}

test('without the WebRTC module, Node prints a warning and uses the relay', async () => {
  expect(existsSync(resolveInstallPath('packed/node_modules/node-datachannel'))).toBe(false)
  const { stdout, stderr } = await runInApp('packed', 'node', 'server.js')

  expect(stdout).toBe('equal, relayed\n')
  expect(stderr).toContain('node-datachannel did not load')
})

test("it runs under Vite's dev server, with no configuration", async ({ startServer, verifyTransfer }) => {
  const url = await startServer('cloned', resolveTool('vite'), '--host', '--port=0')
  await verifyTransfer('cloned', url.replace('localhost', SERVER_ADDRESS))
})

test('it runs in a Vite build, with no configuration', async ({ verifyTransfer }) => {
  expect((await runInApp('packed', resolveTool('vite'), 'build')).stderr).toBe('')
  await verifyStaticSite(verifyTransfer, 'packed', 'dist', '')
})

test('it runs from a plain script', async ({ verifyTransfer }) => {
  await verifyStaticSite(verifyTransfer, 'packed', '.', 'plain.html')
})
