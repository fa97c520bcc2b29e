import { randomBytes } from 'node:crypto'
import * as fs from 'node:fs'
import { expect } from '@playwright/test'
import { MiB } from '#protocol'
import { getConflictReasons, skipWithoutPosixFiles, test } from '../src/cli.ts'

test('get --follow keeps a folder current, and replaces files atomically', async ({ cluster }) => {
  skipWithoutPosixFiles()
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  // Large enough to be skipped in the payload when it is unchanged.
  const large = 'x'.repeat(5 * MiB)
  const run = machine.start('get', cluster.link, '--follow', '--json', '-n', 'site', '-o', 'out')
  await publish('site', {
    a: 'a',
    b: large,
    same: '1',
    edited: 'old',
    'gone/deep/file': '3',
    'to-file/x': '4',
    'to-dir': '',
  })
  await run.waitForEvent('written')
  const reader = fs.openSync(machine.resolvePath('out/edited'), 'r')
  const { ino } = fs.statSync(machine.resolvePath('out/same'))
  fs.chmodSync(machine.resolvePath('out/edited'), 0o750)

  const second = { a: 'b', b: large, same: '1', edited: 'new', 'to-file': '5', 'to-dir/y': '6' }
  await publish('other', { unrelated: '' })
  await publish('site', second)

  expect(await run.waitForEvent('written', 2)).toMatchObject({
    written: 4,
    unchanged: 2,
    removed: 3,
    conflicts: [],
  })
  expect(machine.read('out')).toEqual(second)
  expect(fs.readdirSync(machine.resolvePath('out')).sort()).toEqual([
    'a',
    'b',
    'edited',
    'same',
    'to-dir',
    'to-file',
  ])
  expect(fs.readFileSync(reader, 'utf8')).toBe('old')
  expect(fs.statSync(machine.resolvePath('out/same')).ino).toBe(ino)
  expect(fs.statSync(machine.resolvePath('out/edited')).mode & 0o777).toBe(0o750)
  await run.stop()
})

test("get neither overwrites nor deletes the user's files or edits, until forced", async ({ cluster }) => {
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = (...args) => machine.start('get', cluster.link, '--json', ...args)
  machine.write({ 'site/mine': 'mine', 'site/clash': 'mine', 'site/equal': '1', 'site/dir/mine': 'mine' })
  await publish('site', { clash: '1', equal: '1', edited: '1', dropped: '1', dir: '1', 'sub/file': '1' })

  expect(getConflictReasons(await get().waitForExit(4), machine)).toEqual({
    'site/clash': 'it was not written by `tabcast get`',
    'site/dir': 'a directory is in its place',
  })

  // An edit that keeps both size and time.
  const { atime, mtime } = fs.statSync(machine.resolvePath('site/edited'))
  machine.write({ 'site/edited': 'x', 'site/dropped': 'x', 'site/sub/mine': 'mine' })
  fs.utimesSync(machine.resolvePath('site/edited'), atime, mtime)
  await publish('site', { clash: '2', edited: '2', new: '2' })
  const kept = { mine: 'mine', 'dir/mine': 'mine', 'sub/mine': 'mine', equal: '1', dropped: 'x', new: '2' }

  expect(getConflictReasons(await get().waitForExit(4), machine)).toEqual({
    'site/clash': 'it was not written by `tabcast get`',
    'site/dropped': 'it has been changed here',
    'site/edited': 'it has been changed here',
  })
  expect(machine.read('site')).toEqual({ ...kept, clash: 'mine', edited: 'x' })

  await get('--force').waitForExit(0)
  expect(machine.read('site')).toEqual({ ...kept, clash: '2', edited: '2' })
})

test('get follows no symbolic link out of its target, to write or to delete', async ({ cluster }) => {
  skipWithoutPosixFiles()
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = (...args) => machine.start('get', cluster.link, '--json', '-o', 'out', ...args)
  const outside = { file: 'outside', old: '1' }
  machine.write({ 'outside/file': outside.file, 'outside/old': outside.old })
  await publish('site', { 'moved/old': '1' })
  await get().waitForExit(0)
  fs.rmSync(machine.resolvePath('out/site/moved'), { recursive: true })
  const links = { 'site/moved': '', 'site/dir': '', 'site/file': 'file', 'site/dangling': 'new', linked: '' }
  for (const [path, to] of Object.entries(links)) {
    fs.symlinkSync(machine.resolvePath('outside', to), machine.resolvePath('out', path))
  }
  await publish('site', { 'dir/file': '2', file: '2', dangling: '2' })
  await publish('linked', { file: '2' })

  const run = await get().waitForExit(4)
  expect(run.getEvents('written').flatMap(({ conflicts }) => conflicts)).toHaveLength(4)
  expect(machine.read('outside')).toEqual(outside)

  await get('--force').waitForExit(0)
  expect(machine.read('outside')).toEqual(outside)
  for (const path of ['site/dir/file', 'site/file', 'site/dangling', 'linked/file']) {
    expect(fs.readFileSync(machine.resolvePath('out', path), 'utf8')).toBe('2')
  }
})

test("a publisher's names neither leave the target nor reach the terminal", async ({ cluster }) => {
  const { mesh, publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  await publish('..', { a: '1' })
  await publish('.ssh', { a: '2', ['long'.repeat(70)]: '' })
  await publish('red\x1b[31m\x9b\n\u202e', { a: '3' })
  await mesh.broadcast(new File(['4'], '../../file'), { name: 'file' })
  await mesh.broadcast(new Map(), { name: 'map' })
  const { id } = await mesh.broadcast(new TextEncoder().encode('5'))

  const runs = await Promise.all([
    machine.start('get', cluster.link, '-o', 'out').waitForExit(4),
    machine.start('list', cluster.link).waitForExit(0),
    machine.start('list', cluster.link, '--json').waitForExit(0),
  ])

  expect(machine.read()).toEqual({
    'out/_../a': '1',
    'out/_.ssh/a': '2',
    'out/red_[31m___/a': '3',
    'out/_.._.._file': '4',
    [`out/${id}`]: '5',
  })
  for (const { stdout, stderr } of runs) {
    expect(stdout).toContain('red\\u001b[31m\\u009b')
    expect(stdout + stderr).toMatch(/^[ -~\n]*$/)
  }
  expect(runs[0].stderr).toMatch(/"map" is a structured value.*cannot hold its name/s)
  expect(runs[2].getEvents('list')[0].broadcasts[2].name).toBe('red\x1b[31m\x9b\n\u202e')
})

test('a get that was stopped resumes, and the next version costs only what changed', async ({ cluster }) => {
  const { mesh } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = () => machine.start('get', cluster.link, '--json', '-n', 'model', '-o', 'copy.bin')
  const getReceivedBytes = async (run) => (await run.waitForExit(0)).getEvents('written')[0].receivedBytes
  const bytes = randomBytes(4 * MiB)
  await mesh.broadcast(new File([bytes], 'model.bin'), { name: 'model' })
  mesh.uploadBytesPerSecond = 1 * MiB

  const first = get()
  await expect
    .poll(() => first.getEvents('progress').at(-1)?.bytes ?? 0, { intervals: [20] })
    .toBeGreaterThan(0)
  mesh.uploadBytesPerSecond = 1
  await first.stop(143)
  expect(machine.read()).toEqual({})
  mesh.uploadBytesPerSecond = Number.POSITIVE_INFINITY
  const resumed = await getReceivedBytes(get())
  expect(resumed.direct + resumed.relayed).toBeGreaterThan(0)
  expect(resumed.direct + resumed.relayed).toBeLessThan(bytes.length)
  expect(fs.readFileSync(machine.resolvePath('copy.bin')).equals(bytes)).toBe(true)

  bytes.write('changed', 2 * MiB)
  await mesh.broadcast(new File([bytes], 'model.bin'), { name: 'model' })
  const changed = await getReceivedBytes(get())
  expect(changed.direct + changed.relayed).toBeLessThan(bytes.length / 10)
  expect(fs.readFileSync(machine.resolvePath('copy.bin')).equals(bytes)).toBe(true)
})

test('a get that was killed while writing still owns what it wrote, and leaves no temporary files', async ({
  cluster,
}) => {
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = () => machine.start('get', cluster.link, '-n', 'site', '-o', '.')
  await publish(
    'site',
    Object.fromEntries(Array.from({ length: 1500 }, (_, index) => [`file ${index}`, 'old'])),
  )

  const first = get()
  const watcher = fs.watch(machine.cwd, (_, name) => name === 'file 10' && first.child.kill('SIGKILL'))
  await first.exited
  watcher.close()
  expect(machine.read()).toMatchObject({ 'file 0': 'old' })

  await publish('site', { 'file 0': 'new' })
  await get().waitForExit(0)
  expect(machine.read()).toEqual({ 'file 0': 'new' })
})

test('the executable bit and empty directories are published and updated', async ({ cluster }) => {
  skipWithoutPosixFiles()
  const [source, kiosk] = [cluster.createMachine(), cluster.createMachine()]
  const isExecutable = (path) => (fs.statSync(kiosk.resolvePath(path)).mode & 0o100) !== 0
  source.write({ 'app/start.sh': 'start', 'app/stop.sh': 'stop' })
  fs.chmodSync(source.resolvePath('app/start.sh'), 0o755)
  fs.mkdirSync(source.resolvePath('app/var/cache'), { recursive: true })
  source.start('publish', 'app', cluster.driverLink, '--watch')
  source.start('publish', 'app/start.sh', cluster.driverLink)
  const follower = kiosk.start('get', cluster.link, '--follow', '--json')
  await follower.waitForEvent('written', 2)
  expect(['app/start.sh', 'app/stop.sh', 'start.sh'].map(isExecutable)).toEqual([true, false, true])
  expect(fs.readdirSync(kiosk.resolvePath('app/var'))).toEqual(['cache'])

  fs.chmodSync(source.resolvePath('app/start.sh'), 0o644)
  fs.chmodSync(source.resolvePath('app/stop.sh'), 0o755)
  fs.renameSync(source.resolvePath('app/var/cache'), source.resolvePath('app/var/log'))
  expect(await follower.waitForEvent('written', 3)).toMatchObject({ written: 2 })
  expect(['app/start.sh', 'app/stop.sh'].map(isExecutable)).toEqual([false, true])
  expect(fs.readdirSync(kiosk.resolvePath('app/var'))).toEqual(['log'])
})

test('get --exec runs once a version is completely installed, and its failure fails get', async ({
  cluster,
}) => {
  skipWithoutPosixFiles()
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = (command) => machine.start('get', cluster.link, '--json', '--exec', command)
  const { id } = await publish('$(echo site)', { a: 'content' })

  const run = await get(
    'echo "$TABCAST_NAME $TABCAST_ID $TABCAST_WRITTEN $(cat "$TABCAST_PATH/a")"; exit 7',
  ).waitForExit(1)
  expect(run.stderr).toContain(`$(echo site) ${id} 1 content\n`)
  expect(run.stderr).toContain('exited with code 7')
  expect(run.getEvents('written')).toHaveLength(1)

  machine.write({ '$(echo site)/a': 'edited' })
  expect((await get('touch ran').waitForExit(4)).stderr).toContain('Did not run --exec')
  expect(machine.read()).not.toHaveProperty('ran')
})

test('get loses no file on a case-insensitive file system', async ({ cluster }) => {
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  machine.setFileSystemFaults({ caseInsensitiveDirectory: machine.cwd })
  const get = () => machine.start('get', cluster.link, '--json', '--force')

  await publish('site', { 'Icon.png': 'upper', 'icon.png': 'lower', Readme: 'text' })
  expect(getConflictReasons(await get().waitForExit(4), machine)).toEqual({
    'site/icon.png': 'this file system treats it and "site/Icon.png" as the same name',
  })
  expect(machine.read('site')).toEqual({ 'icon.png': 'upper', readme: 'text' })

  // Only the case of the names changes.
  await publish('site', { 'icon.png': 'lower', README: 'text' })
  await get().waitForExit(0)
  expect(machine.read('site')).toEqual({ 'icon.png': 'lower', readme: 'text' })
})

test('a file system error is a conflict of one file, and a full disk changes no file', async ({
  cluster,
}) => {
  const { publish } = await cluster.connectDriver()
  const machine = cluster.createMachine()
  const get = () => machine.start('get', cluster.link, '--json')
  const first = { a: '1', locked: '1', 'private/b': '1', obsolete: '1', z: '1' }
  await publish('site', first)
  await get().waitForExit(0)
  await publish('site', { a: '2', 'bad?': '2', locked: '2', 'private/b': '2', z: '2' })

  machine.setFileSystemFaults({ errors: [{ call: 'open', path: 'part.4$', code: 'ENOSPC' }] })
  expect((await get().waitForExit(1)).stderr).toMatch(/"quota".*site.*is full/)
  expect(machine.read('site')).toEqual(first)

  machine.setFileSystemFaults({
    errors: [
      { call: 'rename|unlink', path: '(locked|obsolete)$', code: 'EPERM' },
      { call: 'mkdir', path: 'private', code: 'EACCES' },
      { call: 'lstat|rename', path: '\\?', code: 'EINVAL' },
    ],
  })
  expect(getConflictReasons(await get().waitForExit(4), machine)).toEqual({
    'site/bad?': 'this file system cannot hold its name (EINVAL)',
    'site/locked': expect.stringMatching(/EPERM.*locked/),
    'site/obsolete': expect.stringContaining('EPERM'),
    'site/private/b': expect.stringContaining('EACCES'),
  })
  expect(machine.read('site')).toEqual({ ...first, a: '2', z: '2' })
})
