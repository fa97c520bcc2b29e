import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { FUZZ_TEST_OPTIONS, getFuzzParameters } from '../../protocol/test/fuzzing.ts'
import { parseRange } from '../src/range.ts'

test(
  'a Range header is ignored, unsatisfiable, or selects integer offsets within the file',
  FUZZ_TEST_OPTIONS,
  async () => {
    const number = fc.oneof(
      fc.stringMatching(/^\d{0,3}$/),
      fc.constantFrom('9'.repeat(400), `${2 ** 53}`, '1e3', '0x10', '1.5', '-1', ' 1', '٣'),
    )
    const header = fc.oneof(
      fc.tuple(number, number).map(([first, last]) => `bytes=${first}-${last}`),
      fc.stringMatching(/^bytes=[-\d, ]{0,12}$/),
      fc.string(),
    )
    const property = fc.property(header, fc.oneof(fc.nat(500), fc.maxSafeNat()), (header, size) => {
      const range = parseRange(header, size)
      if (typeof range !== 'object') return
      const { start, end } = range
      expect([start, end].every(Number.isSafeInteger) && start >= 0 && start < end && end <= size).toBe(true)
    })
    await fc.assert(property, getFuzzParameters(1000))
  },
)
