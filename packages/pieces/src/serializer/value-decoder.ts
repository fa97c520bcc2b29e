import { type Bytes, LIMITS, TabcastError, TokenReader } from '#protocol'
import { PartCounter } from './part-counter.ts'
import { ERROR_TYPES, FIRST_SHAPE, Tag } from './tags.ts'
import { type BufferListener, createView, getGlobalClass } from './views.ts'

type Properties = Record<string, unknown>

/** The number of fields after the tag, for the nodes in which it is fixed. */
const FIELD_COUNTS: Partial<Record<number, number>> = {
  [Tag.date]: 1,
  [Tag.regExp]: 3,
  [Tag.view]: 2,
  [Tag.bigint]: 2,
  [Tag.negativeZero]: 0,
  [Tag.escapedString]: 1,
  [Tag.shared]: 2,
  [Tag.reference]: 1,
  [Tag.boxed]: 1,
  [Tag.imageData]: 5,
  [Tag.blob]: 2,
  [Tag.file]: 4,
  [Tag.resizableBuffer]: 2,
}
/** A longer array is grown as it is read, so that a false length allocates nothing. */
const MAX_PREALLOCATED_ITEMS = 1024

/**
 * Reverses `serialize`. `blobContent` is the concatenation of the value's Blobs. No part of the result shares
 * memory with `bytes`.
 */
export function deserialize(bytes: Bytes, onBuffer?: BufferListener, blobContent?: Blob): unknown {
  try {
    return new ValueDecoder(bytes, onBuffer, blobContent).decode()
  } catch (cause) {
    if (cause instanceof TabcastError) throw cause
    throw new TabcastError('corrupt', `The serialized value is malformed (${cause}). Publish it again.`, {
      cause,
    })
  }
}

class ValueDecoder {
  readonly #reader: TokenReader
  readonly #counter = new PartCounter()
  readonly #onBuffer: BufferListener | undefined
  readonly #blobContent: Blob | undefined
  readonly #keysByShape = new Map<number, string[]>()
  readonly #objectsByLabel = new Map<number, unknown>()
  #blobOffset = 0

  constructor(bytes: Bytes, onBuffer: BufferListener | undefined, blobContent: Blob | undefined) {
    this.#reader = new TokenReader(bytes)
    this.#onBuffer = onBuffer
    this.#blobContent = blobContent
  }

  decode(): unknown {
    const value = this.#readValue()
    if (!this.#reader.isAtEnd) throw new TypeError('Unexpected bytes after the value')
    return value
  }

  /** `label` is that of the enclosing `shared` node. */
  #readValue(label?: number): unknown {
    const itemCount = this.#reader.readArrayHeader()
    if (itemCount < 0) return this.#reader.readScalar()
    const tag = this.#readNumber()
    const fieldCount = itemCount - 1
    if (tag !== Tag.shared) this.#counter.addItems(fieldCount)
    if (tag >= FIRST_SHAPE) return this.#readPlainObject(tag, fieldCount, label)
    if (fieldCount < 0 || fieldCount !== (FIELD_COUNTS[tag] ?? fieldCount)) {
      throw new TypeError(`Tag ${tag} has ${fieldCount} fields`)
    }
    switch (tag) {
      case Tag.array:
        return this.#readArray(fieldCount, label)
      case Tag.map: {
        const map = this.#register(label, new Map())
        for (let index = 0; index < fieldCount; index += 2) map.set(this.#readValue(), this.#readValue())
        return map
      }
      case Tag.set: {
        const set = this.#register(label, new Set())
        for (let index = 0; index < fieldCount; index++) set.add(this.#readValue())
        return set
      }
      case Tag.object:
        return this.#readPlainObject(this.#readShape(), fieldCount - 2, label)
      case Tag.dictionary:
        return this.#readProperties(this.#register(label, Object.create(null)), fieldCount)
      case Tag.sparseArray:
        return this.#readProperties(
          this.#register(label, createSparseArray(this.#readNumber())),
          fieldCount - 1,
        )
      case Tag.regExp:
        return Object.assign(this.#register(label, new RegExp(this.#readString(), this.#readString())), {
          lastIndex: this.#readValue(),
        })
      case Tag.error:
        return this.#readError(fieldCount, label)
      case Tag.bigint:
        return BigInt(`0x${this.#readString()}`) * (this.#readValue() ? -1n : 1n)
      case Tag.negativeZero:
        return -0
      case Tag.escapedString:
        return parseStringLiteral(this.#readString())
      case Tag.shared:
        return this.#readValue(this.#readNumber())
      case Tag.reference:
        return this.#objectsByLabel.get(this.#readNumber()) ?? throwMalformed('Unknown reference')
      default:
        return this.#register(label, this.#readLeafObject(tag))
    }
  }

  /** Reads an object that cannot be part of a cycle. */
  #readLeafObject(tag: number): unknown {
    switch (tag) {
      case Tag.date:
        return new Date(this.#readNumber())
      case Tag.view:
        return createView(this.#readString(), this.#readBinary(), this.#onBuffer)
      case Tag.resizableBuffer: {
        const [maxByteLength, bytes] = [this.#readNumber(), this.#readBinary()]
        const buffer = new ArrayBuffer(bytes.length, { maxByteLength })
        new Uint8Array(buffer).set(bytes)
        this.#onBuffer?.(buffer)
        return buffer
      }
      case Tag.boxed:
        return Object(this.#readValue())
      case Tag.imageData: {
        const [width, height] = [this.#readNumber(), this.#readNumber()]
        const settings = { colorSpace: this.#readValue(), pixelFormat: this.#readValue() }
        return new (getGlobalClass('ImageData'))(this.#readValue(), width, height, settings)
      }
      case Tag.blob:
        return this.#readBlob()
      case Tag.file: {
        const blob = this.#readBlob()
        return new File([blob], this.#readString(), { type: blob.type, lastModified: this.#readNumber() })
      }
      default:
        throw new TabcastError(
          'format',
          `The value has the unknown tag ${tag}. Use the publisher's version of Tabcast.`,
        )
    }
  }

  #readArray(length: number, label: number | undefined): unknown[] {
    // An array that grows reserves at least 17 items, which would multiply the size of many short ones.
    const array = this.#register(
      label,
      length > 0 && length <= MAX_PREALLOCATED_ITEMS ? new Array(length) : [],
    )
    for (let index = 0; index < length; index++) array[index] = this.#readValue()
    return array
  }

  /** Reads the definition of a shape, and returns its number. */
  #readShape(): number {
    const shape = this.#readNumber()
    const keys: string[] = []
    const keyCount = this.#reader.readArrayHeader()
    if (keyCount < 0 || keyCount > LIMITS.structuredItems) throw new TypeError('Expected an array of keys')
    while (keys.length < keyCount) keys.push(this.#readString())
    this.#keysByShape.set(shape, keys)
    return shape
  }

  #readPlainObject(shape: number, valueCount: number, label: number | undefined): Properties {
    const keys = this.#keysByShape.get(shape)
    if (keys?.length !== valueCount) throw new TypeError(`Unknown shape ${shape}`)
    const object = this.#register<Properties>(label, {})
    for (const key of keys) setProperty(object, key, this.#readValue())
    return object
  }

  #readProperties(object: object, fieldCount: number): object {
    for (let index = 0; index < fieldCount; index += 2) {
      setProperty(object as Properties, this.#readString(), this.#readValue())
    }
    return object
  }

  #readError(fieldCount: number, label: number | undefined): Error {
    const [type, name, message] = [this.#readString(), this.#readString(), this.#readString()]
    if (!ERROR_TYPES.has(type)) throw new TypeError('Unknown error type')
    const parameters =
      type === 'AggregateError' ? [[], message] : type === 'DOMException' ? [message, name] : [message]
    const error = this.#register(label, new (getGlobalClass(type))(...parameters) as Error)
    for (let index = 3; index < fieldCount; index += 3) {
      defineProperty(error, this.#readString(), this.#readValue() === true, this.#readValue())
    }
    if (error.name !== name) defineProperty(error, 'name', false, name)
    return error
  }

  #readBlob(): Blob {
    this.#counter.addBlob()
    const [size, type] = [this.#readNumber(), this.#readString()]
    const blob = this.#blobContent?.slice(this.#blobOffset, this.#blobOffset + size, type)
    if (blob?.size !== size) throw new TypeError(`No content for a Blob of ${size} bytes`)
    this.#blobOffset += size
    return blob
  }

  /** Must be called before the children of `object` are read, since they may refer to it. */
  #register<Value>(label: number | undefined, object: Value): Value {
    this.#counter.addObject()
    if (label !== undefined) this.#objectsByLabel.set(label, object)
    return object
  }

  #readNumber(): number {
    const value = this.#reader.readScalar()
    return typeof value === 'number' ? value : throwMalformed('Expected a number')
  }

  #readString(): string {
    const value = this.#readValue()
    return typeof value === 'string' ? value : throwMalformed('Expected a string')
  }

  #readBinary(): Bytes {
    const value = this.#reader.readScalar()
    return value instanceof Uint8Array ? value : throwMalformed('Expected bytes')
  }
}

/** Allocates no storage for the holes, as `new Array(length)` does for up to 32 million of them. */
function createSparseArray(length: number): unknown[] {
  const array: unknown[] = []
  if (length > MAX_PREALLOCATED_ITEMS) array[2 ** 32 - 2] = undefined
  array.length = Math.min(length, 2 ** 32 - 2)
  array.length = length
  return array
}

function parseStringLiteral(json: string): string {
  return json.startsWith('"') ? JSON.parse(json) : throwMalformed('Expected a JSON string')
}

function setProperty(object: Properties, key: string, value: unknown): void {
  // Assigning to this key would change the object's prototype.
  if (key === '__proto__') defineProperty(object, key, true, value)
  else object[key] = value
}

function defineProperty(object: object, key: string, enumerable: boolean, value: unknown): void {
  Object.defineProperty(object, key, { value, enumerable, writable: true, configurable: true })
}

function throwMalformed(message: string): never {
  throw new TypeError(message)
}
