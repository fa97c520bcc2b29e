/**
 * MessagePack for plain data: primitives, bytes, arrays and objects with string keys. It shares its tokenizer with
 * the serializer of structured values, so a page does not load a general-purpose library as well.
 */
import * as v from 'valibot'
import type { Bytes } from '../units.ts'
import { TokenReader } from './token-reader.ts'
import { TokenWriter } from './token-writer.ts'

/** Far deeper than any schema. */
const MAX_DEPTH = 64

/** Encodes `value` into a new buffer. */
export function encodeMessagePack(value: unknown): Bytes {
  const writer = new TokenWriter()
  writeValue(writer, value)
  return writer.finish()
}

/** Returns `undefined` unless `bytes` is valid MessagePack that matches `schema`. Decoded bytes are views of `bytes`. */
export function decodeMessagePack<Schema extends v.GenericSchema>(
  schema: Schema,
  bytes: Uint8Array,
): v.InferOutput<Schema> | undefined {
  try {
    const reader = new TokenReader(bytes as Bytes)
    const value = readValue(reader, 0)
    return reader.isAtEnd ? v.parse(schema, value, { abortEarly: true }) : undefined
  } catch {
    return undefined
  }
}

function writeValue(writer: TokenWriter, value: unknown): void {
  if (typeof value === 'number') writer.writeNumber(value)
  else if (typeof value === 'string') writer.writeString(value.toWellFormed())
  else if (value === null || value === undefined || typeof value === 'boolean') writer.writeConstant(value)
  else if (value instanceof Uint8Array) writer.writeBinary(value)
  else if (Array.isArray(value)) {
    writer.writeArrayHeader(value.length)
    for (const item of value) writeValue(writer, item)
  } else if (Object.prototype.toString.call(value) === '[object Object]') {
    const entries = Object.entries(value)
    writer.writeMapHeader(entries.length)
    for (const [key, item] of entries) {
      writeValue(writer, key)
      writeValue(writer, item)
    }
  } else {
    throw new TypeError(`Cannot encode ${Object.prototype.toString.call(value)}: expected plain data.`)
  }
}

/** Containers grow as their items are read, so a false length allocates nothing. */
function readValue(reader: TokenReader, depth: number): unknown {
  if (depth > MAX_DEPTH) throw new RangeError(`MessagePack nests deeper than ${MAX_DEPTH} levels`)
  const itemCount = reader.readArrayHeader()
  if (itemCount >= 0) {
    const items: unknown[] = []
    while (items.length < itemCount) items.push(readValue(reader, depth + 1))
    return items
  }
  const entryCount = reader.readMapHeader()
  if (entryCount < 0) return reader.readScalar()
  const object: Record<string, unknown> = {}
  for (let index = 0; index < entryCount; index++) {
    const key = reader.readScalar()
    if (typeof key !== 'string' || key === '__proto__')
      throw new TypeError('Invalid key in a MessagePack map')
    object[key] = readValue(reader, depth + 1)
  }
  return object
}
