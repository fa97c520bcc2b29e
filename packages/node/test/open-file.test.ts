import {
  closeSync,
  mkdtempSync,
  openSync,
  renameSync,
  rmSync,
  utimesSync,
  writeFileSync,
  writeSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll, expect, test } from 'vitest'
import { GiB } from '#protocol'
import { openFile } from '../src/open-file.ts'

const directory = mkdtempSync(join(tmpdir(), 'tabcast-'))
afterAll(() => rmSync(directory, { recursive: true }))

test('a file slices and streams as a native one does', async () => {
  const path = join(directory, 'notes.txt')
  writeFileSync(path, 'abcdefghij')
  const [file, native] = [openFile(path), new File(['abcdefghij'], '')]

  expect(file).toMatchObject({ name: 'notes.txt', type: 'text/plain', size: 10 })
  expect(await new Response(file.stream()).text()).toBe('abcdefghij')
  for (const range of [[], [3], [-3], [2, -2], [5, 2], [-99, 99]]) {
    expect(
      await file
        .slice(1, 9)
        .slice(...range)
        .text(),
    ).toBe(
      await native
        .slice(1, 9)
        .slice(...range)
        .text(),
    )
  }
})

test('a file is whole past 4 GiB', async () => {
  const path = join(directory, 'sparse')
  const sparse = openSync(path, 'w')
  writeSync(sparse, 'end', 5 * GiB)
  closeSync(sparse)

  expect(openFile(path).size).toBe(5 * GiB + 3)
  expect(await openFile(path).slice(-3).text()).toBe('end')
})

test('a file that has changed since it was opened does not read', async () => {
  const path = join(directory, 'changing')
  writeFileSync(path, 'one')
  const file = openFile(path)
  writeFileSync(path, 'three')

  await expect(file.text()).rejects.toMatchObject({ code: 'unreadable' })
})

test('a file that was replaced by one of the same size and time does not read', async () => {
  const [path, next] = ['replaced', 'replacement'].map((name, index) => {
    writeFileSync(join(directory, name), String(index))
    utimesSync(join(directory, name), 1000, 1000)
    return join(directory, name)
  })
  const file = openFile(path)
  renameSync(next, path)

  await expect(file.text()).rejects.toMatchObject({ code: 'unreadable' })
})
