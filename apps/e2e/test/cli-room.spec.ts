import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { expect } from '@playwright/test'
import { startTracker } from '#tracker'
import { skipWithoutPosixFiles, test } from '../src/cli.ts'

const createRandomText = (length) => randomBytes(length / 2).toString('hex')

test('publish --until-copies counts gets that have left, and skips links, hidden entries and its key', async ({
  cluster,
}) => {
  skipWithoutPosixFiles()
  const [source, first, second] = [cluster.createMachine(), cluster.createMachine(), cluster.createMachine()]
  const files = {
    'site/index.html': createRandomText(100_000),
    'site/.well-known/é ü': '',
    'site/a/b/c': 'c',
  }
  source.write({
    ...files,
    'site/room.key': cluster.driverLink,
    'site/.git/HEAD': '',
    'site/.env': '',
    secret: 'secret',
  })
  fs.symlinkSync('../secret', source.resolvePath('site/link'))
  fs.utimesSync(source.resolvePath('site/a/b/c'), 1e9, 1e9)

  const run = source.start('publish', 'site', '-k', 'site/room.key', '--until-copies', '2', '--json')
  const { link } = await run.waitForEvent('published')
  await first.start('get', link).waitForExit(0)
  await run.waitForEvent('copies')
  expect(run.child.exitCode).toBe(null)
  await second.start('get', link, '--no-cache').waitForExit(0)
  await run.waitForExit(0)

  expect(link).toBe(cluster.link)
  expect([first.read(), second.read()]).toEqual([files, files])
  expect(fs.statSync(first.resolvePath('site/a/b/c')).mtimeMs).toBe(1e12)
  expect(run.stderr).toMatch(/2 hidden entries.*\.env.*\.git.*link.*symbolic link.*room\.key.*holds a key/s)
})

test('publish makes no new version of the same content, and times out without copies', async ({
  cluster,
}) => {
  const [source, other] = [cluster.createMachine(), cluster.createMachine()]
  const publish = (machine) =>
    machine.start(
      'publish',
      'notes',
      cluster.driverLink,
      '--until-copies',
      '1',
      '--timeout',
      '0.05s',
      '--json',
    )
  source.write({ notes: 'one' })
  const first = await publish(source).waitForExit(3)
  expect(JSON.parse(first.stderr).message).toContain('0 of 1 copy')

  source.write({ notes: 'one' })
  const [{ id }] = first.getEvents('published')
  expect((await publish(source).waitForExit(3)).getEvents('unchanged')).toMatchObject([{ id }])

  // No holder of the first version is connected, so another machine cannot reuse it.
  other.write({ notes: 'one' })
  expect((await publish(other).waitForExit(3)).getEvents('published')).toHaveLength(1)
})

test('publish --watch publishes each change, but no missing or empty directory, in one line each', async ({
  cluster,
}) => {
  const [source, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  source.write({ 'site/a': 'one', 'site/b': 'two' })
  const run = source.start('publish', 'site', cluster.driverLink, '--watch')
  const follower = kiosk.start('get', cluster.link, '--follow', '--json')
  await follower.waitForEvent('written')

  fs.renameSync(source.resolvePath('site'), source.resolvePath('away'))
  await expect.poll(() => run.stderr).toContain('There is no file or directory at "site"')
  fs.mkdirSync(source.resolvePath('site'))
  await expect.poll(() => run.stderr).toContain('no files to publish')
  source.write({ 'next/a': 'eno', 'next/c/d': 'three' })
  fs.renameSync(source.resolvePath('next'), source.resolvePath('site'))
  await follower.waitForEvent('written', 2)

  expect(kiosk.read('site')).toEqual({ a: 'eno', 'c/d': 'three' })
  await Promise.all([run.stop(), follower.stop()])
  expect(run.stdout).toMatch(/^Published site .*\n {2}http.*\nPublished site .*\n$/)
})

test('publish prints who has the content, and republishes if its store has lost pieces', async ({
  cluster,
}) => {
  const [source, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  const files = { data: createRandomText(100_000) }
  source.write(files)
  await cluster.connectDriver()
  const first = source.start('publish', 'data', cluster.driverLink, '--json')
  await first.waitForEvent('published')
  await first.stop()
  const packPaths = fs.globSync(`${source.home}/rooms/*/*/tabcast.packs/*`)
  expect(packPaths).not.toEqual([])
  for (const path of packPaths) fs.rmSync(path)

  const run = source.start('publish', 'data', cluster.driverLink)
  await expect.poll(() => run.stdout).toContain('Published data')
  const follower = kiosk.start('get', cluster.link, '--follow', '--json', '--label', 'Lobby\x1b[2J')
  await follower.waitForEvent('written')
  expect(kiosk.read()).toEqual(files)
  await expect.poll(() => run.stdout).toMatch(/Lobby\\u001b\[2J has it\n.*1 machine has it/s)
})

test('publish --dry-run lists sizes offline, and an unreadable entry is an error', async ({ cluster }) => {
  const machine = cluster.createMachine()
  const link = `http://127.0.0.1:1/#${cluster.keys.driverKey}`
  const dryRun = (...args) => machine.start('publish', 'site', link, '--dry-run', ...args)
  machine.write({ 'site/a': 'abc', 'site/.env': `TABCAST_KEY=${link}`, 'site/.hidden': '', 'site/db/b': '' })
  machine.setFileSystemFaults({ errors: [{ call: 'readdir', path: 'db', code: 'EACCES' }] })

  expect((await dryRun().waitForExit(1)).stderr).toMatch(/Cannot read "site.db.*EACCES.*--exclude/)
  const { stdout, stderr } = await dryRun('--include-hidden', '-x', 'site/db', '-x', '*.pem').waitForExit(0)
  expect(stdout).toMatch(/^ +0 B {2}\.hidden\n +3 B {2}a\nWould publish site: 2 files, 3 B\.\n$/)
  expect(stderr).toMatch(/"\.env": it contains the room's driver key.*nothing matches "\*\.pem"/s)
  expect(fs.existsSync(machine.home)).toBe(false)
})

test('hold serves a room after its publisher has left, across restarts of itself and the tracker', async ({
  cluster,
}) => {
  const [source, server, reader] = [cluster.createMachine(), cluster.createMachine(), cluster.createMachine()]
  const files = { 'data.csv': createRandomText(200_000) }
  source.write(files)
  const holder = server.start('hold', cluster.link, '--json')
  await source.start('publish', 'data.csv', cluster.driverLink, '--until-copies', '1').waitForExit(0)
  await holder.stop()

  await cluster.tracker.close()
  const restarted = server.start('hold', cluster.link, '--json')
  await expect.poll(() => restarted.stderr).toContain('is unreachable')
  cluster.tracker = await startTracker({ port: Number(new URL(cluster.tracker.url).port) })
  await (await cluster.connectDriver()).mesh.latest('data.csv')

  await reader.start('get', cluster.link).waitForExit(0)
  expect(reader.read()).toEqual(files)
  await restarted.stop()
})

test("unpersist and destroy reach a holder's copies, and list shows what is left", async ({ cluster }) => {
  const { mesh, publish } = await cluster.connectDriver()
  const [server, admin] = [cluster.createMachine(), cluster.createMachine()]
  admin.env.TABCAST_KEY = cluster.driverLink
  const listBroadcasts = async (...args) =>
    (await admin.start('list', '--json', ...args).waitForExit(0)).getEvents('list')[0].broadcasts
  const old = await publish('site', { a: createRandomText(10_000) })
  const { id } = await publish('site', { a: createRandomText(10_000) })
  await publish('kept', { a: createRandomText(10_000) })
  const holder = server.start('hold', cluster.link, '--json')
  await holder.waitForEvent('held', 3)

  await admin.start('unpersist', id).waitForExit(0)
  expect(await holder.waitForEvent('removed')).toMatchObject({ id, reason: 'unpersisted' })
  expect(await holder.waitForEvent('held', 4)).toMatchObject({ id })
  expect(await listBroadcasts()).toMatchObject([
    { id, name: 'site', kind: 'folder', size: 10_000, copies: 2 },
    {},
  ])

  const destroyed = (await admin.start('destroy', 'site', '--json').waitForExit(0)).getEvents('destroyed')
  expect(destroyed.map(({ id }) => id).sort()).toEqual([id, old.id].sort())
  await expect(mesh.latest('site')).rejects.toMatchObject({ code: 'destroyed' })
  expect(await listBroadcasts('--all')).toMatchObject([{ name: 'kept' }])
  await holder.stop()
})

test('destroy empties the store of a publish that has exited, and a get with no holder times out', async ({
  cluster,
}) => {
  const source = cluster.createMachine()
  source.env.TABCAST_KEY = cluster.driverLink
  // A tracker that keeps no records forgets a room that is empty.
  await cluster.connectDriver()
  const content = createRandomText(10_000)
  const isStored = () =>
    Object.values(source.read('../home')).some((file) => file.includes(content.slice(0, 99)))
  source.write({ secret: content })
  const run = source.start('publish', 'secret', '--json')
  await run.waitForEvent('published')
  await run.stop()
  expect(isStored()).toBe(true)

  const get = await cluster.createMachine().start('get', cluster.link, '--timeout', '0.3s').waitForExit(3)
  expect(get.stderr).toContain('no tab that holds it is connected')

  await source.start('destroy', 'secret').waitForExit(0)
  expect(isStored()).toBe(false)
})

test('room saves a key that only its owner reads, and never over another', async ({ cluster }) => {
  skipWithoutPosixFiles()
  const machine = cluster.createMachine()
  const made = await machine
    .start('room', '-o', 'room.key', '--tracker', 'https://example.com/tc/')
    .waitForExit(0)
  const saved = machine.read()['room.key']
  await machine.start('room', '-o', 'room.key').waitForExit(2)
  const [shown] = (await machine.start('room', '-k', 'room.key', '--json').waitForExit(0)).getEvents('room')

  expect(saved).toMatch(/^https:\/\/example\.com\/tc\/#tcd1_[\w-]+\n$/)
  expect(fs.statSync(machine.resolvePath('room.key')).mode & 0o777).toBe(0o600)
  expect(shown.driverLink).toBe(saved.trim())
  expect(made.stdout).toContain(shown.executorLink)
  expect(made.stdout).not.toContain('tcd1_')
})

test('each kind of failure has its exit code and names its cause', async ({ cluster }) => {
  const machine = cluster.createMachine()
  const expectFailure = async (code, cause, ...args) =>
    expect((await machine.start(...args).waitForExit(code)).stderr).toContain(cause)

  await expectFailure(2, 'executor key', 'publish', '.', cluster.link)
  await expectFailure(2, 'no file or directory', 'publish', 'missing', cluster.driverLink)
  await expectFailure(2, 'such as 30s', 'get', cluster.link, '--timeout', 'soon')
  await expectFailure(1, 'no broadcast "typo"', 'get', cluster.link, '-n', 'typo')
  await cluster.tracker.close()
  await expectFailure(3, 'cannot be reached', 'list', cluster.link)
  cluster.tracker = await startTracker({ port: 0, tokens: ['secret'] })
  await expectFailure(1, 'token', 'list', cluster.link)
})
