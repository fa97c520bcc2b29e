/** A batch is the unit of transfer: pieces of one broadcast that cross a link as one payload. */
import * as v from 'valibot'
import { CountSchema, createListSchema, decodeMessagePack, encodeMessagePack } from './encoding.ts'
import { type PieceIndex, PieceIndexSchema } from './piece.ts'
import type { Bytes } from './units.ts'

export const MAX_BATCH_PIECES = 256
/** With this many, the index of a one-piece batch stays under 4 KiB. */
export const MAX_BATCH_HAVES = 512
const DEFLATED_FLAG = 1
const DELTA_FLAG = 2
const INDEX_LENGTH_BYTES = 4
const MAX_INDEX_BYTES = 16 * (MAX_BATCH_PIECES + MAX_BATCH_HAVES)

/** A piece as it crosses a link. Nothing in it is verified. */
export interface BatchEntry {
  readonly piece: PieceIndex
  readonly bytes: Bytes
  readonly deflated: boolean
  /** Whether `bytes`, once inflated, match `DeltaSchema` instead of being the piece itself. */
  readonly isDelta?: boolean
}

export interface PieceBatch {
  /** At least one, with distinct piece indexes. */
  readonly entries: readonly BatchEntry[]
  /** Pieces that the sender has gained: a `have` that costs no message of its own. */
  readonly have: PieceIndex[]
}

const BatchIndexSchema = v.strictTuple([
  v.pipe(
    createListSchema(
      v.strictTuple([PieceIndexSchema, CountSchema, v.picklist([0, 1, 2, 3])]),
      MAX_BATCH_PIECES,
    ),
    v.nonEmpty(),
  ),
  createListSchema(PieceIndexSchema, MAX_BATCH_HAVES),
])

export function encodeBatch({ entries, have }: PieceBatch): Bytes {
  const index = encodeMessagePack([
    entries.map(({ piece, bytes, deflated, isDelta }) => [
      piece,
      bytes.length,
      (deflated ? DEFLATED_FLAG : 0) | (isDelta ? DELTA_FLAG : 0),
    ]),
    have,
  ])
  const dataBytes = entries.reduce((sum, { bytes }) => sum + bytes.length, 0)
  const encoded = new Uint8Array(dataBytes + index.length + INDEX_LENGTH_BYTES)
  let offset = 0
  for (const { bytes } of entries) {
    encoded.set(bytes, offset)
    offset += bytes.length
  }
  encoded.set(index, dataBytes)
  new DataView(encoded.buffer).setUint32(dataBytes + index.length, index.length)
  return encoded
}

/** Returns `undefined` if `encoded` is malformed. The entries' `bytes` are views of `encoded`. */
export function decodeBatch(encoded: Bytes): PieceBatch | undefined {
  const indexEnd = encoded.length - INDEX_LENGTH_BYTES
  if (indexEnd < 0) return undefined
  const indexBytes = new DataView(encoded.buffer, encoded.byteOffset).getUint32(indexEnd)
  if (indexBytes > Math.min(indexEnd, MAX_INDEX_BYTES)) return undefined
  const dataBytes = indexEnd - indexBytes
  const index = decodeMessagePack(BatchIndexSchema, encoded.subarray(dataBytes, indexEnd))
  if (!index) return undefined
  const [rows, have] = index
  let offset = 0
  const entries = rows.map(([piece, length, flags]) => {
    offset += length
    return {
      piece,
      bytes: encoded.subarray(offset - length, offset),
      deflated: (flags & DEFLATED_FLAG) !== 0,
      ...((flags & DELTA_FLAG) !== 0 && { isDelta: true }),
    }
  })
  const hasDuplicate = new Set(entries.map(({ piece }) => piece)).size < entries.length
  return offset === dataBytes && !hasDuplicate ? { entries, have } : undefined
}
