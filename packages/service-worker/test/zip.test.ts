import { randomBytes } from 'node:crypto'
import { BlobReader, ZipReader } from '@zip.js/zip.js'
import { unzipSync } from 'fflate'
import { expect, test } from 'vitest'
import { folder } from '#pieces'
import { startMemoryRoom } from '../../node/test/test-room.ts'
import { createZipStream } from '../src/zip.ts'

const createZip = (entries, options = {}) => new Response(createZipStream(entries, options)).bytes()
const openMesh = async () => (await startMemoryRoom()).openMesh()

test('a zip has every file, empty directory and executable bit, with times in the range of the format', async () => {
  const mesh = await openMesh()
  const bytes = new Uint8Array(randomBytes(3_000_000))
  const createFile = (year) => new File([String(year)], '', { lastModified: new Date(year, 5, 1).getTime() })
  const files = [
    ['blob', Object.assign(new Blob([bytes]), { executable: true })],
    ['empty', new Blob([])],
    ['名/1975', createFile(1975)],
    ['名/2001', createFile(2001)],
    ['名/2200', createFile(2200)],
  ]
  const tree = await mesh.broadcast(folder(files, { directories: ['a/b'] }))
  const progress = []
  const zip = await createZip(
    [
      ['tree', tree],
      ['bytes', await mesh.broadcast(bytes.slice(0, 9))],
      ['nothing', await mesh.broadcast(folder([]))],
    ],
    { onProgress: (update) => progress.push(update) },
  )

  const contents = unzipSync(zip)
  expect(Buffer.compare(contents['tree/blob'], bytes)).toBe(0)
  expect(contents.bytes).toEqual(bytes.slice(0, 9))
  expect(Buffer.from(contents['tree/名/2200']).toString()).toBe('2200')
  const entries = await new ZipReader(new BlobReader(new Blob([zip]))).getEntries()
  const year = new Date().getFullYear()
  expect(entries.map((entry) => [entry.filename, 1980 + (entry.rawLastModDate >>> 25)])).toEqual([
    ['tree/blob', year],
    ['tree/empty', year],
    ['tree/名/1975', 1980],
    ['tree/名/2001', 2001],
    ['tree/名/2200', 2107],
    ['tree/a/b/', year],
    ['bytes', year],
    ['nothing/', year],
  ])
  expect(entries.filter(({ executable }) => executable).map(({ filename }) => filename)).toEqual([
    'tree/blob',
  ])
  expect(progress.at(-1)).toMatchObject({ bytes: tree.size + 9, totalBytes: tree.size + 9 })
})

test('a zip of more than 65,535 entries has a Zip64 directory', { timeout: 120_000 }, async () => {
  const directories = Array.from({ length: 65_540 }, (_, index) => String(index))
  const mesh = await openMesh()
  const zip = await createZip([['', await mesh.broadcast(folder([['a', new Blob(['a'])]], { directories }))]])
  expect(Object.keys(unzipSync(zip))).toHaveLength(65_541)
})

test('a zip fails with the error of its broadcast', async () => {
  const broadcast = await (await openMesh()).broadcast(new Blob([randomBytes(20_000_000)]))
  const reader = createZipStream([['a', broadcast]], {}).getReader()
  await reader.read()
  await broadcast.destroy()
  const readToEnd = async () => {
    while (!(await reader.read()).done);
  }
  await expect(readToEnd()).rejects.toMatchObject({ code: 'destroyed' })
})
