import { createHash } from 'node:crypto'
import { deflateRawSync } from 'node:zlib'
import { afterEach, expect, test, vi } from 'vitest'
import { createCodec, inflateAndVerifyPiece, inflateWithLimit, inlineCodec } from '#pieces'
import { KiB, MiB } from '#protocol'
import { createSeededBytes } from './seeded-bytes.ts'

function createPiece(bytes) {
  return {
    hash: createHash('sha256').update(bytes).digest('hex'),
    length: bytes.length,
    bytes,
    deflated: false,
  }
}

const createText = (length) =>
  new TextEncoder().encode(Buffer.from(createSeededBytes(length / 2)).toString('hex'))

afterEach(() => vi.unstubAllGlobals().useRealTimers())

test.each([KiB, 16 * KiB, MiB])(
  '%i bytes of text are deflated once, and inflate to the same bytes',
  async (length) => {
    const raw = createPiece(createText(length))
    const piece = await inlineCodec.deflate(raw)
    expect(piece.bytes.buffer.byteLength).toBeLessThan(length * 0.7)
    expect(await inlineCodec.deflate(piece)).toBe(piece)
    expect(Buffer.compare(await inflateAndVerifyPiece(piece), raw.bytes)).toBe(0)
    expect(Buffer.compare(inflateWithLimit(piece.bytes, piece.length), raw.bytes)).toBe(0)
  },
)

test.each([1, 100, 64 * KiB])('%i random bytes are not deflated', async (length) => {
  const piece = createPiece(createSeededBytes(length))
  expect(await inlineCodec.deflate(piece)).toBe(piece)
  expect(await inflateAndVerifyPiece(piece)).toBe(piece.bytes)
})

/** Sends for five virtual seconds, 16 pieces at a time, through one deflating thread and one link. */
async function simulateUpload({ deflateMs, rawSendMs, ratio }) {
  vi.useFakeTimers()
  const createSerialQueue = () => {
    let idleAtMs = 0
    return (ms) => {
      idleAtMs = Math.max(idleAtMs, performance.now()) + ms
      return new Promise((resolve) => setTimeout(resolve, idleAtMs - performance.now()))
    }
  }
  const [thread, link] = [createSerialQueue(), createSerialQueue()]
  const codec = createCodec({
    deflateBytes: (bytes) => thread(deflateMs).then(() => bytes.subarray(0, ratio * bytes.length)),
  })
  const piece = createPiece(createText(64 * KiB))
  const sent = { deflated: 0, raw: 0 }
  async function send() {
    for (;;) {
      const { deflated } = await codec.deflate(piece)
      await link(deflated ? rawSendMs * ratio : rawSendMs)
      sent[deflated ? 'deflated' : 'raw']++
    }
  }
  Array.from({ length: 16 }, send)
  await vi.advanceTimersByTimeAsync(5000)
  return sent
}

test('on a slow link every piece is deflated', async () => {
  expect(await simulateUpload({ deflateMs: 10, rawSendMs: 40, ratio: 0.75 })).toEqual({
    deflated: 166,
    raw: 0,
  })
})

test('pieces that compress well are deflated on any link', async () => {
  expect(await simulateUpload({ deflateMs: 20, rawSendMs: 4, ratio: 0.25 })).toEqual({
    deflated: 249,
    raw: 0,
  })
})

test('a fast link is not slowed by pieces that compress poorly', async () => {
  const { deflated, raw } = await simulateUpload({ deflateMs: 20, rawSendMs: 4, ratio: 0.75 })
  expect(deflated + raw).toBeGreaterThan((0.9 * 5000) / 4)
})

test('a piece of the wrong length or hash is rejected', async () => {
  const raw = createPiece(createText(KiB))
  for (const piece of [raw, await inlineCodec.deflate(raw)]) {
    expect(await inflateAndVerifyPiece({ ...piece, length: KiB - 1 })).toBeUndefined()
    expect(await inflateAndVerifyPiece({ ...piece, length: KiB + 1 })).toBeUndefined()
    expect(await inflateAndVerifyPiece({ ...piece, hash: '0'.repeat(64) })).toBeUndefined()
    expect(await inflateAndVerifyPiece({ ...piece, bytes: new Uint8Array() })).toBeUndefined()
  }
})

test.each([MiB, 64 * MiB])(
  'a piece that inflates to %i bytes, past its length, is rejected',
  async (size) => {
    const bytes = new Uint8Array(deflateRawSync(Buffer.alloc(size)))
    expect(
      await inflateAndVerifyPiece({ ...createPiece(new Uint8Array(128 * KiB)), bytes, deflated: true }),
    ).toBeUndefined()
  },
)

test('pieces are verified without crypto.subtle too', async () => {
  vi.stubGlobal('crypto', {})
  const piece = createPiece(createSeededBytes(KiB))
  expect(await inflateAndVerifyPiece(piece)).toBe(piece.bytes)
  expect(await inflateAndVerifyPiece({ ...piece, bytes: createSeededBytes(KiB, 1) })).toBeUndefined()
})
