import { readdir, utimes, writeFile } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { lockDirectory } from '../src/index.ts'
import { createTemporaryDirectory } from './temporary-directory.ts'

const createLockPath = async () => join(await createTemporaryDirectory(), 'lock')

async function writeStaleLock(path) {
  await writeFile(path, '1\nother-host\ntoken\nuuid')
  await utimes(path, 0, 0)
}

test('exactly one of several contenders takes over a stale lock', async () => {
  const path = await createLockPath()
  for (let round = 0; round < 10; round++) {
    await writeStaleLock(path)
    const results = await Promise.allSettled(
      Array.from({ length: 8 }, async (_, index) => {
        for (let tick = 0; tick < index * round; tick++) await setImmediate()
        return lockDirectory(path)
      }),
    )
    const locks = results.flatMap(({ value }) => value ?? [])
    expect(locks).toHaveLength(1)
    expect(results.flatMap(({ reason }) => reason?.code ?? [])).toEqual(Array(7).fill('refused'))
    expect(await locks[0].isHeld()).toBe(true)
    await locks[0].release()
  }
})

test('a lock file that a full disk left empty is taken over', async () => {
  const path = await createLockPath()
  await writeFile(path, '')
  const lock = await lockDirectory(path)
  expect(await lock.isHeld()).toBe(true)
  await lock.release()
})

test('a crash during a takeover does not block the next one', async () => {
  const path = await createLockPath()
  await writeStaleLock(path)
  await writeStaleLock(`${path}.takeover`)
  await (await lockDirectory(path)).release()
  expect(await readdir(dirname(path))).toEqual([])
})
