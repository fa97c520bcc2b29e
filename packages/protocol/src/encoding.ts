import * as v from 'valibot'
import type { Bytes } from './units.ts'

export const BytesSchema = v.custom<Bytes>((input) => input instanceof Uint8Array)
export const CountSchema = v.pipe(v.number(), v.safeInteger(), v.minValue(0))

/** Text that `fromBase64` decodes to at most `maxBytes`. */
export function createBase64Schema(maxBytes: number) {
  return v.pipe(v.string(), v.maxLength(Math.ceil((maxBytes * 4) / 3)), v.regex(/^[\w-]*$/))
}

export function createListSchema<Item extends v.GenericSchema>(item: Item, maxLength: number) {
  return v.pipe(v.array(item), v.maxLength(maxLength))
}

export { decodeMessagePack, encodeMessagePack } from './message-pack/codec.ts'
