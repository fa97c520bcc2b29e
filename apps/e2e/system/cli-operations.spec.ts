/** The command line in CI jobs and on long-running machines. These tests wait for real backoff and debounce timers. */
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { createServer } from 'node:http'
import { connect, createServer as createTcpServer } from 'node:net'
import { expect } from '@playwright/test'
import sirv from 'sirv'
import { KiB } from '#protocol'
import { startTracker } from '#tracker'
import { skipWithoutPosixFiles, test } from '../src/cli.ts'

const createRandomText = (length) => randomBytes(length / 2).toString('hex')

async function listen(server) {
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  return `http://127.0.0.1:${server.address().port}`
}

test('publish --no-serve exits once the mirror and the tracker suffice, and publishes nothing otherwise', async ({
  cluster,
}) => {
  const [job, nextJob, kiosk] = [cluster.createMachine(), cluster.createMachine(), cluster.createMachine()]
  await cluster.tracker.close()
  cluster.tracker = await startTracker({ port: 0, dataDirectory: cluster.createMachine().home })
  const files = { 'site/a.txt': createRandomText(100_000), 'site/b/c.txt': 'c' }
  job.write(files)
  nextJob.write(files)
  const origin = await listen(createServer(sirv(job.cwd, { dev: true })))
  const publish = (machine, path) =>
    machine.start('publish', 'site', cluster.driverLink, '--mirror', origin + path, '--no-serve', '--json')

  const [{ id }] = (await publish(job, '/site/').waitForExit(0)).getEvents('published')
  expect((await publish(job, '/missing/').waitForExit(1)).stderr).toContain('404')
  expect((await publish(nextJob, '/site/').waitForExit(0)).getEvents('unchanged')).toMatchObject([{ id }])
  const get = await kiosk.start('get', cluster.link, '--json').waitForExit(0)
  expect(get.getEvents('written')).toMatchObject([{ id }])
  expect(kiosk.read()).toEqual(files)

  const serving = job.start('publish', 'site', cluster.driverLink, '--mirror', `${origin}/missing/`, '--json')
  await serving.waitForEvent('published')
  await expect.poll(() => serving.stderr).toMatch(/"warning".*"mirror".*404/)
})

test('rollback sends no payload to followers, and recovers from a destroyed newest version', async ({
  cluster,
}) => {
  const { publish } = await cluster.connectDriver()
  const [admin, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  admin.env.TABCAST_KEY = cluster.driverLink
  const follower = kiosk.start('get', cluster.link, '--follow', '--json')
  const good = { a: createRandomText(200_000) }
  const first = await publish('site', good)
  await follower.waitForEvent('written')
  await publish('site', { a: createRandomText(200_000) })
  const { receivedBytes } = await follower.waitForEvent('written', 2)

  const [rollback] = (await admin.start('rollback', 'site', '--json').waitForExit(0)).getEvents('published')
  expect(rollback.from).toBe(first.id)
  expect(await follower.waitForEvent('written', 3)).toMatchObject({ id: rollback.id, receivedBytes })
  expect(kiosk.read('site')).toEqual(good)

  const bad = await publish('site', { a: 'bad' })
  await follower.waitForEvent('written', 4)
  await bad.destroy()
  const { stdout } = await admin.start('list').waitForExit(0)
  expect(stdout).toContain('The newest version of "site" was destroyed')
  expect(stdout).not.toContain('no broadcasts')
  await admin.start('rollback', 'site').waitForExit(0)
  await follower.waitForEvent('written', 5)
  expect(kiosk.read('site')).toEqual(good)
})

test('a running publish serves a rollback after that command has exited', async ({ cluster }) => {
  const [source, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  const good = { 'site/a': createRandomText(100_000) }
  source.write(good)
  const publisher = source.start('publish', 'site', cluster.driverLink, '--watch', '--json')
  await publisher.waitForEvent('published')
  source.write({ 'site/a': 'bad' })
  await publisher.waitForEvent('published', 2)

  await source.start('rollback', 'site', cluster.driverLink).waitForExit(0)
  await kiosk.start('get', cluster.link).waitForExit(0)
  expect(kiosk.read()).toEqual(good)
})

test("du shows space by room and name, and prune keeps publishers' copies until forced", async ({
  cluster,
}) => {
  const machine = cluster.createMachine()
  const runJson = async (command, ...args) =>
    (await machine.start(command, '--json', ...args).waitForExit(0)).getEvents(command)[0]
  machine.write({ 'vidéo 1': randomBytes(100 * KiB) })
  const publisher = machine.start('publish', 'vidéo 1', cluster.driverLink, '--json')
  await publisher.waitForEvent('published')
  await machine.start('get', cluster.link, '-o', 'copy').waitForExit(0)
  const { room } = await runJson('room', cluster.link)
  expect(await runJson('list', cluster.link)).toMatchObject({ room })

  const { rooms } = await runJson('du')
  const names = [{ name: 'vidéo 1', versionCount: 1, diskBytes: expect.closeTo(100 * KiB, -4) }]
  expect(rooms).toMatchObject([
    {
      room,
      stores: [
        { names, isInUse: false },
        { names, isInUse: true },
      ],
    },
  ])
  expect(await runJson('prune', '--force')).toMatchObject({
    deleted: [{}],
    kept: [{ reason: 'it is in use' }],
  })
  await publisher.stop()
  expect(await runJson('prune')).toMatchObject({
    deleted: [],
    kept: [{ reason: "it has a publisher's copy" }],
  })
  await runJson('prune', '--room', room, '--force')
  expect(await runJson('du')).toMatchObject({ diskBytes: 0, rooms: [] })
  expect(Object.keys(machine.read('copy'))).toEqual(['vidéo 1'])
})

test('hold --disk-limit keeps the version that is on disk when the next does not fit', async ({
  cluster,
}) => {
  const { mesh, publish } = await cluster.connectDriver()
  const [server, reader] = [cluster.createMachine(), cluster.createMachine()]
  const hold = () => server.start('hold', cluster.link, '--disk-limit', '1MiB', '--json')
  const content = randomBytes(600 * KiB)
  const { id } = await publish('model', { a: content })
  const holder = hold()
  await holder.waitForEvent('held')
  await publish('model', { a: randomBytes(600 * KiB) })
  await expect.poll(() => holder.stderr).toContain('"quota"')
  await holder.stop()
  expect(holder.getEvents('held')).toMatchObject([{ id }])

  await mesh.close()
  await hold().waitForEvent('held')
  await reader.start('get', cluster.link, '-n', id, '-o', 'model').waitForExit(0)
  expect(fs.readFileSync(reader.resolvePath('model/a')).equals(content)).toBe(true)
})

test('get waits for a slow tracker rather than report its stored version', async ({ cluster }) => {
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  await publish('site', { a: 'old' })
  await machine.start('get', cluster.link).waitForExit(0)
  const { id } = await publish('site', { a: 'new' })
  const slowProxy = createTcpServer((socket) => {
    socket.on('error', () => {})
    setTimeout(() => {
      const upstream = connect(Number(new URL(cluster.tracker.url).port), '127.0.0.1')
      socket.pipe(upstream.on('error', () => {})).pipe(socket)
    }, 3500)
  })
  const tracker = await listen(slowProxy)

  const [get, list] = await Promise.all(
    ['get', 'list'].map((command) =>
      machine.start(command, cluster.link, '--tracker', tracker, '--json').waitForExit(0),
    ),
  )
  expect(get.getEvents('written')).toMatchObject([{ id }])
  expect(list.getEvents('list')).toMatchObject([{ broadcasts: [{ id }] }])
})

test('get --follow restores deleted files, and outlasts a locked file and a full disk', async ({
  cluster,
}) => {
  skipWithoutPosixFiles()
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const waitForFiles = (files) => expect.poll(() => machine.read('site')).toEqual(files)
  machine.setFileSystemFaults({})
  const run = machine.start('get', cluster.link, '--follow', '--json', '--exec', 'cat site/b >> hook.log')
  await publish('site', { a: '1', b: '1' })
  await expect.poll(() => machine.read()['hook.log']).toBe('1')
  fs.rmSync(machine.resolvePath('site/a'))
  expect(await run.waitForEvent('written', 2)).toMatchObject({ written: 1, unchanged: 1 })

  machine.setFileSystemFaults({ errors: [{ call: 'rename', path: 'site/b$', code: 'EPERM' }] })
  await publish('site', { a: '2', b: '2' })
  expect(await run.waitForEvent('written', 3)).toMatchObject({ written: 1, conflicts: [{}] })
  machine.setFileSystemFaults({})
  await expect.poll(() => machine.read()['hook.log']).toBe('12')

  for (const fullDirectory of [machine.cwd, machine.home]) {
    const files = { a: createRandomText(10_000), b: '3' }
    const previousOutputLength = run.stderr.length
    machine.setFileSystemFaults({ errors: [{ call: 'open|writeFile', path: fullDirectory, code: 'ENOSPC' }] })
    await publish('site', files)
    await expect.poll(() => run.stderr.slice(previousOutputLength)).toContain('"quota"')
    machine.setFileSystemFaults({})
    await waitForFiles(files)
  }
  await expect.poll(() => machine.read()['hook.log']).toBe('1233')
  await run.stop()
})

test('publish --watch outlasts a full disk, temporary files and a log that never stops growing', async ({
  cluster,
}) => {
  const [source, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  source.write({ 'site/page': createRandomText(10_000), 'site/vanished': '' })
  const vanished = { call: 'lstat', path: 'vanished', code: 'ENOENT' }
  source.setFileSystemFaults({
    errors: [vanished, { call: 'open|writeFile', path: 'packs.', code: 'ENOSPC' }],
  })
  const run = source.start('publish', 'site', cluster.driverLink, '--watch', '--json')
  await expect.poll(() => run.stderr).toContain('"quota"')
  source.setFileSystemFaults({ errors: [vanished] })
  await run.waitForEvent('published')

  let lineCount = 0
  using _writer = setInterval(() => {
    fs.appendFileSync(source.resolvePath('site/log'), `${++lineCount}\n`)
    source.write({ [`site/${lineCount}.tmp`]: 'temporary' })
    fs.rmSync(source.resolvePath(`site/${lineCount - 1}.tmp`), { force: true })
  }, 10)
  source.write({ 'site/page': 'new' })
  await expect.poll(() => run.getEvents('published').length, { timeout: 40_000 }).toBe(2)
  await kiosk.start('get', cluster.link).waitForExit(0)

  expect(kiosk.read('site')).toMatchObject({ page: 'new', log: expect.stringMatching(/^1\n2\n/) })
  expect(run.stderr).toMatch(/Still changing.*log/)
  await run.stop()
})
