import { expect, test } from 'vitest'
import { decodeText } from '../src/files/decode-text.ts'
import { createSelection, createUniqueName, isFileSetName, selectText } from '../src/files/file-selection.ts'
import { getPreviewKind } from '../src/files/preview-kind.ts'

const file = new File(['x'], 'x')
/** A path that ends in `/` is a directory. */
const select = (...paths) =>
  createSelection(paths.map((path) => (path.endsWith('/') ? { path: path.slice(0, -1) } : { path, file })))
const listPaths = (entries) => entries.map(({ path }) => path)

test('one file stays a file, and anything more becomes a folder', () => {
  expect(select('a.txt')).toMatchObject({ name: 'a.txt', content: file, isNameGenerated: false })
  expect(select('lesson/a/b.txt')).toMatchObject({ name: 'lesson', content: [{ path: 'a/b.txt', file }] })
  expect(select('empty/')).toMatchObject({ name: 'empty', content: [] })
  const fileSet = select('a.txt', 'lesson/b.txt')
  expect([fileSet.name, fileSet.isNameGenerated, isFileSetName(fileSet.name)]).toEqual([
    'a.txt and 1 more',
    true,
    true,
  ])
  expect(listPaths(fileSet.content)).toEqual(['a.txt', 'lesson/b.txt'])
  expect(() => select()).toThrow(/no files/)
  expect(() => select('a.txt', 'a.txt')).toThrow(/Several/)
  expect(() => select('b.txt', 'a.txt', 'a.txt')).toThrow(/“a.txt”/)
})

test('hidden entries are omitted unless they were selected themselves', () => {
  const { content, hiddenEntries } = select(
    '.config/',
    '.config/a',
    '.config/.git/',
    '.config/.git/HEAD',
    '.env',
  )
  expect(listPaths(content)).toEqual(['.config', '.config/a', '.env'])
  expect(listPaths(hiddenEntries)).toEqual(['.config/.git', '.config/.git/HEAD'])
})

test('text is named after its first words, without path or markup characters', () => {
  expect(selectText('../../<b>Grüße</b>\n你好 one two three').name).toBe('b Grüße b 你好 one.txt')
  expect(selectText('\u202e/\0').name).toBe('Text.txt')
})

test('a unique name keeps its extension', () => {
  const usedNames = new Set(['a.png', 'a (2).png', '.env', 'a.txt and 1 more'])
  expect(
    ['a.png', 'b.png', '.env', 'a.txt and 1 more'].map((name) => createUniqueName(name, usedNames)),
  ).toEqual(['a (3).png', 'b.png', '.env (2)', 'a.txt and 1 more (2)'])
})

test('markup is previewed as text, and a type must match exactly', () => {
  for (const type of ['text/html', 'image/svg+xml', 'application/xhtml+xml', 'application/vnd.ms-excel'])
    expect(getPreviewKind(type)).toBe('text')
  for (const type of ['image/png,text/html', 'video/mp4;x', 'application/pdf,text/html'])
    expect(getPreviewKind(type)).toBeUndefined()
  expect(['image/png', 'application/pdf'].map(getPreviewKind)).toEqual(['image', 'pdf'])
})

test.for([
  ['latin1', 'Name;Ort\r\nJürgen;Köln\r\n'],
  ['latin1', `${'1;2;3\n'.repeat(50)}Müller;4`],
  ['latin1', 'José,3\n'],
  ['utf8', 'José,3\n'],
  ['utf8', `${'The quick brown fox and the dog that is in the house. '.repeat(50)}Café.`],
  ['utf8', '\ufeffGrüße;1\r\n'],
  ['utf16le', '\ufeffGrüße\r\n'],
  ['utf8', ''],
])('text in %s is decoded (%#)', ([encoding, text]) => {
  expect(decodeText(Buffer.from(text, encoding))).toBe(text.replace('\ufeff', ''))
})

test('a cut character is omitted, and binary data is not text', () => {
  expect(decodeText(Buffer.from('Grüße, 你好').subarray(0, -1))).toBe('Grüße, 你')
  expect(decodeText(Buffer.from('d0cf11e0a1b11ae100000000000000003e000300', 'hex'))).toBeUndefined()
})
