import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test as base, expect } from '../src/fixtures.ts'
import { getStats } from '../src/steps.ts'

export { expect }

/** Here the test's context has a profile on disk, since an ordinary one keeps IndexedDB in memory. */
export const test = base.extend({
  /** Starts a browser on the test's profile. */
  async launch({ playwright, launchOptions }, use) {
    const profile = await mkdtemp(join(tmpdir(), 'tabcast-profile-'))
    const contexts = []
    await use(async () => {
      contexts.push(await playwright.chromium.launchPersistentContext(profile, launchOptions))
      return contexts.at(-1)
    })
    await Promise.all(contexts.map((context) => context.close()))
    await rm(profile, { recursive: true, force: true, maxRetries: 5 })
  },

  context: async ({ launch }, use) => use(await launch()),
})

export const prefetch = (tab, id, options = {}) =>
  tab.evaluate(async ([id, options]) => (await mesh.get(id)).prefetch(options), [id, options])

/** Unlike `value()`, this goes through the store every time. */
export const readStreamDigest = (tab, id, range = {}) =>
  tab.evaluate(async ([id, range]) => digest((await mesh.get(id)).stream(range)), [id, range])

export const getReadError = (tab, id) =>
  tab.evaluate(async (id) => getRejection((await mesh.get(id)).value()), id)

export const getReceivedBytes = async (tab) => {
  const { direct, relayed } = (await getStats(tab)).receivedBytes
  return direct + relayed
}

/** Returns the number of bytes that a prefetch of broadcast `id` downloads. */
export async function measureFetchedBytes(tab, id) {
  const before = await getReceivedBytes(tab)
  await prefetch(tab, id)
  return (await getReceivedBytes(tab)) - before
}

/** Defines `openDatabase(storeName)` in a page, to access a store without the library. */
export const exposeDatabases = (page) =>
  page.evaluate(() => {
    globalThis.promisifyRequest = (request) =>
      new Promise((resolve, reject) => {
        request.onsuccess = request.oncomplete = () => resolve(request.result)
        request.onerror = () => reject(request.error)
      })
    globalThis.openDatabase = async (store, version) => {
      const { name } = (await indexedDB.databases()).find(({ name }) => name.endsWith(`/${store}`))
      return promisifyRequest(indexedDB.open(name, version))
    }
  })

/** Returns the total size of the packs in a store's database. */
export async function measurePackBytes(page, store) {
  await exposeDatabases(page)
  return page.evaluate(async (store) => {
    const database = await openDatabase(store)
    const packs = await promisifyRequest(database.transaction('packs').objectStore('packs').getAll())
    database.close()
    return packs.reduce((sum, pack) => sum + pack.length, 0)
  }, store)
}

export const collectWarnings = (tab) =>
  tab.evaluate(() => {
    globalThis.warnings = []
    mesh.on('warning', ({ code, message }) => warnings.push({ code, message }))
  })

/** Expects `size` bytes, plus at most 2% for manifests. */
export function expectApproximateBytes(bytes, size) {
  expect(bytes).toBeGreaterThanOrEqual(size)
  expect(bytes).toBeLessThan(size * 1.02)
}
