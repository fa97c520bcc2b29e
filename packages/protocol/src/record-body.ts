import * as v from 'valibot'
import type { Aead } from './crypto/aead.ts'
import {
  BytesSchema,
  CountSchema,
  createListSchema,
  decodeMessagePack,
  encodeMessagePack,
} from './encoding.ts'
import type { BroadcastId } from './ids.ts'
import { LIMITS } from './limits.ts'
import { PieceRefSchema } from './piece.ts'
import type { BroadcastRecord } from './statements.ts'
import type { Bytes } from './units.ts'

export const KINDS = ['value', 'bytes', 'blob', 'file', 'folder'] as const
export const STORAGE_LEVELS = ['memory-and-disk', 'memory-only', 'disk-only'] as const
export const STRATEGY_NAMES = ['mesh', 'spark', 'central'] as const

export type Kind = (typeof KINDS)[number]
export type StorageLevel = (typeof STORAGE_LEVELS)[number]
export type StrategyName = (typeof STRATEGY_NAMES)[number]

const RecordBodySchema = v.object({
  name: v.nullable(v.string()),
  kind: v.picklist(KINDS),
  size: v.pipe(CountSchema, v.maxValue(LIMITS.broadcastBytes)),
  pieceSize: CountSchema,
  compress: v.boolean(),
  storageLevel: v.picklist(STORAGE_LEVELS),
  strategy: v.picklist(STRATEGY_NAMES),
  mirror: v.nullable(v.string()),
  /** The serialized `meta` option. */
  meta: BytesSchema,
  /** The pieces of the encoded manifest. */
  manifest: createListSchema(PieceRefSchema, LIMITS.manifestPieces),
  /** The inline pieces: all raw pieces by index if the payload is within `LIMITS.inlinePayloadBytes`, else none. */
  carried: v.array(BytesSchema),
})

/** The encrypted part of a record, which the tracker cannot read. */
export type RecordBody = v.InferOutput<typeof RecordBodySchema>

export function encryptRecordBody(aead: Aead, id: BroadcastId, body: RecordBody): Bytes {
  return aead.encrypt(`record ${id}`, encodeMessagePack(body))
}

export function decryptRecordBody(aead: Aead, record: BroadcastRecord): RecordBody | undefined {
  const bytes = aead.decrypt(`record ${record.id}`, record.body)
  return bytes && decodeMessagePack(RecordBodySchema, bytes)
}
