/** A delta is an encoding of a piece relative to pieces of another version of the same name, its base. */
import * as v from 'valibot'
import { BytesSchema, createListSchema } from './encoding.ts'
import { BroadcastIdSchema } from './ids.ts'
import { LIMITS } from './limits.ts'
import { PieceIndexSchema } from './piece.ts'

export const MAX_DELTA_BASES = 3
export const MAX_DELTA_BASE_PIECES = 8

/** The versions that a reader can apply deltas to, best first. `bitfield` is `null` if it has every piece. */
export const DeltaBasesSchema = createListSchema(
  v.object({
    id: BroadcastIdSchema,
    bitfield: v.nullable(v.pipe(BytesSchema, v.maxLength(LIMITS.pieces / 8))),
  }),
  MAX_DELTA_BASES,
)

/** `[base id, base pieces, instructions]`. The instructions copy from the concatenation of the base pieces. */
export const DeltaSchema = v.strictTuple([
  BroadcastIdSchema,
  createListSchema(PieceIndexSchema, MAX_DELTA_BASE_PIECES),
  BytesSchema,
])

export type DeltaBases = v.InferOutput<typeof DeltaBasesSchema>
