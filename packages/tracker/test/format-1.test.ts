import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import golden from './format-1.json' with { type: 'json' }
import { createTemporaryDirectory, startTestTracker } from './test-tracker.ts'

test('opens a data directory that release 0.1.0 wrote', async () => {
  const dataDirectory = await createTemporaryDirectory()
  await mkdir(join(dataDirectory, 'rooms-v1'))
  for (const [path, text] of Object.entries(golden.files)) await writeFile(join(dataDirectory, path), text)

  const { joinExecutor } = await startTestTracker({ dataDirectory, tokens: ['not given'] }, golden)
  const tab = await joinExecutor()

  expect(tab.getEvents('statements').flat().sort()).toEqual(golden.statements)
  expect(await tab.request('getManifestPart', { id: golden.liveId, part: 1 })).toBe('manifest')
  expect(await tab.request('getManifestPart', { id: golden.destroyedId, part: 1 })).toBeNull()
})
