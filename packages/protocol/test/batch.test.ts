import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { decodeBatch, encodeBatch, KiB, LIMITS, MAX_BATCH_HAVES } from '#protocol'
import { FUZZ_TEST_OPTIONS, getFuzzParameters, mutateBytes } from './fuzzing.ts'

const piece = fc.nat(LIMITS.pieces - 1)
const createEntry = (piece, length = 3) => ({
  piece,
  bytes: new Uint8Array(length).fill(piece),
  deflated: false,
})

test('a batch decodes to what was encoded', async () => {
  const entries = fc.uniqueArray(fc.record({ piece, bytes: fc.uint8Array(), deflated: fc.boolean() }), {
    minLength: 1,
    selector: (entry) => entry.piece,
  })
  const property = fc.property(fc.record({ entries, have: fc.array(piece) }), (batch) => {
    expect(decodeBatch(encodeBatch(batch))).toEqual(batch)
  })
  await fc.assert(property, getFuzzParameters(200))
})

test('a batch without entries, or with a piece twice, is malformed', () => {
  expect(decodeBatch(encodeBatch({ entries: [], have: [] }))).toBeUndefined()
  expect(decodeBatch(encodeBatch({ entries: [createEntry(1), createEntry(1)], have: [] }))).toBeUndefined()
})

test('the index of a one-piece batch is under 4 KiB', () => {
  const have = Array(MAX_BATCH_HAVES).fill(LIMITS.pieces - 1)
  expect(encodeBatch({ entries: [createEntry(LIMITS.pieces - 1, 0)], have }).length).toBeLessThan(4 * KiB)
})

test('a damaged batch is malformed, or has entries within its own bytes', FUZZ_TEST_OPTIONS, async () => {
  const sample = encodeBatch({ entries: [createEntry(1), createEntry(300)], have: [7] })
  const property = fc.property(fc.oneof(mutateBytes(sample), fc.uint8Array()), (bytes) => {
    const entries = decodeBatch(bytes)?.entries ?? []
    expect(entries.reduce((sum, entry) => sum + entry.bytes.length, 0)).toBeLessThanOrEqual(bytes.length)
    for (const { piece } of entries) expect(piece).toBeLessThan(LIMITS.pieces)
  })
  await fc.assert(property, getFuzzParameters(2000))
})
