import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readdir, readFile, stat, truncate, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { expect, onTestFinished, test } from 'vitest'
import { createTemporaryDirectory } from '../../file-system/test/temporary-directory.ts'
import { BACKEND_CONTRACT, runContractCase } from '../../storage/test/backend-contract.ts'
import { createPieces, openTab } from '../../storage/test/test-store.ts'
import { openFileBackend } from '../src/file-backend.ts'

async function createStorage() {
  const directory = join(await createTemporaryDirectory(), 'store')
  return { directory, log: join(directory, 'tabcast.log'), openBackend: () => openFileBackend(directory) }
}

async function publishAndClose(storage, id, pieces) {
  const tab = await openTab(storage)
  await tab.publish(id, pieces)
  await tab.blockManager.close()
}

async function listStoredIds(storage) {
  const { blockManager } = await openTab(storage)
  const broadcasts = await blockManager.listBroadcasts()
  await blockManager.close()
  return broadcasts.map(({ id }) => id)
}

for (const [name, { expected }] of Object.entries(BACKEND_CONTRACT)) {
  test(`the file backend ${name}`, async () => {
    expect(await runContractCase(name, (await createStorage()).openBackend)).toEqual(expected)
  })
}

test('the log is in format 1', async () => {
  const storage = await createStorage()
  const backend = await storage.openBackend()
  const entries = new Map([['key', Uint8Array.of(1, 2, 3)]]).set('gone', undefined)
  await backend.transact(() => ({ entries, packs: new Map([['name', Uint8Array.of(4)]]) }))
  await backend.close()
  expect(await readFile(storage.log, 'utf8')).toMatchInlineSnapshot(`
    "tabcast-log 1
    574444639 [["key","AQID"],["gone",null],["#name",""]]"
  `)
})

test.skipIf(process.platform === 'win32')('only its owner can read a store', async () => {
  const storage = await createStorage()
  await publishAndClose(storage, 'a', createPieces(0, 3))
  const paths = ['.', ...(await readdir(storage.directory, { recursive: true }))]
  const modes = await Promise.all(
    paths.map(async (path) => (await stat(join(storage.directory, path))).mode & 0o77),
  )
  expect(modes).toEqual([0, 0, 0, 0])
})

test('a truncated line is skipped, and affects no other line', async () => {
  const storage = await createStorage()
  await publishAndClose(storage, 'before', createPieces(0, 3))
  await publishAndClose(storage, 'torn', createPieces(3, 3))
  await truncate(storage.log, (await stat(storage.log)).size - 5)
  await publishAndClose(storage, 'after', createPieces(6, 3))
  expect(await listStoredIds(storage)).toEqual(['before', 'after'])
})

test('an orphan pack file is deleted on opening', async () => {
  const storage = await createStorage()
  await publishAndClose(storage, 'a', createPieces(0, 3))
  const packs = join(storage.directory, 'tabcast.packs')
  const listedPacks = await readdir(packs)
  await writeFile(join(packs, 'orphan'), 'half a pack')
  await listStoredIds(storage)
  expect(await readdir(packs)).toEqual(listedPacks)
})

test('a log of another format is rejected and not modified', async () => {
  const storage = await createStorage()
  await publishAndClose(storage, 'a', createPieces(0, 3))
  const log = await readFile(storage.log, 'utf8')
  await writeFile(storage.log, log.replace('log 1', 'log 2'))
  await expect(openTab(storage)).rejects.toMatchObject({ code: 'format' })
  expect(await readdir(join(storage.directory, 'tabcast.packs'))).toHaveLength(1)
  await writeFile(storage.log, log)
  expect(await listStoredIds(storage)).toEqual(['a'])
})

test('a second process is refused while the first runs, and reads all its commits after it is killed', async () => {
  const storage = await createStorage()
  const script = `
    import { openFileBackend } from ${JSON.stringify(new URL('../src/file-backend.ts', import.meta.url))}
    const backend = await openFileBackend(${JSON.stringify(storage.directory)})
    for (let count = 0; ; count++) {
      const bytes = new Uint8Array(20_000).fill(count)
      await backend.transact(() => ({ entries: new Map([[\`\${count}\`, bytes]]), packs: new Map([[\`\${count}\`, bytes]]) }))
      if (count === 20) console.log('written')
      if (count === 2000) await new Promise((resolve) => setTimeout(resolve, 30_000))
    }`
  const child = spawn(process.execPath, ['--input-type=module', '--eval', script])
  onTestFinished(() => void child.kill())
  await once(child.stdout, 'data')
  await expect(openTab(storage)).rejects.toMatchObject({
    code: 'refused',
    message: expect.stringContaining(`process ${child.pid}`),
  })
  child.kill('SIGKILL')
  await once(child, 'exit')

  const backend = await storage.openBackend()
  let entries = new Map()
  await backend.transact((changes) => {
    entries = changes
    return {}
  })
  expect(entries.size).toBeGreaterThan(20)
  expect(await backend.readPacks([...entries.keys()])).toEqual([...entries.values()])
  await backend.close()
})

test('a process that lost its lock while suspended stops writing', async () => {
  const storage = await createStorage()
  const suspended = await openTab(storage)
  await utimes(join(storage.directory, 'tabcast.lock'), 0, 0)
  const successor = await openTab(storage)

  await expect(suspended.publish('late', createPieces(0, 3))).rejects.toMatchObject({ code: 'quota' })
  expect(suspended.diskErrors).toEqual([expect.stringContaining('taken it over')])
  await suspended.blockManager.close()
  await successor.publish('new', createPieces(3, 3))
  await successor.blockManager.close()
  expect(await listStoredIds(storage)).toEqual(['new'])
})
