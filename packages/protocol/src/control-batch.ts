/**
 * The encoding of the peer messages that share a control frame. Field names would be most of their bytes, and an
 * update by deltas is mostly such messages, so each is a row `[broadcast id, type index, ...fields]`.
 */
import * as v from 'valibot'
import { Bitfield } from './bitfield.ts'
import { decodeMessagePack, encodeMessagePack } from './encoding.ts'
import { type BroadcastId, BroadcastIdSchema } from './ids.ts'
import { LIMITS } from './limits.ts'
import { type PeerMessage, PeerMessageSchema } from './peer-messages.ts'
import type { PieceIndex } from './piece.ts'
import type { Bytes } from './units.ts'

export type ControlBatch = [BroadcastId, PeerMessage][]

/** Types and fields are numbered in the order of `PeerMessageSchema`. */
const MESSAGE_FORMATS = PeerMessageSchema.options.map((schema) => ({
  schema,
  type: schema.entries.type.literal,
  fieldNames: Object.keys(schema.entries).filter((name) => name !== 'type'),
}))

/** A bitfield expands to 64 times its size in memory, so a batch has at most this many bytes of them. */
const MAX_BITFIELD_BYTES = LIMITS.pieces / 8

/** A `null` id repeats that of the previous row. */
const RowsSchema = v.array(v.tupleWithRest([v.nullable(BroadcastIdSchema), v.number()], v.unknown()))

export function encodeControlBatch(batch: ControlBatch): Bytes {
  let bitfieldBytes = 0
  /** Returns a bitfield if that is shorter than the list, as after a reader has reused an earlier version. */
  function compactPieces(pieces: PieceIndex[]): PieceIndex[] | Bytes {
    const byteCount = pieces.reduce((max, piece) => Math.max(max, (piece >> 3) + 1), 0)
    if (byteCount + 2 >= pieces.length || bitfieldBytes + byteCount > MAX_BITFIELD_BYTES) return pieces
    bitfieldBytes += byteCount
    return new Bitfield(8 * byteCount, pieces).bytes
  }

  const rows = batch.map(([id, message], index) => {
    const typeIndex = MESSAGE_FORMATS.findIndex(({ type }) => type === message.type)
    const fields =
      message.type === 'have'
        ? [compactPieces(message.pieces)]
        : (MESSAGE_FORMATS[typeIndex]?.fieldNames.map((name) => Reflect.get(message, name)) ?? [])
    return [id === batch[index - 1]?.[0] ? null : id, typeIndex, ...fields]
  })
  return encodeMessagePack(rows)
}

/** Returns `undefined` if any message is malformed. */
export function decodeControlBatch(bytes: Bytes): ControlBatch | undefined {
  const rows = decodeMessagePack(RowsSchema, bytes)
  if (!rows) return undefined
  const batch: ControlBatch = []
  let bitfieldBytes = 0
  for (const [rowId, typeIndex, ...fields] of rows) {
    const id = rowId ?? batch.at(-1)?.[0]
    const format = MESSAGE_FORMATS[typeIndex]
    if (!id || !format) return undefined
    const { schema, type, fieldNames } = format
    if (type === 'have' && fields[0] instanceof Uint8Array) {
      bitfieldBytes += fields[0].length
      if (bitfieldBytes > MAX_BITFIELD_BYTES) return undefined
      fields[0] = [...Bitfield.fromBytes(8 * fields[0].length, fields[0])]
    }
    const message = Object.fromEntries([
      ['type', type],
      ...fieldNames.map((name, index) => [name, fields[index]]),
    ])
    const result = v.safeParse(schema, message, { abortEarly: true })
    if (!result.success) return undefined
    batch.push([id, result.output])
  }
  return batch
}
