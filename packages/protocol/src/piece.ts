import * as v from 'valibot'
import { CountSchema } from './encoding.ts'
import { LIMITS } from './limits.ts'
import type { Bytes } from './units.ts'

/** The SHA-256 of a piece's raw bytes, in lower-case hex. */
export type PieceHash = string

/**
 * A piece's index within one broadcast: the manifest's pieces come first, then the payload's distinct pieces in
 * order of first appearance. Peer and tracker messages identify pieces by index only.
 */
export type PieceIndex = number

export interface PieceRef {
  readonly hash: PieceHash
  /** The length of the raw (uncompressed) bytes. */
  readonly length: number
}

/** A piece as it is stored and sent. */
export interface Piece extends PieceRef {
  readonly bytes: Bytes
  readonly deflated: boolean
}

export const PieceIndexSchema = v.pipe(CountSchema, v.maxValue(LIMITS.pieces - 1))

export const PieceRefSchema = v.object({
  hash: v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/)),
  length: v.pipe(CountSchema, v.minValue(1), v.maxValue(LIMITS.pieceBytes)),
})
