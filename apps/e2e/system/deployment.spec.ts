import { execFile, spawn } from 'node:child_process'
import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { promisify } from 'node:util'
import { Redis } from 'ioredis'
import { BRIDGE_ADDRESS, captureOutput, ensurePrograms, TcpProxy, TestTab } from '#harness'
import { createRoom, deriveKeyring, MiB } from '#protocol'
import { startTracker } from '#tracker'
import golden from '../../../packages/tracker/test/format-1.json' with { type: 'json' }
import { ROOT, spawnServe } from '../../cli/test/serve-process.ts'
import { test as base, expect } from '../src/fixtures.ts'
import { serve } from '../src/site.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'

const PREFIX = '/team'

async function findFreePort() {
  const { port, close } = await serve(() => {})
  await close()
  return port
}

const test = base.extend({
  ignoreHTTPSErrors: true,

  /** A directory with a self-signed `fullchain.pem` and its `privkey.pem`. */
  async directory({ browserName: _ }, use, { outputDir }) {
    await ensurePrograms('nginx', 'redis-server', 'openssl')
    await mkdir(outputDir, { recursive: true })
    await captureOutput('openssl', [
      ...'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=localhost'.split(' '),
      ...['-out', `${outputDir}/fullchain.pem`, '-keyout', `${outputDir}/privkey.pem`],
    ])
    await use(outputDir)
  },

  /** Registers cleanup functions, which run in reverse order. */
  async addCleanup({ browserName: _ }, use) {
    const steps = []
    await use((step) => steps.unshift(step))
    for (const step of steps) await step()
  },

  /** A Redis server without persistence. */
  async redis({ directory, addCleanup }, use) {
    const port = await findFreePort()
    const url = `redis://127.0.0.1:${port}`
    const client = new Redis(url, { retryStrategy: () => 50, maxRetriesPerRequest: null }).on(
      'error',
      () => {},
    )
    addCleanup(() => client.disconnect())
    const redis = {
      url,
      client,
      async start() {
        const settings = Object.entries({ bind: '127.0.0.1', port, save: '', dir: directory })
        redis.stop = startProgram(
          'redis-server',
          settings.flatMap(([name, value]) => [`--${name}`, value]),
        )
        addCleanup(redis.stop)
        await client.ping()
      },
    }
    await redis.start()
    await use(redis)
  },
})

/** Returns the function that stops it. */
function startProgram(program, args) {
  const child = spawn(program, args, { stdio: 'ignore' })
  const exited = once(child, 'exit')
  return () => {
    child.kill()
    return exited
  }
}

/** Runs the shipped configuration, with only its name, ports and paths changed. */
async function startNginx(directory, port, trackerPorts) {
  const shipped = await readFile(new URL('../../../deploy/nginx.conf', import.meta.url), 'utf8')
  const site = shipped
    .replace('listen 443', `listen 127.0.0.1:${port}`)
    .replace('tracker.example.com', '127.0.0.1')
    .replace(/:470([12]);/g, (_, number) => `:${trackerPorts[number - 1]};`)
    .replaceAll('/etc/ssl/tabcast', directory)
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((use) => `${use}_temp_path .;`)
  await writeFile(
    `${directory}/nginx.conf`,
    `${process.getuid() === 0 ? 'user root;' : ''} daemon off; pid nginx.pid; worker_processes 2; events {}
    http { access_log off; ${temporary.join(' ')}\n${site} }`,
  )
  return startProgram('nginx', ['-p', directory, '-e', 'error.log', '-c', 'nginx.conf'])
}

async function getTabCount({ url }) {
  const metrics = await (await fetch(`${url}/metrics`)).text()
  return Number(metrics.match(/^tabcast_tabs (\d+)/m)[1])
}

test('behind nginx, a room survives a killed process, a Redis restart and the loss of all its tabs', async ({
  room,
  request,
  directory,
  redis,
  addCleanup,
}) => {
  async function startProcess(port) {
    const { url, stop } = spawnServe(
      `--port ${port} --prefix ${PREFIX} --redis ${redis.url} --trust-proxy --metrics`.split(' '),
    )
    addCleanup(stop)
    return { url: await url, kill: stop }
  }
  const trackers = await Promise.all([0, 0].map(startProcess))
  const ports = trackers.map(({ url }) => Number(new URL(url).port))
  const port = await findFreePort()
  addCleanup(await startNginx(directory, port, ports))
  const url = `https://127.0.0.1:${port}${PREFIX}`
  const getHealth = () =>
    request.get(`${url}/healthz`).then(
      (response) => response.status(),
      () => 'no answer',
    )
  const getTabCounts = () => Promise.all(trackers.map(getTabCount))
  const joinRoom = async (key) => {
    const tab = await new TestTab(url, key, { rejectUnauthorized: false }).join()
    addCleanup(() => tab.close())
    return tab
  }
  await expect.poll(getHealth).toBe(200)
  expect((await request.get(`${url}/metrics`)).status()).toBe(404)

  await test.step('rooms are spread over both processes', async () => {
    const tabs = await Promise.all(Array.from({ length: 40 }, () => joinRoom(createRoom().driverKey)))
    expect(Math.min(...(await getTabCounts()))).toBeGreaterThan(0)
    for (const tab of tabs) tab.close()
    await expect.poll(getTabCounts).toEqual([0, 0])
  })

  const options = { tracker: url, uploadBytesPerSecond: MiB / 4 }
  const [publisher, readers] = await Promise.all([room.openDriver(options), room.openExecutors(2, options)])
  await expect.poll(async () => (await getTabCounts()).toSorted()).toEqual([0, 3])
  const ownerIndex = (await getTabCounts()).indexOf(3)
  const { id, sha256 } = await publishBytes(publisher, 4 * MiB, { name: 'first' })

  await test.step("the room's process is killed in mid-transfer", async () => {
    const reads = Promise.all(readers.map((tab) => readDigest(tab, id)))
    const getReceivedBytes = async () => (await getStats(readers[0])).receivedBytes.direct
    await expect.poll(getReceivedBytes).toBeGreaterThan(0)
    await trackers[ownerIndex].kill()
    expect(await getReceivedBytes()).toBeLessThan(4 * MiB)
    for (const tab of [publisher, ...readers]) {
      await tab.evaluate(() => void Object.assign(mesh, { uploadBytesPerSecond: Number.POSITIVE_INFINITY }))
    }
    expect(await reads).toEqual([sha256, sha256])
    await expect.poll(() => getTabCount(trackers[1 - ownerIndex])).toBe(3)
    readers.push(await room.openExecutor({ tracker: url }))
    expect(await readDigest(readers[2], id)).toBe(sha256)
  })

  await test.step('Redis is restarted empty, with a publish during the outage', async () => {
    await redis.stop()
    await expect.poll(getHealth).toBe(503)
    const second = await publishBytes(publisher, 100_000, { name: 'second' })
    expect(await readDigest(readers[0], second.id)).toBe(second.sha256)
    await expect(joinRoom(createRoom().driverKey)).rejects.toThrow(/cannot read its storage/)
    await redis.start()
    await expect.poll(getHealth).toBe(200)
    const key = `tabcast:room:${deriveKeyring(room.keys.driverKey).room}`
    const countStoredRecords = async () => {
      return (await redis.client.hkeys(key)).filter((field) => field.startsWith('statement')).length
    }
    await expect.poll(countStoredRecords).toBe(2)
    expect(Math.round((await redis.client.ttl(key)) / 86_400)).toBe(30)
  })

  await test.step('the process restarts, and the room is not split between the two', async () => {
    trackers[ownerIndex] = await startProcess(ports[ownerIndex])
    await expect(async () => {
      ;(await joinRoom(room.keys.executorKey)).close()
      expect(await getTabCount(trackers[ownerIndex])).toBe(4)
    }).toPass({ intervals: [1000], timeout: 40_000 })
    expect(await getTabCount(trackers[1 - ownerIndex])).toBe(0)
  })

  await test.step('with every tab and that process gone, the other finds the records', async () => {
    await Promise.all([publisher, ...readers].map((tab) => tab.close()))
    await trackers[ownerIndex].kill()
    const lateReader = await room.openExecutor({ tracker: url })
    const names = await lateReader.evaluate(async () => (await mesh.list()).map(({ name }) => name))
    expect(names.sort()).toEqual(['first', 'second'])
  })
})

test('while Redis is full, a publisher is warned and keeps its copy, and the health check fails', async ({
  room,
  redis,
}) => {
  await room.startTracker({ redis: redis.url })
  const getHealth = async () => (await fetch(`${room.trackerUrl}/healthz`)).status
  const [publisher, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  await publisher.waitForFunction(() => mesh.state === 'online')
  await publisher.evaluate(() => {
    globalThis.warning = new Promise((resolve) => mesh.on('warning', ({ message }) => resolve(message)))
  })
  await redis.client.config('SET', 'maxmemory', 1)
  const { id, sha256 } = await publishBytes(publisher, 100_000)
  expect(await publisher.evaluate(() => warning)).toMatch(/cannot write to its storage/)
  expect(await readDigest(reader, id)).toBe(sha256)
  expect(await getHealth()).toBe(503)

  await redis.client.config('SET', 'maxmemory', 0)
  await expect.poll(getHealth).toBe(200)
  expect(await redis.client.keys('tabcast:room:*')).toHaveLength(1)
})

test('an unreachable Redis or one of another format is rejected, without revealing the password', async ({
  redis,
}) => {
  const started = startTracker({ port: 0, redis: `redis://:hunter2@127.0.0.1:${await findFreePort()}` })
  await expect(started).rejects.toThrow(/^(?!.*hunter2).*ECONNREFUSED/)
  await redis.client.set('tabcast:format', '2')
  await expect(startTracker({ port: 0, redis: redis.url })).rejects.toMatchObject({ code: 'format' })
})

test('serves the network over TLS, with PEM files that have a BOM and CRLF', async ({
  room,
  directory,
  addCleanup,
}) => {
  const [cert, key] = ['fullchain', 'privkey'].map((name) => `${directory}/${name}.pem`)
  for (const file of [cert, key]) {
    await writeFile(file, `\ufeff${await readFile(file, 'utf8')}\n`.replaceAll('\n', '\r\n'))
  }
  const server = spawnServe(['--port', '0', '--lan', '--no-data', '--tls-cert', cert, '--tls-key', key])
  addCleanup(server.stop)
  const tracker = `https://${BRIDGE_ADDRESS}:${new URL(await server.url).port}/`
  await expect.poll(() => server.lines).toContain(`Other machines reach it at ${tracker}`)
  const [publisher, reader] = await Promise.all([
    room.openDriver({ tracker }),
    room.openExecutor({ tracker }),
  ])
  const { id, sha256 } = await publishBytes(publisher, 100_000)
  expect(await readDigest(reader, id)).toBe(sha256)
})

test('a private key of another type than the certificate is rejected at startup', async ({ directory }) => {
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' })
  const key = privateKey.export({ type: 'pkcs8', format: 'pem' })
  const cert = await readFile(`${directory}/fullchain.pem`)
  await expect(startTracker({ port: 0, tls: { cert, key } })).rejects.toThrow(
    /does not match the certificate/,
  )
})

test('opens the records that release 0.1.0 wrote to Redis', async ({ redis, addCleanup }) => {
  for (const [key, value] of Object.entries(golden.redis)) {
    await (typeof value === 'string' ? redis.client.set(key, value) : redis.client.hset(key, value))
  }
  const tracker = await startTracker({ port: 0, redis: redis.url, tokens: ['not given'] })
  addCleanup(tracker.close)
  const tab = await new TestTab(tracker.url, golden.executorKey).join()
  addCleanup(() => tab.close())

  expect(tab.getEvents('statements').flat().sort()).toEqual(golden.statements)
  expect(await tab.request('getManifestPart', { id: golden.liveId, part: 1 })).toBe('manifest')
})

test("coturn's client gets its address from tabcast serve, over IPv4 and IPv6", async ({ addCleanup }) => {
  await ensurePrograms('turnserver')
  const server = spawnServe(['--port', '0', '--host', '::', '--no-data'])
  addCleanup(server.stop)
  const { port } = new URL(await server.url)
  for (const address of ['127.0.0.1', '::1']) {
    const output = await captureOutput('turnutils_stunclient', ['-p', port, address])
    expect(output).toContain(`reflexive addr: ${address}:`)
  }
})

test('after a Redis failover the health check fails until the tracker has reached the new primary', async ({
  redis,
  directory,
  addCleanup,
}) => {
  const primaryPort = await findFreePort()
  addCleanup(
    startProgram('redis-server', [
      '--bind',
      '127.0.0.1',
      '--port',
      primaryPort,
      '--save',
      '',
      '--dir',
      directory,
    ]),
  )
  // Stands for the stable address of a managed Redis.
  const proxy = await TcpProxy.start(Number(new URL(redis.url).port))
  addCleanup(() => proxy.close())
  const tracker = await startTracker({ port: 0, redis: `redis://127.0.0.1:${proxy.port}` })
  addCleanup(tracker.close)
  const getHealth = async () => (await fetch(`${tracker.url}/healthz`)).status
  expect(await getHealth()).toBe(200)

  await redis.client.replicaof('127.0.0.1', primaryPort)
  expect(await getHealth()).toBe(503)
  proxy.targetPort = primaryPort
  await expect.poll(getHealth).toBe(200)

  const tab = await new TestTab(tracker.url, createRoom().driverKey).join()
  addCleanup(() => tab.close())
  await tab.publishStatement()
})

test('Node names an untrusted certificate, and the tracker admits only the names in it', async ({
  directory,
  addCleanup,
}) => {
  const getPath = (name) => `${directory}/${name}.pem`
  await captureOutput('openssl', [
    ...'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=tracker -addext subjectAltName=IP:127.0.0.1'.split(
      ' ',
    ),
    ...[
      '-CA',
      getPath('fullchain'),
      '-CAkey',
      getPath('privkey'),
      '-out',
      getPath('cert'),
      '-keyout',
      getPath('key'),
    ],
  ])
  const tls = { cert: await readFile(getPath('cert')), key: await readFile(getPath('key')) }
  const tracker = await startTracker({ port: 0, tls })
  addCleanup(tracker.close)
  const { driverKey } = createRoom()
  const listRoom = (env) =>
    promisify(execFile)(process.execPath, [`${ROOT}/dist/node/cli.js`, 'list', '--tracker', tracker.url], {
      env: { TABCAST_HOME: directory, TABCAST_KEY: driverKey, ...env },
    })
  await expect(listRoom({})).rejects.toThrow(/certificate is not trusted.*NODE_EXTRA_CA_CERTS/)
  await listRoom({ NODE_EXTRA_CA_CERTS: getPath('fullchain') })

  const tab = new TestTab(tracker.url, driverKey, { ca: await readFile(getPath('fullchain'), 'utf8') })
  addCleanup(() => tab.close())
  await expect(tab.join({ hostname: 'other.example.com' })).rejects.toThrow(/a name in its TLS certificate/)
})

test('a public page that may not reach a tracker on loopback is told about Local Network Access', async ({
  room,
  site,
  playwright,
  launchOptions,
  addCleanup,
}) => {
  const args = [
    '--host-resolver-rules=MAP page.test 127.0.0.1',
    `--ip-address-space-overrides=127.0.0.1:${site.port}=public`,
  ]
  const browser = await playwright.chromium.launch({
    ...launchOptions,
    args: [...(launchOptions.args ?? []), ...args],
  })
  addCleanup(() => browser.close())
  const tab = await room.openExecutor({
    context: await browser.newContext(),
    origin: `http://page.test:${site.port}`,
    tracker: `http://127.0.0.1:${new URL(room.trackerUrl).port}`,
  })
  const warning = await tab.evaluate(
    () => new Promise((resolve) => mesh.on('warning', ({ message }) => resolve(message))),
  )
  expect(warning).toMatch(/cannot be reached: Local Network Access is denied/)
})
