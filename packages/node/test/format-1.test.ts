/** Users keep stores. These fixtures must open in every later release: never regenerate them. */
import { mkdir, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { startTracker } from '#tracker'
import { createTemporaryDirectory } from '../../file-system/test/temporary-directory.ts'
import { connect } from '../src/connect.ts'
import golden from './format-1.json'
import goldenPins from './format-1-pins.json'

async function openFixture({ files, driverKey }, store) {
  const directory = await createTemporaryDirectory()
  for (const [path, content] of Object.entries(files)) {
    await mkdir(dirname(join(directory, path)), { recursive: true })
    await writeFile(join(directory, path), content, 'base64')
  }
  const tracker = await startTracker({ port: 0, host: '127.0.0.1', stun: false })
  onTestFinished(() => tracker.close())
  const mesh = await connect({ tracker: tracker.url, key: driverKey, store, directory })
  onTestFinished(() => mesh.close())
  return mesh
}

test('a directory of format 1 yields its identity, values and removals', async () => {
  const mesh = await openFixture(golden, 'golden')
  expect(mesh.tabId.split('.')[0]).toBe(golden.storeId)
  expect([...(await (await mesh.latest('published')).value())]).toEqual([
    ['when', new Date(1_700_000_000_000)],
    ['text', 'é'.repeat(1100)],
  ])
  const files = await (await mesh.latest('fetched')).value()
  expect(await files.get('notes/a.txt').text()).toBe('All work and no play. '.repeat(200))
  await expect(mesh.latest('destroyed')).rejects.toMatchObject({ code: 'destroyed' })
})

test('a directory of format 1 yields a pinned expired version, and a copy fetched after an unpersist', async () => {
  const mesh = await openFixture(goldenPins, 'pinned')
  const { value: watched } = await mesh.watch('watched', { complete: true }).next()
  expect(watched.id).toBe(goldenPins.expiredId)
  expect(new TextDecoder().decode(await watched.value())).toBe('version one '.repeat(2000))
  expect(await (await mesh.latest('unpersisted')).value()).toEqual(
    Float32Array.from({ length: 2000 }, (_, index) => index % 7),
  )
  const file = await (await mesh.latest('file')).value()
  expect([file.name, file.lastModified, await file.text()]).toEqual(['é.txt', 1000, 'content'])
})
