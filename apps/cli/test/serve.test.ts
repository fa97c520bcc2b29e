import { createHmac } from 'node:crypto'
import { cp, mkdir, mkdtemp, readdir, rm, symlink } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest'
import { TestTab } from '#harness'
import { createRoom, formatBytes, KiB, MiB } from '#protocol'
import { DEFAULT_TRACKER_LIMITS } from '#tracker'
import { dependencies } from '../../../package.json'
import { ROOT, spawnServe } from './serve-process.ts'

const { driverKey, executorKey } = createRoom()
const packageDirectory = await mkdtemp(join(tmpdir(), 'tabcast-serve-'))

// Recreates an installation without the optional WebRTC module.
beforeAll(async () => {
  for (const path of ['package.json', 'dist/node', 'dist/demo']) {
    await cp(join(ROOT, path), join(packageDirectory, path), { recursive: true })
  }
  for (const name of Object.keys(dependencies)) {
    const linkPath = join(packageDirectory, 'node_modules', name)
    await mkdir(dirname(linkPath), { recursive: true })
    await symlink(join(ROOT, 'node_modules', name), linkPath, 'junction')
  }
})
afterAll(() => rm(packageDirectory, { recursive: true }))

function startServe(flags, env = {}) {
  const home = join(packageDirectory, expect.getState().currentTestName.replace(/\W+/g, '-'))
  const args = flags.split(' ').filter(Boolean)
  const server = spawnServe(args, { TABCAST_PORT: '0', TABCAST_HOME: home, ...env }, packageDirectory)
  onTestFinished(() => server.stop())
  return { ...server, home, connectTab: async (key, options) => new TestTab(await server.url, key, options) }
}

const getHttpStatus = async (url) => (await fetch(url)).status

test('by default it serves the demo to this machine, and keeps records across a graceful stop', async ({
  skip,
}) => {
  skip(process.platform === 'win32', 'A graceful stop requires SIGTERM.')
  const first = startServe('', { TABCAST_LAN: 'false', TABCAST_METRICS: '0', TABCAST_NO_DATA: 'no' })
  const url = await first.url
  expect(await (await fetch(url)).text()).toContain('<title>Tabcast')
  expect(await (await fetch(`${url}/reach.json`)).json()).toEqual({ loopbackOnly: true, hosts: [] })
  expect([await getHttpStatus(`${url}/healthz`), await getHttpStatus(`${url}/metrics`)]).toEqual([200, 404])
  const tab = await (await first.connectTab(driverKey)).join()
  const { text } = await tab.publishStatement()

  expect(await first.stop('SIGTERM')).toEqual({ code: 0, stderr: '' })
  expect(await tab.closed).toBe('transport close')
  expect(first.lines).toEqual([
    `Tabcast is running. Open ${url}/ in a few tabs.`,
    expect.stringContaining('Only this machine'),
    `Records are kept in ${first.home}/tracker (up to 1 GiB), until their room has had no tab for 30 days.`,
  ])

  const second = startServe('')
  expect((await (await second.connectTab(executorKey)).join()).getEvents('statements')).toEqual([[text]])
  expect((await second.stop('SIGINT')).code).toBe(0)
})

test('flags and variables configure the tracker, whose JSON log contains no secret', async ({ skip }) => {
  skip(process.platform === 'win32', 'A graceful stop requires SIGTERM.')
  const server = startServe(
    '--json --log-level debug --prefix /team --no-demo --relay-rate 2MiB --quota 40k --expiry-days 0.5 --limits rooms=7',
    {
      TABCAST_PREFIX: '/overruled',
      TABCAST_DATA: join(packageDirectory, 'records'),
      TABCAST_METRICS: 'true',
      TABCAST_TRUST_PROXY: '1',
      TABCAST_ORIGINS: 'https://a.example.com, https://b.example.com,',
      TABCAST_TOKENS: 'hunter2-a,hunter2-b\r\n',
      TABCAST_STUN: 'stun:127.0.0.1:3478',
      TABCAST_TURN: 'turn:127.0.0.1:3478',
      TABCAST_TURN_SECRET: 'hunter2-c\r\n',
    },
  )
  const url = await server.url
  expect(url).toMatch(/:\d+\/team$/)
  expect(await getHttpStatus(`${url}/`)).toBe(404)
  const connectFrom = (origin) =>
    server.connectTab(driverKey, { extraHeaders: { origin, 'x-forwarded-for': '192.0.2.1' } })
  await expect((await connectFrom('https://c.example.com')).challenge).rejects.toThrow()
  await expect((await connectFrom('https://a.example.com')).join({ token: 'hunter2' })).rejects.toThrow(
    /token/,
  )
  const tab = await (await connectFrom('https://b.example.com')).join({ token: 'hunter2-b' })
  const [stun, { username, credential }] = tab.joinResponse.iceServers
  expect(stun.urls).toEqual(['stun:127.0.0.1:3478'])
  expect(credential).toBe(createHmac('sha1', 'hunter2-c').update(username).digest('base64'))
  await expect(tab.publishStatement({ body: new Uint8Array(50 * KiB) })).rejects.toMatchObject({
    code: 'quota',
  })
  const metrics = await (await fetch(`${url}/metrics`)).text()
  expect(metrics).toContain('tabcast_turned_away_total{reason="origin"} 1')
  expect(metrics).toContain('process_resident_memory_bytes')

  await server.stop('SIGTERM')
  expect(server.lines.map((line) => JSON.parse(line))).toMatchObject([
    {
      level: 'info',
      msg: 'tracker listening',
      limits: { relayBytesPerSecond: 2 * MiB, diskBytes: 40 * KiB, abandonedRoomDays: 0.5, rooms: 7 },
    },
    { level: 'warn', msg: 'connection refused', address: '192.0.2.1', origin: 'https://c.example.com' },
    { level: 'warn', msg: 'message refused', code: 'refused' },
    { level: 'debug', msg: 'tab joined', tab: tab.id },
    { level: 'warn', msg: 'message refused', code: 'quota' },
    { level: 'debug', msg: 'tab left' },
    { level: 'info', msg: 'tracker closed' },
  ])
  expect(server.lines.join()).not.toContain('hunter2')
  expect(await readdir(join(packageDirectory, 'records/rooms-v1'))).toHaveLength(1)
})

test('escapes control characters in the log, and keeps serving when stdout is closed', async () => {
  const server = startServe('--no-data --origins https://a.example.com')
  const connectWithControlCharacters = async () =>
    (await server.connectTab(driverKey, { extraHeaders: { origin: '\x9b2J' } })).challenge.catch(() => {})
  await connectWithControlCharacters()
  await expect.poll(() => server.lines[3]).toMatch(/Z warn: connection refused .* origin="[^\x9b]*\\u009b2J"/)
  server.child.stdout.destroy()
  await connectWithControlCharacters()
  await (await (await server.connectTab(driverKey)).join()).publishStatement()
  await expect(readdir(server.home)).rejects.toMatchObject({ code: 'ENOENT' })
})

test.each([
  ['--port 80a', {}, /--port.*up to 65535/],
  ['--quota lots', {}, /--quota.*such as/],
  ['', { TABCAST_TOKENS: ' ' }, /TABCAST_TOKENS.*empty/],
  ['', { TABCAST_LAN: 'perhaps' }, /TABCAST_LAN: expected true or false/],
  ['--tls-cert cert.pem', {}, /--tls-key together/],
  ['--tls-cert missing.pem --tls-key key.pem', {}, /Cannot read missing\.pem/],
  ['--no-data --data records', {}, /only one of/],
  ['--limits room=1', {}, /limits\.room.*no such limit/],
])('%s %o fails at startup, naming the cause', async (flags, env, cause) => {
  expect(await startServe(flags, env).exited).toEqual({ code: 2, stderr: expect.stringMatching(cause) })
})

test('ignores the TABCAST_PORT that Kubernetes injects, and --no-stun turns STUN off', async () => {
  const { exited, lines } = startServe('--no-data --no-stun --redis redis://unused', {
    TABCAST_PORT: 'tcp://10.96.0.7:80',
  })
  expect(await exited).toMatchObject({ stderr: expect.stringContaining('only one of --data') })
  expect(lines).toEqual([])
  const tab = await (await startServe('--no-data --no-stun').connectTab(driverKey)).join()
  expect(tab.joinResponse).toMatchObject({ iceServers: [], persistsRecords: false })
  expect(tab.joinResponse.stunPort).toBeUndefined()
})

test("the defaults in --help match the tracker's", async () => {
  const { exited, lines } = startServe('--help')
  await exited
  const help = lines.join(' ').replace(/\s+/g, ' ')
  const { relayBytesPerSecond, diskBytes, abandonedRoomDays } = DEFAULT_TRACKER_LIMITS
  for (const defaultValue of [formatBytes(relayBytesPerSecond), formatBytes(diskBytes), abandonedRoomDays]) {
    expect(help).toContain(`(default: ${defaultValue})`)
  }
})
