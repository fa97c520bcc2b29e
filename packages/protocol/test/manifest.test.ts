import * as fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { folder } from '#pieces'
import { decodeManifest, encodeManifest, LIMITS } from '#protocol'

const createPieceRef = (digit, length) => ({ hash: digit.repeat(64), length })

/** A folder of one-byte files. */
function createManifest(paths) {
  const files = paths.map((path, offset) => ({ path, offset, length: 1, type: 'a/b', lastModified: 17e11 }))
  return { pieces: paths.map(() => createPieceRef('a', 1)), files, view: null }
}

const decodePaths = (paths) =>
  decodeManifest(encodeManifest(createManifest(paths)), { kind: 'folder', size: paths.length })
const createFolder = (paths) => folder(paths.map((path) => [path, new Blob([])]))
const matchErrorCode = (code) => expect.objectContaining({ code })

test('the format matches format 1', () => {
  expect(Buffer.from(encodeManifest(createManifest(['é/x']))).toString('hex')).toMatchInlineSnapshot(
    `"0193c0c424aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa000000019194a52fc3a92f7801a3612f62cb4278bcfe56800000"`,
  )
})

test('an executable bit or an empty directory selects format 2', () => {
  const plain = createManifest(['x'])
  const executable = { ...plain, files: [{ ...plain.files[0], executable: true }] }
  const manifests = [executable, { ...plain, emptyDirectories: ['a', 'b/c'] }]
  for (const manifest of manifests) {
    expect(decodeManifest(encodeManifest(manifest), { kind: 'folder', size: 1 })).toStrictEqual(manifest)
  }
  expect(encodeManifest({ ...plain, emptyDirectories: [] })).toEqual(encodeManifest(plain))
  expect(encodeManifest({ ...executable, emptyDirectories: ['a'] }).toHex()).toMatchInlineSnapshot(
    `"0295c0c424aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa000000019195a22f7801a3612f62cb4278bcfe56800000c391a22f61c0"`,
  )
})

test('folder() keeps only the directories that are empty', () => {
  const entries = ['a/b/file', 'c.txt'].map((path) => [path, new Blob([])])
  const directories = ['c/d', 'a', 'a/b', 'c', 'a/e', 'c/d', 'c-2', 'a/b.d']
  expect(folder(entries, { directories }).emptyDirectories).toEqual(['a/b.d', 'a/e', 'c-2', 'c/d'])
})

test.each(['..', '/a', 'a/', '', 'file', 'file/a'])(
  'publisher and reader reject the empty directory %j',
  (path) => {
    const bytes = encodeManifest({ ...createManifest(['file']), emptyDirectories: [path] })
    expect(() => decodeManifest(bytes, { kind: 'folder', size: 1 })).toThrow(matchErrorCode('bad-path'))
    expect(() => folder([['file', new Blob([])]], { directories: [path] })).toThrow(
      matchErrorCode('bad-path'),
    )
  },
)

test.each([[null], [['a']], [{ directory: [] }], [{ directories: 'logs' }], [{ directories: [1] }]])(
  'folder() rejects the options %j',
  (options) => expect(() => folder([], options)).toThrow(matchErrorCode('bad-argument')),
)

test('another format is a clear error', () => {
  const bytes = encodeManifest(createManifest([])).with(0, 3)
  expect(() => decodeManifest(bytes, { kind: 'folder', size: 0 })).toThrow(matchErrorCode('format'))
})

test('any Unicode name survives exactly', () => {
  const paths = [
    'é',
    'e\u0301',
    'É',
    '😀/ 名 ',
    `\ufeff${'x'.repeat(200)}`,
    '__proto__',
    'a\\b',
    '...',
    'c:d',
    '\n',
  ].sort()
  expect(decodePaths(paths)).toEqual(createManifest(paths))
  expect(createFolder(paths).entries.map(([path]) => path)).toEqual(paths)
})

describe('publisher and reader reject', () => {
  const escaping = ['..', '../a', 'a/../b', 'a\\..\\..\\b', '/a', '\\a', 'C:\\a', 'c:/a']
  const malformed = ['', '.', './a', 'a//b', 'a/', 'a\0']
  const colliding = [
    ['a', 'a'],
    ['a', 'a/b'],
    ['a', 'a.txt', 'a/b/c'],
  ]

  test.each([...[...escaping, ...malformed].map((path) => [path]), ...colliding].map((paths) => [paths]))(
    '%j',
    (paths) => {
      expect(() => createFolder(paths)).toThrow(matchErrorCode('bad-path'))
      expect(() => decodePaths(paths)).toThrow(matchErrorCode('bad-path'))
    },
  )

  test('exactly the sets of paths that collide', async () => {
    const path = fc.array(fc.constantFrom('a', 'a.', 'ab', 'a0'), { minLength: 1, maxLength: 3 })
    const property = fc.property(
      fc.array(
        path.map((parts) => parts.join('/')),
        { maxLength: 6 },
      ),
      (paths) => {
        const collides = paths.some((a, i) => paths.some((b, j) => i !== j && `${b}/`.startsWith(`${a}/`)))
        if (collides) expect(() => createFolder(paths)).toThrow(matchErrorCode('bad-path'))
        else expect(createFolder(paths).entries).toHaveLength(paths.length)
      },
    )
    await fc.assert(property, { seed: 6, numRuns: 500 })
  })
})

test('folder() rejects what is not a bounded list of paths and Blobs', () => {
  const blob = new Blob([])
  function* generateInfiniteEntries() {
    for (let n = 0; ; n++) yield [`${n}`, blob]
  }
  expect(() => folder(generateInfiniteEntries())).toThrow(matchErrorCode('limit'))
  expect(() => createFolder(['x'.repeat(LIMITS.pathCharacters + 1)])).toThrow(matchErrorCode('limit'))
  expect(() => createFolder(['\ud800'])).toThrow(matchErrorCode('bad-path'))
  for (const entries of [undefined, { a: blob }, [blob], [['a', 'text']]]) {
    expect(() => folder(entries)).toThrow(matchErrorCode('bad-argument'))
  }
})

test.each([
  ['pieces that sum to less than the size', 'value', 5, { pieces: [createPieceRef('a', 4)] }],
  ['an empty piece', 'value', 4, { pieces: [createPieceRef('a', 4), createPieceRef('b', 0)] }],
  ['one hash with two lengths', 'value', 3, { pieces: [createPieceRef('a', 1), createPieceRef('a', 2)] }],
  ['a type that is no view', 'bytes', 0, { view: 'Function' }],
  ['half an element', 'bytes', 2, { pieces: [createPieceRef('a', 2)], view: 'Float32Array' }],
  ['a Blob offset past the size', 'value', 4, { pieces: [createPieceRef('a', 4)], blobOffset: 5 }],
  ['a directory outside a folder', 'bytes', 0, { view: 'Uint8Array', emptyDirectories: ['a'] }],
  ['a File without its entry', 'file', 0, {}],
  [
    'files that sum to less than the size',
    'folder',
    2,
    { ...createManifest(['a']), pieces: [createPieceRef('a', 2)] },
  ],
])('a manifest with %s is corrupt', (_name, kind, size, fields) => {
  const bytes = encodeManifest({ ...createManifest([]), ...fields })
  expect(() => decodeManifest(bytes, { kind, size })).toThrow(matchErrorCode('corrupt'))
})
