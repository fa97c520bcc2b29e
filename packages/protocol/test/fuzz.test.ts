import { posix, win32 } from 'node:path'
import * as fc from 'fast-check'
import * as v from 'valibot'
import { expect, test } from 'vitest'
import {
  Bitfield,
  decodeManifest,
  decodeMessagePack,
  decryptRecordBody,
  deriveKeyring,
  encodeManifest,
  encodeMessagePack,
  encryptRecordBody,
  executorKeyOf,
  LIMITS,
  PeerMessageSchema,
  parseStatement,
  SIGNATURE_BYTES,
  StatementIndex,
  signStatement,
  verifyStatement,
} from '#protocol'
import {
  catchTabcastError,
  FUZZ_TEST_OPTIONS,
  generateMalformedMessages,
  getFuzzParameters,
  mutateBytes,
} from './fuzzing.ts'

const DRIVER_KEY = 'tcd1_62uxc-kSMpyBY-7AckgtBWGCDXkdhRz00j8ZeeUfwBn3sDcH'
const keyring = deriveKeyring(DRIVER_KEY)
const id = 'broadcast___'
const header = { format: 1, room: keyring.room, id, nameHash: 'name', version: 5, floor: 2 }
const UNSIGNED_STATEMENTS = [
  { type: 'record', ...header, publisher: 'p'.repeat(20), pieceCount: 9, body: new Uint8Array(8) },
  { type: 'unpersist', ...header, epoch: 3 },
  { type: 'tombstone', ...header, at: 1_800_000_000_000, by: `${'p'.repeat(20)}.12345678` },
]
const BODY = {
  name: 'cities',
  kind: 'file',
  size: 100,
  pieceSize: 16_384,
  compress: true,
  storageLevel: 'disk-only',
  strategy: 'mesh',
  mirror: null,
  meta: new Uint8Array(3),
  manifest: [{ hash: 'a'.repeat(64), length: 40 }],
  carried: [new Uint8Array(2)],
}
const PEER_MESSAGES = [
  { type: 'handshake', bitfield: Uint8Array.of(255, 1), reading: true, batchPieces: 4 },
  { type: 'have', pieces: [0, 300, 70_000] },
  { type: 'request', pieces: [1] },
  { type: 'bye' },
]

const isCount = (number) => Number.isSafeInteger(number) && number >= 0

test('no altered statement passes verification', FUZZ_TEST_OPTIONS, async () => {
  const originals = UNSIGNED_STATEMENTS.map((unsigned) => signStatement(keyring.driver, unsigned).signed)
  const property = fc.property(mutateBytes(...originals), async (signed) => {
    const statement = parseStatement(signed)
    const isOriginal = originals.some((original) => Buffer.compare(original, signed) === 0)
    expect(statement !== undefined && (await verifyStatement(statement, keyring))).toBe(isOriginal)
  })
  await fc.assert(property, getFuzzParameters(500))
})

test(
  'a statement is well formed or rejected, and a StatementIndex accepts any that is well formed',
  FUZZ_TEST_OPTIONS,
  async () => {
    const property = fc.property(
      fc.array(generateMalformedMessages(UNSIGNED_STATEMENTS), { maxLength: 6 }),
      (statements) => {
        const index = new StatementIndex()
        for (const unsigned of statements) {
          const statement = parseStatement(Buffer.concat([new Uint8Array(SIGNATURE_BYTES), unsigned]))
          if (!statement) continue
          expect([statement.version, statement.floor].every(isCount)).toBe(true)
          index.add(statement)
          expect(index.isNewStatement(statement)).toBe(false)
        }
      },
    )
    await fc.assert(property, getFuzzParameters(300))
  },
)

test('a record body is rejected, or is one that could have been written', FUZZ_TEST_OPTIONS, async () => {
  const decryptBody = (body) => decryptRecordBody(keyring, { id, body })
  expect(decryptBody(encryptRecordBody(keyring, id, BODY))).toBeDefined()
  const property = fc.property(generateMalformedMessages([BODY]), (plaintext) => {
    const body = decryptBody(keyring.encrypt(`record ${id}`, plaintext))
    if (body)
      expect(encodeMessagePack(decryptBody(encryptRecordBody(keyring, id, body)))).toEqual(
        encodeMessagePack(body),
      )
  })
  await fc.assert(property, getFuzzParameters(500))
})

test(
  'a peer message is rejected or within bounds, and leaves the decoder as it was',
  FUZZ_TEST_OPTIONS,
  async () => {
    const valid = { type: 'have', pieces: [64, 65, 127] }
    const property = fc.property(generateMalformedMessages(PEER_MESSAGES), (bytes) => {
      const pieces = decodeMessagePack(PeerMessageSchema, bytes)?.pieces ?? []
      expect(pieces.every((piece) => isCount(piece) && piece < LIMITS.pieces)).toBe(true)
      // In some decoders, an extension in one message redefines 64 to 127 for all later messages.
      expect(decodeMessagePack(PeerMessageSchema, encodeMessagePack(valid))).toEqual(valid)
    })
    await fc.assert(property, getFuzzParameters(1000))
  },
)

test('a mutated key is rejected as a bad key, and never opens another room', FUZZ_TEST_OPTIONS, async () => {
  const keys = [DRIVER_KEY, executorKeyOf(DRIVER_KEY)].map((key) => Buffer.from(key))
  const mutated = mutateBytes(...keys).map((bytes) => Buffer.from(bytes).toString('latin1'))
  const property = fc.property(fc.oneof(mutated, fc.anything()), (key) => {
    let outcome: string
    try {
      outcome = deriveKeyring(key).room
    } catch (error) {
      outcome = error.code
    }
    expect([keyring.room, 'bad-key']).toContain(outcome)
  })
  await fc.assert(property, getFuzzParameters(300))
})

test(
  'a manifest is rejected, or covers its payload and stays inside its folder',
  FUZZ_TEST_OPTIONS,
  async () => {
    const files = ['a/b', 'a/c'].map((path) => ({ path, length: 1, type: 'a/b', lastModified: 17e11 }))
    const pieces = ['a', 'b'].map((digit) => ({ hash: digit.repeat(64), length: 1 }))
    const path = fc.string({ unit: fc.constantFrom('a', '.', '..', '/', '\\', 'c:', '\0') })
    const manifests = fc.oneof(
      mutateBytes(encodeManifest({ pieces, files, view: null })),
      path.map((path) => encodeManifest({ pieces, files: [{ ...files[0], path, length: 2 }], view: null })),
    )
    const property = fc.property(manifests, (bytes) => {
      const manifest = catchTabcastError(() => decodeManifest(bytes, { kind: 'folder', size: 2 }))
      if (!manifest) return
      expect(manifest.files.at(-1).offset + manifest.files.at(-1).length).toBe(2)
      for (const { path } of manifest.files) {
        expect(posix.resolve('/folder', path)).toBe(`/folder/${path}`)
        expect(`${win32.join('c:/folder', path)}\\`).toMatch(/^c:\\folder\\/)
      }
    })
    await fc.assert(property, getFuzzParameters(300))
  },
)

test('any bytes make a bitfield of just the set bits within its capacity', FUZZ_TEST_OPTIONS, async () => {
  const property = fc.property(fc.nat(100), fc.uint8Array(), (capacity, bytes) => {
    const expected = [...Array(capacity).keys()].filter((piece) => (bytes[piece >> 3] >> (piece % 8)) & 1)
    const bitfield = Bitfield.fromBytes(capacity, bytes)
    expect([bitfield.size, ...bitfield]).toEqual([expected.length, ...expected])
  })
  await fc.assert(property, getFuzzParameters(300))
})

test.each([
  ['arrays that each declare 32 million items', 'dd01ffff00'.repeat(1000)],
  ['a map that declares 4 billion entries', 'dfffffffff'],
  ['bytes that declare 4 GiB', 'c6ffffffff'],
  ['a million levels of nesting', '91'.repeat(1_000_000)],
  ['an array that contains itself', 'd6690000000191d67000000001'],
])('MessagePack of %s is rejected', (_what, hex) => {
  expect(decodeMessagePack(v.unknown(), Buffer.from(hex, 'hex'))).toBeUndefined()
})
