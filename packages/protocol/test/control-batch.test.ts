import * as fc from 'fast-check'
import * as v from 'valibot'
import { expect, test } from 'vitest'
import {
  decodeControlBatch,
  decodeMessagePack,
  encodeControlBatch,
  encodeMessagePack,
  LIMITS,
} from '#protocol'
import { FUZZ_TEST_OPTIONS, getFuzzParameters, mutateBytes } from './fuzzing.ts'

const BATCH = [
  ['broadcast__1', { type: 'request', pieces: [9, 2, 70_000] }],
  ['broadcast__1', { type: 'have', pieces: [...Array(550).keys()].filter((piece) => piece % 40 > 0) }],
  ['broadcast__2', { type: 'have', pieces: [500, 3] }],
  ['broadcast__2', { type: 'delta-bases', bases: [{ id: 'broadcast__1', bitfield: null }] }],
  ['broadcast__1', { type: 'bye' }],
]

test('a control batch round-trips, with a long have as a bitfield', () => {
  const bytes = encodeControlBatch(BATCH)
  expect(decodeControlBatch(bytes)).toEqual(BATCH)
  expect(bytes.length).toBeLessThan(200)
})

test('a batch has bitfields for at most one largest broadcast', () => {
  const have = ['broadcast__1', { type: 'have', pieces: [...Array(LIMITS.pieces).keys()] }]
  const [row] = decodeMessagePack(v.unknown(), encodeControlBatch([have]))
  expect(decodeControlBatch(encodeControlBatch([have, have]))).toHaveLength(2)
  expect(decodeControlBatch(encodeMessagePack([row, row]))).toBeUndefined()
})

test('a mutated control batch is rejected or within bounds', FUZZ_TEST_OPTIONS, async () => {
  const isPieceIndex = (piece) => Number.isInteger(piece) && piece >= 0 && piece < LIMITS.pieces
  const property = fc.property(mutateBytes(encodeControlBatch(BATCH)), (bytes) => {
    for (const [id, { pieces = [] }] of decodeControlBatch(bytes) ?? []) {
      expect([id.length, pieces.every(isPieceIndex)]).toEqual([12, true])
    }
  })
  await fc.assert(property, getFuzzParameters(500))
})
