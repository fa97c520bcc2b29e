import { join } from 'node:path'
import { buildExecutorApp } from '../../../scripts/size-report.ts'
import { expect, test } from '../src/fixtures.ts'
import { readDigest } from '../src/steps.ts'

/** Strings that only the publishing code, and only JavaScript hash functions and Ed25519, contain. */
const PUBLISHING_MARKER = 'Invalid pieceSize'
const CRYPTOGRAPHY_MARKERS = [
  'digestInto',
  '7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed',
]

test("the entry of an executor's Vite build has neither publishing code nor JavaScript cryptography", async () => {
  const chunks = await buildExecutorApp(join(import.meta.dirname, '../../../dist/browser/tabcast.js'))
  const joinCode = (chunks) => chunks.map(({ code }) => code).join()

  for (const marker of [PUBLISHING_MARKER, ...CRYPTOGRAPHY_MARKERS]) {
    expect(joinCode(chunks.initial).includes(marker), marker).toBe(false)
    expect(joinCode(chunks.lazy).includes(marker), marker).toBe(true)
  }
})

test('an executor imports no further chunk to read, and a driver none to publish', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const scriptUrls = []
  for (const page of [driver, reader]) page.on('request', (request) => scriptUrls.push(request.url()))

  const { id, sha256 } = await driver.evaluate(async () => {
    const bytes = randomBytes(100_000)
    const expected = digest(bytes.slice())
    const published = mesh.broadcast(bytes)
    bytes.fill(0)
    return { id: (await published).id, sha256: await expected }
  })

  expect(await readDigest(reader, id)).toBe(sha256)
  expect(scriptUrls).toEqual([])
  const listScripts = () =>
    performance
      .getEntriesByType('resource')
      .map(({ name }) => name)
      .join()
  expect(await driver.evaluate(listScripts)).toContain('/driver-')
  expect(await reader.evaluate(listScripts)).not.toContain('/driver-')
})
