import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'

/** Creates a directory that is deleted when the current test finishes. */
export async function createTemporaryDirectory() {
  const directory = await mkdtemp(join(tmpdir(), 'tabcast-test-'))
  onTestFinished(() => rm(directory, { recursive: true, force: true }))
  return directory
}
