/** Version 0.1.0 wrote this fixture with `publish`, `hold` and `get`. Every release must open it: never regenerate it. */
import { createHash } from 'node:crypto'
import * as fs from 'node:fs'
import { expect } from '@playwright/test'
import { test } from '../src/cli.ts'
import golden from './cli-format-1.json' with { type: 'json' }

const SITE_FILES = {
  'site/index.html': 'index',
  'site/docs/guide.txt': 'guide',
  'site/edited.txt': 'edited',
  'site/numbers.txt': Array.from({ length: 700 }, (_, index) => `${index + 1}\n`).join(''),
}

const getJournalDirectoryName = (outputDirectory) =>
  createHash('sha256')
    .update(JSON.stringify([golden.room, 'site', outputDirectory, 'site']))
    .digest('hex')
    .slice(0, 32)

function createUpgradedMachine(cluster) {
  const machine = cluster.createMachine()
  machine.env.TABCAST_KEY = `${cluster.tracker.url}/#${golden.driverKey}`
  for (const [path, content] of Object.entries(golden.files)) {
    machine.write({ [`../home/${path}`]: Buffer.from(content, 'base64') })
  }
  machine.write(SITE_FILES)
  return machine
}

test('publish, hold and get open their stores of format 1', async ({ cluster }) => {
  const machine = createUpgradedMachine(cluster)
  const listStoreDirectories = () => fs.readdirSync(`${machine.home}/rooms/${golden.room}`)
  const storeDirectories = listStoreDirectories()

  // One process runs at a time, so each can only have read its own store.
  const get = await machine.start('get', '-o', 'copy', '--json').waitForExit(0)
  expect(get.getEvents('written')).toMatchObject([{ id: golden.broadcastId }])
  expect(machine.read('copy')).toEqual(SITE_FILES)
  for (const [event, ...args] of [
    ['held', 'hold'],
    ['unchanged', 'publish', 'site'],
  ]) {
    const run = machine.start(...args, '--json')
    expect(await run.waitForEvent(event)).toMatchObject({ id: golden.broadcastId })
    await run.stop()
  }
  expect(listStoreDirectories()).toEqual(storeDirectories)
})

test('get still owns the files that a journal of format 1 lists', async ({ cluster }) => {
  const { outputDirectory, directoryName, text } = golden.journal
  expect(getJournalDirectoryName(outputDirectory)).toBe(directoryName)
  const machine = createUpgradedMachine(cluster)
  machine.write({
    [`../home/targets/${getJournalDirectoryName(machine.cwd)}/journal`]: text,
    'site/edited.txt': 'local edit',
  })
  const { publish } = await cluster.connectDriver(golden.driverKey)
  await publish('site', { 'index.html': 'new', 'edited.txt': 'new' })

  const get = await machine.start('get', '--json').waitForExit(4)

  expect(get.getEvents('written')).toMatchObject([{ written: 1, removed: 2, conflicts: [{}] }])
  expect(machine.read()).toEqual({ 'site/index.html': 'new', 'site/edited.txt': 'local edit' })
  expect(fs.existsSync(machine.resolvePath('site/docs'))).toBe(false)
})
