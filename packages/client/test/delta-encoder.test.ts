import { expect, test } from 'vitest'
import { inlineCodec } from '#pieces'
import { Bitfield, KiB } from '#protocol'
import { createSeededBytes } from '../../pieces/test/seeded-bytes.ts'
import { DeltaCache } from '../src/delta/delta-cache.ts'
import { DeltaEncoder } from '../src/delta/delta-encoder.ts'
import { PieceLayout } from '../src/layout.ts'

const PIECE_COUNT = 400

function createVersion(id, bytes) {
  const pieces = Array.from({ length: PIECE_COUNT }, (_, index) => ({ hash: `${id} ${index}`, length: KiB }))
  const storage = {
    readCount: 0,
    layout: new PieceLayout([], { pieces, files: [], view: null }),
    localPieces: Bitfield.full(PIECE_COUNT),
    waitUntilLoaded() {},
    getRawPiece(index) {
      storage.readCount++
      return bytes.subarray(index * KiB, (index + 1) * KiB)
    },
  }
  return { record: { id }, body: { manifest: [], compress: true }, storage }
}

function createEncoder(baseBytes, targetBytes) {
  const [base, target] = [createVersion('base', baseBytes), createVersion('target', targetBytes)]
  const context = { ...target, codec: inlineCodec, cache: new DeltaCache(), listOtherVersions: () => [base] }
  return { encoder: new DeltaEncoder(context), target }
}

test('most dissimilar pieces in a long run are skipped, and deltas resume after it', async () => {
  const baseBytes = createSeededBytes(PIECE_COUNT * KiB)
  const targetBytes = baseBytes.slice()
  targetBytes.set(createSeededBytes(300 * KiB, 1))
  const { encoder, target } = createEncoder(baseBytes, targetBytes)

  const deltas = []
  for (let piece = 0; piece < 300; piece++) await encoder.encode(piece, 'base', () => true)
  expect(target.storage.readCount).toBeLessThan(40)
  for (let piece = 300; piece < PIECE_COUNT; piece++)
    deltas.push(await encoder.encode(piece, 'base', () => true))
  expect(deltas.slice(33)).not.toContain(undefined)
})

test('a delta copies only from base pieces that the peer has, even if another is cached', async () => {
  const bytes = createSeededBytes((PIECE_COUNT + 1) * KiB)
  const { encoder } = createEncoder(bytes, bytes.subarray(400))
  expect((await encoder.encode(5, 'base', () => true)).basePieces).toEqual([5, 6])
  expect((await encoder.encode(5, 'base', (piece) => piece !== 5)).basePieces).toEqual([6])
})

test('the cache drops its oldest deltas beyond 8 MiB', () => {
  const cache = new DeltaCache()
  for (let piece = 0; piece < 9; piece++)
    cache.add('id', piece, { baseId: 'base', bytes: new Uint8Array(1000 * KiB) })
  expect([0, 1].map((piece) => cache.get('id', piece, 'base') !== undefined)).toEqual([false, true])
})
