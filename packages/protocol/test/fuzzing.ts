import * as fc from 'fast-check'
import { encodeMessagePack, TabcastError } from '#protocol'

/** Short and deterministic by default. `FUZZ_SCALE` multiplies the run count, and `FUZZ_SEED` sets the seed. */
export const getFuzzParameters = (numRuns) => ({
  numRuns: numRuns * Number(process.env.FUZZ_SCALE ?? 1),
  seed: Number(process.env.FUZZ_SEED ?? 1),
})
export const FUZZ_TEST_OPTIONS = { timeout: process.env.FUZZ_SCALE ? 0 : 30_000 }

/** MessagePack headers that declare huge lengths, and every extension type that msgpackr supports. */
const MALICIOUS_FRAGMENTS = [
  ...['c6', 'c9', 'db', 'dd', 'df'].flatMap((type) => [`${type}ffffffff`, `${type}01ffff00`]),
  ...['00', '42', '62', '65', '69', '70', '72', '73', '74', '78', 'ff'].flatMap((type) => [
    `d4${type}00`,
    `d4${type}40`,
    `d6${type}00000001`,
    `c703${type}010203`,
  ]),
  'c1',
  'cfffffffffffffffff',
  'cb7ff8000000000000',
  '81a95f5f70726f746f5f5f80',
].map((hex) => Buffer.from(hex, 'hex'))

const insertion = fc.oneof(
  fc.uint8Array({ maxLength: 4 }),
  fc.constantFrom(...MALICIOUS_FRAGMENTS),
  fc.constantFrom(...MALICIOUS_FRAGMENTS).map((fragment) => Buffer.concat(Array(200).fill(fragment))),
)

/** Generates one of `samples` with up to three byte ranges replaced. */
export function mutateBytes(...samples) {
  const edits = fc.array(fc.tuple(fc.noBias(fc.nat()), fc.nat(12), insertion), { minLength: 1, maxLength: 3 })
  return fc.tuple(fc.constantFrom(...samples), edits).map(([sample, edits]) =>
    edits.reduce((bytes, [position, removed, inserted]) => {
      const offset = position % (bytes.length + 1)
      return new Uint8Array(
        Buffer.concat([bytes.subarray(0, offset), inserted, bytes.subarray(offset + removed)]),
      )
    }, sample),
  )
}

/** Generates one of `samples` with arbitrary values in up to two fields. */
export function distortObjects(...samples) {
  const unexpectedValue = fc.oneof(
    fc.constantFrom(
      null,
      -1,
      0.5,
      NaN,
      2 ** 18,
      2 ** 32,
      2 ** 53,
      '',
      'A',
      '__proto__',
      [],
      [-1],
      [2 ** 32],
      {},
    ),
    fc.jsonValue({ maxDepth: 2 }),
    fc.uint8Array(),
    fc.stringMatching(/^[\w-]{0,60}$/),
  )
  return fc.constantFrom(...samples).chain((sample) =>
    fc
      .array(fc.tuple(fc.constantFrom(...Object.keys(sample), 'constructor'), unexpectedValue), {
        maxLength: 2,
      })
      .map((changes) => ({ ...sample, ...Object.fromEntries(changes) })),
  )
}

/** Generates mutated MessagePack encodings of `samples`, and random bytes. */
export const generateMalformedMessages = (samples) =>
  fc.oneof(
    mutateBytes(...samples.map(encodeMessagePack)),
    distortObjects(...samples).map(encodeMessagePack),
    fc.uint8Array(),
  )

/** Returns the result of `decoder`, or `undefined` if it throws a `TabcastError`. Rethrows any other error. */
export function catchTabcastError(decoder) {
  try {
    return decoder()
  } catch (error) {
    if (!(error instanceof TabcastError)) throw error
  }
}
