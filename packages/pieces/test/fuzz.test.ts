import { createHash } from 'node:crypto'
import { deflateRawSync } from 'node:zlib'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { deserialize, inflateAndVerifyPiece, serialize } from '#pieces'
import { encodeMessagePack, KiB } from '#protocol'
import {
  catchTabcastError,
  FUZZ_TEST_OPTIONS,
  getFuzzParameters,
  mutateBytes,
} from '../../protocol/test/fuzzing.ts'
import { FIRST_SHAPE, Tag } from '../src/serializer/tags.ts'
import { createSeededBytes } from './seeded-bytes.ts'

// Short pieces are inflated at once, and long ones in steps.
test.each([
  [2 * KiB, 500],
  [80 * KiB, 50],
])(
  'a mutated piece of %i bytes inflates to the original or is rejected',
  FUZZ_TEST_OPTIONS,
  async (length, runs) => {
    const raw = Buffer.from(Buffer.from(createSeededBytes(length / 2)).toString('hex'))
    const piece = { hash: createHash('sha256').update(raw).digest('hex'), length, deflated: true }
    const valid = new Uint8Array(deflateRawSync(raw))
    expect(raw.equals(await inflateAndVerifyPiece({ ...piece, bytes: valid }))).toBe(true)
    const property = fc.property(fc.oneof(mutateBytes(valid), fc.uint8Array()), async (bytes) => {
      expect(raw.equals((await inflateAndVerifyPiece({ ...piece, bytes })) ?? raw)).toBe(true)
    })
    await fc.assert(property, getFuzzParameters(runs))
  },
)

test('any bytes give a value or a TabcastError, and change no prototype', FUZZ_TEST_OPTIONS, async () => {
  const shared = { text: 'x\ud800', big: 5n }
  const valid = serialize(new Map([[shared, [shared, /a/, new Date(1), new Set([new Int16Array(2)])]]]))
  const leaf = fc.constantFrom(
    ...[0, 1, -1, 0.5, 2 ** 32 - 1, FIRST_SHAPE, null, true, new Uint8Array(3)],
    ...['', '__proto__', 'constructor', 'length', 'Float64Array', 'Function', '(', '{"__proto__":{"a":1}}'],
  )
  const { node } = fc.letrec((tie) => ({
    part: fc.oneof({ maxDepth: 3 }, leaf, fc.array(leaf, { maxLength: 2 }), tie('node')),
    node: fc
      .tuple(fc.constantFrom(...Object.values(Tag), FIRST_SHAPE), fc.array(tie('part'), { maxLength: 4 }))
      .map(([tag, parts]) => [tag, ...parts]),
  }))
  const countPrototypeKeys = () => [Object.prototype, Array.prototype].flatMap(Reflect.ownKeys).length
  const before = countPrototypeKeys()
  const property = fc.property(fc.oneof(mutateBytes(valid), node.map(encodeMessagePack)), (bytes) => {
    expect(typeof catchTabcastError(() => deserialize(bytes))).not.toBe('function')
    expect(countPrototypeKeys()).toBe(before)
  })
  await fc.assert(property, getFuzzParameters(2000))
})
