import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { applyDelta, encodeDelta, VersionAlignment } from '#pieces'
import { concatBytes, KiB, MiB } from '#protocol'
import { FUZZ_TEST_OPTIONS, getFuzzParameters, mutateBytes } from '../../protocol/test/fuzzing.ts'
import { createSeededBytes } from './seeded-bytes.ts'

const splice = (bytes, offset, removedBytes, inserted) =>
  concatBytes([bytes.subarray(0, offset), inserted, bytes.subarray(offset + removedBytes)])

function applyEncoded(bases, { bytes, usedBases }, length) {
  return applyDelta(
    usedBases.map((index) => bases[index]),
    bytes,
    length,
  )
}

test('a delta reproduces its target, from bases of any alphabet and after any edits', async () => {
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat(6000)), fc.nat(200), fc.uint8Array()), { maxLength: 10 })
  const property = fc.property(fc.nat(255), fc.constantFrom(0, 1, 255), edits, (seed, mask, edits) => {
    const bases = [0, 1, 2].map((index) => createSeededBytes(3000, seed + index).map((byte) => byte & mask))
    const target = edits.reduce((bytes, edit) => splice(bytes, ...edit), concatBytes([bases[2], bases[0]]))
    expect(applyEncoded(bases, encodeDelta(bases, target), target.length).toHex()).toBe(target.toHex())
  })
  await fc.assert(property, { seed: 1, numRuns: 200 })
})

test('a delta costs little more than the edit, also far beyond the window of DEFLATE', () => {
  const bases = [0, 1, 2].map((seed) => createSeededBytes(MiB, seed))
  const target = splice(bases[1], 700 * KiB, 50, createSeededBytes(100, 9))
  const delta = encodeDelta(bases, target)
  expect(delta.usedBases).toEqual([1])
  expect(delta.bytes.length).toBeLessThan(120)
})

test('unrelated bytes have no delta', () => {
  expect(encodeDelta([createSeededBytes(8 * KiB, 1)], createSeededBytes(8 * KiB, 2))).toBeUndefined()
  expect(encodeDelta([], createSeededBytes(100))).toBeUndefined()
})

test('any bytes, applied as a delta, give the expected length or nothing', FUZZ_TEST_OPTIONS, async () => {
  const base = createSeededBytes(2000)
  const target = splice(splice(base, 1500, 9, Uint8Array.of(1)), 300, 0, Uint8Array.of(2, 3))
  const deltas = fc.oneof(mutateBytes(encodeDelta([base], target).bytes), fc.uint8Array())
  const property = fc.property(deltas, (delta) => {
    expect([undefined, target.length]).toContain(applyDelta([base], delta, target.length)?.length)
  })
  await fc.assert(property, getFuzzParameters(1000))
})

/** A version with one piece of 100 bytes for each letter. */
const createVersion = (letters, files = []) => ({
  pieces: [...letters].map((hash) => ({ hash, length: 100 })),
  files,
})
const getCenters = (ranges) => ranges.map(({ start, end }) => (start + end) / 2)

test('a changed piece is located relative to the unchanged pieces around it', () => {
  const alignment = new VersionAlignment(createVersion('pqrabc'), createVersion('aXc'))
  expect(getCenters(alignment.estimateBaseRanges({ start: 100, end: 200 }))).toEqual([450, 450, 450])
})

test('a file in which every piece changed is located by its path', () => {
  const base = createVersion('abcde', [{ path: 'x', offset: 300, length: 100 }])
  const target = createVersion('VW', [{ path: 'x', offset: 0, length: 100 }])
  expect(getCenters(new VersionAlignment(base, target).estimateBaseRanges({ start: 0, end: 100 }))).toEqual([
    350, 350, 350,
  ])
})
