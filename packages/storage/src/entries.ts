/** The stored format: the keys of a backend's entries and their MessagePack values. See docs/formats.md. */
import * as v from 'valibot'
import {
  type BroadcastId,
  type Bytes,
  BytesSchema,
  CountSchema,
  decodeMessagePack,
  encodeMessagePack,
  STORAGE_LEVELS,
  TabcastError,
  toBase64,
} from '#protocol'

const STORE_FORMAT = 1
const SEED_BYTES = 32
const REFERENCE_SUFFIX_BYTES = 9

export const HEADER_KEY = 'header'
export const getStatementEntryKey = (key: string): string => `statement/${key}`
export const isStatementEntryKey = (key: string): boolean => key.startsWith(getStatementEntryKey(''))
export const getBroadcastEntryKey = (id: BroadcastId): string => `copy/${id}`
export const getPackEntryKey = (packName: string): string => `pack/${packName}`

export function createReferenceEntryKey(id: BroadcastId): string {
  return `claim/${id}/${toBase64(crypto.getRandomValues(new Uint8Array(REFERENCE_SUFFIX_BYTES)))}`
}

/** Pack names sort by creation time and are valid file names on every platform. */
export function createPackName(): string {
  const randomSuffix = crypto.getRandomValues(new BigUint64Array(1)).join()
  return `${Date.now().toString(36).padStart(9, '0')}-${randomSuffix}`
}

export const BroadcastEntrySchema = v.object({
  /** `null` until the publish commits. The lease of an uncommitted publish starts at `usedAt`. */
  record: v.nullable(BytesSchema),
  level: v.picklist(STORAGE_LEVELS),
  epoch: CountSchema,
  pins: v.array(v.picklist(['publisher', 'app', 'watch'])),
  usedAt: CountSchema,
})
export type BroadcastEntry = v.InferOutput<typeof BroadcastEntrySchema>

/** The hashes of some of a broadcast's pieces. A piece is kept while at least one broadcast references it. */
export const ReferenceEntrySchema = v.array(v.string())

/** A pack's pieces in order: hash, raw length, stored length, and whether the piece is deflated. */
export const PackEntrySchema = v.array(v.tuple([v.string(), CountSchema, CountSchema, v.boolean()]))
export type PackEntry = v.InferOutput<typeof PackEntrySchema>

export function createSeed(): Bytes {
  return crypto.getRandomValues(new Uint8Array(SEED_BYTES))
}

export function encodeHeader(seed: Bytes): Bytes {
  return encodeMessagePack({ format: STORE_FORMAT, seed })
}

/** Returns the seed in `header`. Throws `'format'` if this version cannot read the store. */
export function decodeHeaderSeed(header: Bytes): Bytes {
  const decoded = decodeMessagePack(v.object({ format: v.literal(STORE_FORMAT), seed: BytesSchema }), header)
  if (decoded?.seed.length === SEED_BYTES) return decoded.seed
  const format = decodeMessagePack(v.object({ format: v.number() }), header)?.format
  const finding =
    format === undefined || format === STORE_FORMAT ? 'has a corrupt header' : `is in format ${format}`
  throw new TabcastError(
    'format',
    `The store ${finding}, and this version of Tabcast reads format ${STORE_FORMAT}. It was not modified. ` +
      'Update Tabcast, use another store, or delete this one.',
  )
}
