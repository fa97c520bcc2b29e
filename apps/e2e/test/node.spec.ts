import { createHash, randomBytes } from 'node:crypto'
import { readFileSync } from 'node:fs'
import { mergeTests } from '@playwright/test'
import { MiB } from '#protocol'
import { connect } from '../../../packages/node/src/index.ts'
import { test as withCluster } from '../src/cli.ts'
import { expect, test as withRoom } from '../src/fixtures.ts'
import { getStats, publishBytes } from '../src/steps.ts'

const test = mergeTests(withRoom, withCluster)
const computeSha256 = (bytes) => createHash('sha256').update(bytes).digest('hex')

test('a folder goes from Node to a browser, and bytes go back, over direct links', async ({
  room,
  cluster,
}) => {
  const machine = cluster.createMachine()
  machine.env.TABCAST_KEY = room.keys.driverKey
  machine.env.TABCAST_TRACKER = room.trackerUrl
  const video = randomBytes(3 * MiB)
  const page = 'compressible '.repeat(50_000)
  machine.write({ 'lesson/video.mp4': video, 'lesson/index.html': page })
  const run = machine.start('publish', 'lesson', '--until-copies', '1')
  const tab = await room.openDriver()

  const files = await tab.evaluate(async () => {
    const folder = await (await mesh.latest('lesson')).value()
    return Promise.all([...folder].map(async ([path, blob]) => [path, blob.type, await digest(blob)]))
  })
  expect(files).toEqual([
    ['index.html', 'text/html', computeSha256(page)],
    ['video.mp4', 'video/mp4', computeSha256(video)],
  ])
  await run.waitForExit(0)
  expect((await getStats(tab)).receivedBytes.direct).toBeGreaterThan(0)

  const published = await publishBytes(tab, 3 * MiB, { name: 'answer' })
  const get = await machine.start('get', '-n', 'answer', '--json').waitForExit(0)
  expect(computeSha256(readFileSync(machine.resolvePath('answer')))).toBe(published.sha256)
  expect(get.getEvents('written')[0].receivedBytes.direct).toBeGreaterThan(0)
})

test('a tab and a Node process exchange messages', async ({ room }) => {
  const tab = await room.openExecutor({ label: 'browser' })
  const tabId = await tab.evaluate(() => {
    mesh.on('message', ({ from, value }) => mesh.sendMessage(from.id, { from, bytes: value.toReversed() }))
    return mesh.tabId
  })
  const driver = await connect({
    tracker: room.trackerUrl,
    key: room.keys.driverKey,
    label: 'node',
    store: false,
  })
  const reply = new Promise((resolve) => driver.on('message', resolve))
  const bytes = new Uint8Array(randomBytes(MiB / 2))
  await driver.sendMessage(tabId, bytes)
  const { from, value } = await reply
  await driver.close()

  expect(from).toEqual({ id: tabId, label: 'browser', isDriver: false })
  expect(value.from).toEqual({ id: driver.tabId, label: 'node', isDriver: true })
  expect(computeSha256(value.bytes)).toBe(computeSha256(bytes.toReversed()))
})
