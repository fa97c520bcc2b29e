/** Users keep stores. These fixtures must open in every later release: never regenerate them. */
import { readFile } from 'node:fs/promises'
import { expect, test } from '../src/fixtures.ts'
import { exposeDatabases } from './storage-fixtures.ts'

const readFixture = async (name) => JSON.parse(await readFile(new URL(name, import.meta.url), 'utf8'))
const golden = await readFixture('storage-format-1.json')
const goldenPins = await readFixture('storage-format-1-pins.json')
const options = { key: golden.driverKey, store: 'golden' }

/** Creates the fixture's database without the library, with `changes` to its entries. */
async function restoreDatabase(page, fixture, changes = {}) {
  await exposeDatabases(page)
  await page.evaluate(
    async ({ database, version, entries, packs, journal }) => {
      const request = indexedDB.open(database, version)
      request.onupgradeneeded = () => {
        for (const [name, values] of Object.entries({ entries, packs })) {
          const table = request.result.createObjectStore(name)
          for (const [key, text] of Object.entries(values)) table.put(Uint8Array.fromBase64(text), key)
        }
        const table = request.result.createObjectStore('journal')
        for (const line of journal) table.put(line, line.number)
      }
      ;(await promisifyRequest(request)).close()
    },
    { ...fixture, entries: { ...fixture.entries, ...changes } },
  )
}

const dumpDatabase = (page) =>
  page.evaluate(async () => {
    const database = await openDatabase('golden')
    const transaction = database.transaction(database.objectStoreNames)
    const read = async (name) => {
      const table = transaction.objectStore(name)
      const [keys, values] = await Promise.all([
        promisifyRequest(table.getAllKeys()),
        promisifyRequest(table.getAll()),
      ])
      return Object.fromEntries(keys.map((key, index) => [key, values[index].toBase64()]))
    }
    const [entries, packs] = await Promise.all(['entries', 'packs'].map(read))
    database.close()
    const { name, version, objectStoreNames } = database
    return { database: name, version, tables: [...objectStoreNames], entries, packs }
  })

test('a database of format 1 yields its identity, values and removals, with no tracker', async ({ room }) => {
  const page = await room.openPage()
  await restoreDatabase(page, golden)
  await room.stopTracker()
  await room.connect(page, options)
  const actual = await page.evaluate(async () => {
    const published = await mesh.latest('published')
    const files = await (await mesh.latest('fetched')).value()
    return {
      storeId: mesh.tabId.split('.')[0],
      meta: published.meta,
      value: [...(await published.value())],
      files: await Promise.all([...files].map(async ([path, file]) => [path, file.type, await file.text()])),
      destroyed: (await getRejection(mesh.latest('destroyed'))).code,
    }
  })
  expect(actual).toEqual({
    storeId: golden.storeId,
    meta: { rows: 2 },
    value: [
      ['when', new Date(1_700_000_000_000)],
      ['text', 'é'.repeat(1100)],
    ],
    files: [
      ['empty', '', ''],
      ['notes/a.txt', 'text/plain', 'All work and no play. '.repeat(200)],
    ],
    destroyed: 'destroyed',
  })
})

test('a database of format 1 yields a pinned expired version, and a copy fetched after an unpersist', async ({
  room,
}) => {
  const page = await room.openPage()
  await restoreDatabase(page, goldenPins)
  await room.connect(page, { key: goldenPins.driverKey, store: 'pinned' })
  const actual = await page.evaluate(async () => {
    const { value: watched } = await mesh.watch('watched', { complete: true }).next()
    const file = await (await mesh.latest('file')).value()
    return {
      watched: [watched.id, new TextDecoder().decode(await watched.value())],
      floats: [...(await (await mesh.latest('unpersisted')).value())],
      file: [file.name, file.lastModified, await file.text()],
    }
  })
  expect(actual).toEqual({
    watched: [goldenPins.expiredId, 'version one '.repeat(2000)],
    floats: Array.from({ length: 2000 }, (_, index) => index % 7),
    file: ['é.txt', 1000, 'content'],
  })
})

test('a new database is laid out in format 1', async ({ room }) => {
  const page = await room.openDriver(options)
  await page.evaluate(async () => void (await mesh.broadcast(randomBytes(3000))))
  await page.evaluate(() => mesh.close())
  await exposeDatabases(page)
  const { entries, packs, ...layout } = await dumpDatabase(page)
  const getKeyPrefixes = (table) => new Set(Object.keys(table).map((key) => key.split('/')[0]))
  expect(layout).toEqual({
    database: golden.database,
    version: golden.version,
    tables: ['entries', 'journal', 'packs'],
  })
  expect(getKeyPrefixes(entries)).toEqual(getKeyPrefixes(golden.entries))
  for (const name of Object.keys(packs)) expect(entries).toHaveProperty([`pack/${name}`])
})

test('a database of another format is rejected and not modified', async ({ room }) => {
  const page = await room.openPage()
  const header = Buffer.from('\x81\xa6format\x02', 'latin1').toString('base64')
  await restoreDatabase(page, golden, { header })
  await expect(room.connect(page, options)).rejects.toThrow(
    /is in format 2, and this version of Tabcast reads format 1/,
  )
  const { entries, packs } = await dumpDatabase(page)
  expect([entries, packs]).toEqual([{ ...golden.entries, header }, golden.packs])
})
