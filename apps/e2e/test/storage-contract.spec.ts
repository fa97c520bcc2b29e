import { BACKEND_CONTRACT, SHARED_BACKEND_CONTRACT } from '../../../packages/storage/test/backend-contract.ts'
import { bundleModule } from '../src/bundle-module.ts'
import { expect, test } from './storage-fixtures.ts'

test('the IndexedDB backend meets the StorageBackend contract', async ({ room }) => {
  const page = await room.openPage()
  await page.addScriptTag({ content: await bundleModule('contract', 'storage/test/backend-contract.ts') })
  await page.addScriptTag({ content: await bundleModule('backend', 'browser/src/indexeddb-backend.ts') })
  for (const [name, { expected }] of Object.entries({ ...BACKEND_CONTRACT, ...SHARED_BACKEND_CONTRACT })) {
    const actual = await page.evaluate(
      (name) => contract.runContractCase(name, () => backend.openIndexedDbBackend(name, 'room')),
      name,
    )
    expect.soft(actual, name).toEqual(expected)
  }
})
