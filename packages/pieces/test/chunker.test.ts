import { openAsBlob } from 'node:fs'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import * as fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import {
  choosePieceSize,
  chunkManifest,
  chunkPayload,
  createPayload,
  decodePayload,
  folder,
  isBlobPayload,
} from '#pieces'
import { decodeManifest, encodeManifest, GiB, KiB, LIMITS, MiB } from '#protocol'
import { chunkBuffer } from '../src/chunker.ts'
import { createSeededBytes } from './seeded-bytes.ts'

async function collectPieces(payload, pieceSize) {
  const pieces = []
  for await (const batch of chunkPayload(payload, pieceSize)) pieces.push(...batch)
  return pieces
}

const chunkValue = (value, pieceSize = KiB) => collectPieces(createPayload(value), pieceSize)
const getHashes = (pieces) => pieces.map((piece) => piece.hash)
const getNewPieces = (pieces, old) => pieces.filter((piece) => !getHashes(old).includes(piece.hash))

/** Publishes and decodes `value`. */
async function roundTrip(value) {
  const payload = createPayload(value)
  const pieces = await collectPieces(payload, KiB)
  const manifest = decodeManifest(encodeManifest({ ...payload, pieces }), payload)
  const blob = new Blob(pieces.map((piece) => piece.bytes))
  return decodePayload(
    payload.kind,
    manifest,
    isBlobPayload(payload.kind, manifest) ? blob : await blob.bytes(),
  )
}

describe('piece boundaries', () => {
  test('match format 1', async () => {
    const pieces = await chunkValue(createSeededBytes(10 * KiB))
    expect(pieces.map((piece) => piece.length).join()).toMatchInlineSnapshot(
      `"1090,1485,1070,1039,1982,536,1544,1077,417"`,
    )
    expect(pieces[0].hash).toMatchInlineSnapshot(
      `"4ba7170066d9aecd8ef9a85c22759d09396417f11c52d4f83e07f655619f663c"`,
    )
  })

  test('give lengths from half to twice pieceSize, with a mean near it', async () => {
    const pieces = await chunkValue(createSeededBytes(4 * MiB), 5000)
    const lengths = pieces.slice(0, -1).map((piece) => piece.length)
    expect(Math.min(...lengths)).toBeGreaterThanOrEqual(2500)
    expect(Math.max(...lengths)).toBeLessThanOrEqual(10_000)
    expect((4 * MiB) / pieces.length / 5000).toBeCloseTo(1, 0.8)
    expect(pieces.every((piece) => piece.bytes.buffer.byteLength === piece.length)).toBe(true)
  })

  test.each([16 * KiB, 4 * MiB])(
    'with pieceSize %i do not depend on how the payload is read',
    async (pieceSize) => {
      const buffer = createSeededBytes(11 * MiB)
      const atOnce = await chunkBuffer({
        remainder: new Uint8Array(),
        buffer,
        forcedBoundaries: [buffer.length],
        pieceSize,
      })
      expect(getHashes(await chunkValue(new Blob([buffer]), pieceSize))).toEqual(getHashes(atOnce.pieces))
    },
  )

  test('move only near an edit', async () => {
    const bytes = createSeededBytes(200 * KiB)
    const old = await chunkValue(bytes)
    const edit = fc.tuple(fc.nat(bytes.length), fc.nat(100), fc.uint8Array())
    const property = fc.property(edit, async ([offset, removed, added]) => {
      const edited = await chunkValue(
        new Blob([bytes.subarray(0, offset), added, bytes.subarray(offset + removed)]),
      )
      expect(getNewPieces(edited, old).length).toBeLessThan(15)
    })
    await fc.assert(property, { seed: 3, numRuns: 30 })
  })

  test('give a large file the same pieces in any folder, and let small files share one', async () => {
    const large = new Blob([createSeededBytes(20 * KiB)])
    const createSmallFile = (path) => [path, new Blob([path])]
    const pieces = await chunkValue(
      folder([
        createSmallFile('a'),
        createSmallFile('b'),
        ['m', large],
        createSmallFile('y'),
        createSmallFile('z'),
      ]),
    )
    expect(getHashes(pieces.slice(1, -1))).toEqual(getHashes(await chunkValue(large)))
  })

  test('give a Blob inside a value the pieces that it has alone', async () => {
    const blob = new Blob([createSeededBytes(20 * KiB)])
    const pieces = await chunkValue({ title: 'photo', blob })
    expect(getHashes(pieces.slice(1))).toEqual(getHashes(await chunkValue(blob)))
  })

  test('of a manifest are few enough for its record', async () => {
    expect((await chunkManifest(createSeededBytes(4 * MiB))).length).toBeLessThanOrEqual(
      LIMITS.manifestPieces,
    )
  })

  test('are not computed for an invalid pieceSize', async () => {
    await expect(chunkValue('x', 1000)).rejects.toMatchObject({ code: 'bad-argument' })
    await expect(chunkValue('x', Number.NaN)).rejects.toMatchObject({ code: 'bad-argument' })
    await expect(collectPieces({ ...createPayload('x'), size: GiB }, KiB)).rejects.toMatchObject({
      code: 'limit',
    })
  })

  test('fail with the path of a file that was modified after it was opened', async () => {
    const directory = await mkdtemp(join(tmpdir(), 'tabcast-'))
    onTestFinished(() => rm(directory, { recursive: true }))
    await writeFile(join(directory, 'b'), 'before')
    const files = folder(
      Object.entries({ a: new Blob(['a']), 'dir/b': await openAsBlob(join(directory, 'b')) }),
    )
    await writeFile(join(directory, 'b'), 'and after')
    await expect(chunkValue(files)).rejects.toMatchObject({
      code: 'unreadable',
      message: expect.stringContaining('"dir/b"'),
    })
  })
})

test('the piece size fits the payload, and a name keeps its own until that differs fourfold', () => {
  expect([0, 16 * MiB, 64 * MiB, 64 * GiB].map((size) => choosePieceSize(size) / KiB)).toEqual([
    16, 16, 64, 1024,
  ])
  expect([16, 32, 128, 256].map((previous) => choosePieceSize(64 * MiB, previous * KiB) / KiB)).toEqual([
    64, 32, 128, 64,
  ])
})

describe('a payload is decoded', () => {
  test.each([
    [new Map([['a', 1n]])],
    [null],
    [new ArrayBuffer(0)],
    [new Float32Array([1, 2, 3]).subarray(1)],
    [new DataView(createSeededBytes(3000).buffer)],
    [Buffer.from('pooled')],
  ])('as the type of %o', async (value) => expect(await roundTrip(value)).toStrictEqual(value))

  test('as a Blob or a File', async () => {
    const blob = await roundTrip(new Blob([], { type: 'a/b' }))
    expect([blob.constructor, blob.size, blob.type]).toEqual([Blob, 0, 'a/b'])
    const file = await roundTrip(new File(['text'], '../名.txt', { type: 'text/plain', lastModified: -5 }))
    expect([file.name, file.type, file.lastModified, await file.text()]).toEqual([
      '../名.txt',
      'text/plain',
      -5,
      'text',
    ])
  })

  test('as a value that contains Blobs and Files', async () => {
    const photo = new Blob([createSeededBytes(5 * KiB)], { type: 'image/png' })
    const notes = new File(['text'], '名.txt', { type: 'text/plain', lastModified: 7 })
    const copy = await roundTrip({ photo, more: new Map([[new Blob([]), [notes, photo]]]) })
    const [[empty, [file, samePhoto]]] = copy.more
    expect([copy.photo.type, await copy.photo.bytes()]).toEqual(['image/png', await photo.bytes()])
    expect([file.name, file.type, file.lastModified, await file.text()]).toEqual([
      '名.txt',
      'text/plain',
      7,
      'text',
    ])
    expect([empty.constructor, empty.size]).toEqual([Blob, 0])
    expect(samePhoto).toBe(copy.photo)
  })

  test('as a resizable buffer', async () => {
    const buffer = new ArrayBuffer(3, { maxByteLength: 9 })
    new Uint8Array(buffer).set([1, 2, 3])
    const copy = await roundTrip(buffer)
    expect([copy.resizable, copy.maxByteLength, ...new Uint8Array(copy)]).toEqual([true, 9, 1, 2, 3])
    expect(() => createPayload(new Uint8Array(buffer))).toThrow('is a view of a resizable buffer')
  })

  test('with the executable bit of each file', async () => {
    const script = Object.assign(new File(['#!/bin/sh'], 'run.sh'), { executable: true })
    expect((await roundTrip(script)).executable).toBe(true)
    const files = await roundTrip(folder(Object.entries({ a: new Blob([]), b: script })))
    expect([...files.values()].map((blob) => blob.executable)).toEqual([undefined, true])
  })

  test('as a folder of any files', async () => {
    const sizes = fc.array(fc.oneof(fc.nat(3), fc.nat(5 * KiB)), { maxLength: 20 })
    const property = fc.property(sizes, async (lengths) => {
      const files = new Map(
        lengths.map((length, n) => [`d/${n}`, new Blob([createSeededBytes(length, n)], { type: `t/${n}` })]),
      )
      const copy = await roundTrip(folder(files))
      expect([...copy.keys()]).toEqual([...files.keys()].sort())
      for (const [path, blob] of copy) {
        expect(blob.type).toBe(files.get(path).type)
        expect(Buffer.compare(await blob.bytes(), await files.get(path).bytes())).toBe(0)
      }
    })
    await fc.assert(property, { seed: 4, numRuns: 30 })
  })

  test('as a folder of thousands of files, whichever way the Map is read', async () => {
    const paths = Array.from({ length: 1500 }, (_, n) => `${n}`).sort()
    const files = await roundTrip(folder(paths.map((path) => [path, new Blob([path])])))
    expect(files).toBeInstanceOf(Map)
    expect(await files.get('77').text()).toBe('77')
    expect(files.get('none')).toBeUndefined()
    expect(() => structuredClone(files)).toThrow()
    const visited = []
    files.forEach((blob) => void visited.push(blob))
    expect(await Promise.all(visited.map((blob) => blob.text()))).toEqual(paths)
    expect([...files.values()].every((blob, n) => blob === visited[n])).toBe(true)
    expect(new Map(files).get('0')).toBe(visited[0])
  })

  test('as it was offset the snapshot', async () => {
    const bytes = Buffer.from([1, 2])
    const payload = createPayload(bytes)
    bytes.fill(0)
    expect((await collectPieces(payload, KiB))[0].bytes).toEqual(new Uint8Array([1, 2]))
  })
})
