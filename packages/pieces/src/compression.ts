import { Inflate, inflateSync } from 'fflate'
import { type Bytes, concatBytes, KiB, type Piece } from '#protocol'
import { computeSha256 } from './hash.ts'

const SAMPLE_RUNS = 32
const SAMPLE_RUN_BYTES = 64
/** A sample of random or compressed bytes measures about 7.9. */
const MAX_BITS_PER_BYTE = 7.6
/** Below this saving, inflating costs readers more time than the transfer saves. */
const MIN_SAVING = 0.03
/** DEFLATE expands at most about 1,000 times, so a decompression bomb is detected within 32 MiB past `length`. */
const INFLATE_STEP_BYTES = 32 * KiB

/** Estimates, in microseconds, whether the piece is compressible, from the entropy of a sample. */
export function isCompressible({ bytes, deflated }: Pick<Piece, 'bytes' | 'deflated'>): boolean {
  if (deflated || bytes.length < SAMPLE_RUN_BYTES) return false
  const counts = new Uint16Array(256)
  const stride = Math.max(SAMPLE_RUN_BYTES, Math.floor(bytes.length / SAMPLE_RUNS))
  let total = 0
  for (let start = 0; start + SAMPLE_RUN_BYTES <= bytes.length; start += stride, total += SAMPLE_RUN_BYTES) {
    for (const byte of bytes.subarray(start, start + SAMPLE_RUN_BYTES)) counts[byte] = (counts[byte] ?? 0) + 1
  }
  const bits = counts.reduce((sum, count) => (count ? sum + count * Math.log2(total / count) : sum), 0)
  return bits / total < MAX_BITS_PER_BYTE
}

/** Deflates `bytes` into a new buffer. Returns `undefined` if the saving is under `MIN_SAVING`. */
export async function deflateBytes(bytes: Bytes): Promise<Bytes | undefined> {
  const { readable, writable } = new CompressionStream('deflate-raw')
  const [reader, writer] = [readable.getReader(), writable.getWriter()]
  // A write error also rejects the read.
  Promise.all([writer.write(bytes), writer.close()]).catch(() => {})
  const chunks: Bytes[] = []
  for (let next = await reader.read(); !next.done; next = await reader.read()) chunks.push(next.value)
  return selectIfSmaller(concatBytes(chunks), bytes)
}

export function selectIfSmaller(deflated: Bytes, raw: Bytes): Bytes | undefined {
  return deflated.length <= raw.length * (1 - MIN_SAVING) ? deflated : undefined
}

/** Returns the raw bytes, which may be `piece.bytes` itself, or `undefined` unless they match its length and hash. */
export async function inflateAndVerifyPiece(piece: Piece): Promise<Bytes | undefined> {
  const { bytes, length, deflated } = piece
  const raw = deflated ? (inflateWithZlib(bytes, length) ?? inflateWithLimit(bytes, length)) : bytes
  return raw?.length === length && (await computeSha256(raw)) === piece.hash ? raw : undefined
}

/**
 * Several times faster than fflate. Returns `undefined` in a browser, and for a stream that zlib rejects: fflate then
 * decides, so that Node accepts every piece that a browser has accepted and forwards.
 */
function inflateWithZlib(deflated: Bytes, length: number): Bytes | undefined {
  try {
    const zlib = globalThis.process?.getBuiltinModule('node:zlib')
    // Copied, because zlib returns a view of a larger buffer.
    return zlib && deflated.length <= length
      ? new Uint8Array(zlib.inflateRawSync(deflated, { maxOutputLength: length }))
      : undefined
  } catch {
    return undefined
  }
}

/** Returns `undefined` if `deflated` is malformed. Output beyond `length` gives `undefined` or `length + 1` bytes. */
export function inflateWithLimit(deflated: Bytes, length: number): Bytes | undefined {
  if (deflated.length > length) return undefined
  try {
    return deflated.length <= INFLATE_STEP_BYTES
      ? inflateAtOnce(deflated, length)
      : inflateInSteps(deflated, length)
  } catch {
    return undefined
  }
}

/**
 * Twice as fast as `inflateInSteps`, but not interruptible. Excess output is dropped, so one extra byte detects
 * it.
 */
function inflateAtOnce(deflated: Bytes, length: number): Bytes {
  return inflateSync(deflated, { out: new Uint8Array(length + 1) })
}

function inflateInSteps(deflated: Bytes, length: number): Bytes {
  const raw = new Uint8Array(length)
  let offset = 0
  const inflater = new Inflate((chunk) => {
    raw.set(chunk, offset) // Throws once there is more than `length`.
    offset += chunk.length
  })
  for (let start = 0; start < deflated.length; start += INFLATE_STEP_BYTES) {
    const end = start + INFLATE_STEP_BYTES
    inflater.push(deflated.subarray(start, end), end >= deflated.length)
  }
  return raw.subarray(0, offset)
}
