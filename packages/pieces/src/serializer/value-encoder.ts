import { type Bytes, LIMITS, TabcastError, TokenWriter } from '#protocol'
import { DIGEST_COUNT, digestEncodedNode, digestItems } from './digests.ts'
import { PartCounter } from './part-counter.ts'
import { ERROR_TYPES, FIRST_SHAPE, Tag } from './tags.ts'
import { MAP_KEY, ValuePath } from './value-path.ts'
import { getClassName, getViewBytes, getViewType, isResizable } from './views.ts'

/**
 * Serializes a structured value into a new buffer. Throws `'limit'`, or `'unserializable'` with the path of the
 * first part that would not round-trip. Blobs are appended to `blobs`; without that array they are rejected.
 */
export function serialize(value: unknown, blobs?: Blob[]): Bytes {
  return new ValueEncoder(blobs).encode(value)
}

class ValueEncoder {
  readonly #writer = new TokenWriter()
  readonly #path = new ValuePath()
  readonly #counter = new PartCounter()
  readonly #blobs: Blob[] | undefined
  /** Where the node of each visited object starts in the output. */
  readonly #offsetsByObject = new Map<object, number>()
  readonly #labelsByOffset = new Map<number, number>()
  readonly #labelCountsByDigest = new Map<number, number>()
  readonly #keysByShape = new Map<number, string[]>()
  /** The shape that was written last. Rows of a table mostly repeat it, which saves computing their digest. */
  #lastShape = 0

  constructor(blobs: Blob[] | undefined) {
    this.#blobs = blobs
  }

  encode(value: unknown): Bytes {
    this.#writeValue(value)
    return (this.#labelsByOffset.size > 0 ? this.#insertLabels() : this.#writer).finish()
  }

  #writeValue(value: unknown): void {
    if (typeof value === 'string') this.#writeString(value)
    else if (typeof value === 'number') {
      if (Object.is(value, -0)) this.#startNode(Tag.negativeZero, 0)
      else this.#writer.writeNumber(value)
    } else if (value === null || value === undefined || typeof value === 'boolean')
      this.#writer.writeConstant(value)
    else if (typeof value === 'object') this.#writeObjectOrReference(value)
    else if (typeof value === 'bigint')
      this.#writeNode(Tag.bigint, (value < 0n ? -value : value).toString(16), value < 0n)
    else throw this.#createError(`is a ${typeof value}`)
  }

  #writeString(text: string): void {
    // UTF-8 encoding replaces a lone surrogate, and some decoders drop a leading byte order mark.
    if (text.isWellFormed() && text.charCodeAt(0) !== 0xfeff) this.#writer.writeString(text)
    else this.#writeNode(Tag.escapedString, JSON.stringify(text))
  }

  #writeObjectOrReference(object: object): void {
    const offset = this.#offsetsByObject.get(object)
    if (offset !== undefined) {
      this.#writeNode(Tag.reference, this.#labelsByOffset.get(offset) ?? this.#assignLabel(offset))
      return
    }
    if (this.#path.depth === LIMITS.nesting) {
      throw new TabcastError('limit', `${this.#path} exceeds the nesting limit of ${LIMITS.nesting} levels.`)
    }
    this.#counter.addObject()
    this.#offsetsByObject.set(object, this.#writer.length)

    const prototype: unknown = Object.getPrototypeOf(object)
    const className = prototype === Object.prototype ? 'Object' : getClassName(object)
    if (className === 'Object') this.#writePlainObject(object as Record<string, unknown>)
    else if (className === 'Array' && Array.isArray(object)) this.#writeArray(object)
    else if (prototype === null) this.#writeProperties(object, Tag.dictionary)
    else this.#writeInstance(object, className)

    for (const symbol of Object.getOwnPropertySymbols(object)) {
      // Node keeps the state of a Blob under symbols.
      if (Object.prototype.propertyIsEnumerable.call(object, symbol) && !(object instanceof Blob)) {
        throw this.#createError('has a symbol as a key')
      }
    }
  }

  #writePlainObject(object: Record<string, unknown>): void {
    const keys = Object.keys(object)
    const isLastShape = this.#isShape(this.#lastShape, keys)
    const shape = isLastShape ? this.#lastShape : FIRST_SHAPE + digestItems(keys)
    this.#lastShape = shape
    if (isLastShape || this.#isShape(shape, keys)) {
      this.#startNode(shape, keys.length)
    } else {
      this.#keysByShape.set(shape, keys)
      this.#startNode(Tag.object, 2 + keys.length)
      this.#writer.writeNumber(shape)
      this.#writer.writeArrayHeader(keys.length)
      for (const key of keys) this.#writeString(key)
    }
    for (const key of keys) this.#writeChild(object, key, object[key])
  }

  #isShape(shape: number, keys: string[]): boolean {
    const shapeKeys = this.#keysByShape.get(shape)
    return shapeKeys?.length === keys.length && shapeKeys.every((key, index) => key === keys[index])
  }

  #writeArray(array: unknown[]): void {
    const { length } = array
    if (!isDenseArray(array)) {
      this.#writeProperties(array, Tag.sparseArray, length)
      return
    }
    this.#startNode(Tag.array, length)
    for (let index = 0; index < length; index++) this.#writeChild(array, index, array[index])
  }

  #writeProperties(object: object, tag: number, ...fields: number[]): void {
    const entries = Object.entries(object)
    this.#startNode(tag, fields.length + 2 * entries.length, fields)
    for (const [key, value] of entries) {
      this.#writeString(key)
      this.#writeChild(object, key, value)
    }
  }

  #writeInstance(object: object, className: string): void {
    const viewType = getViewType(object)
    // The string tag distinguishes a built-in from an application's class of the same name.
    const stringTag = Object.prototype.toString.call(object).slice('[object '.length, -1)
    if (viewType) this.#writeBinary(object, viewType)
    else if (stringTag === 'Error' || stringTag === 'DOMException') this.#writeError(object as Error)
    else if (object instanceof Blob) this.#writeBlob(object)
    else {
      if (stringTag !== className || !this.#writeBuiltIn(object, className)) {
        throw this.#createError(`is an instance of ${className || 'an unnamed class'}`)
      }
      // The characters of a boxed string, and `data` of an ImageData in Chromium, are own properties.
      const builtInKeyCount = className === 'String' ? String(object).length : 0
      const extraKey = Object.keys(object)
        .slice(builtInKeyCount)
        .find((key) => className !== 'ImageData' || key !== 'data')
      if (extraKey !== undefined) {
        throw this.#createError(`is a ${className} with the extra property ${JSON.stringify(extraKey)}`)
      }
    }
  }

  /** Returns `false` if `className` is not supported. */
  #writeBuiltIn(object: object, className: string): boolean {
    switch (className) {
      case 'Map': {
        // Copied, since a getter in a value may modify the collection after its size is written.
        const map = object as Map<unknown, unknown>
        const [keys, values] = [[...map.keys()], [...map.values()]]
        this.#startNode(Tag.map, 2 * keys.length)
        keys.forEach((key, index) => {
          this.#writeChild(map, MAP_KEY, key)
          this.#writeChild(map, key, values[index])
        })
        return true
      }
      case 'Set': {
        const members = [...(object as Set<unknown>)]
        this.#startNode(Tag.set, members.length)
        for (const [index, member] of members.entries()) this.#writeChild(object, index, member)
        return true
      }
      case 'Date':
        this.#writeNode(Tag.date, (object as Date).getTime())
        return true
      case 'RegExp': {
        const { source, flags, lastIndex } = object as RegExp
        this.#startNode(Tag.regExp, 3, [source, flags])
        this.#writeChild(object, 'lastIndex', lastIndex)
        return true
      }
      case 'BigInt':
      case 'Boolean':
      case 'Number':
      case 'String':
        this.#writeNode(Tag.boxed, object.valueOf())
        return true
      case 'ImageData': {
        const { width, height, colorSpace, pixelFormat, data } = object as ImageData & {
          pixelFormat?: string
        }
        this.#startNode(Tag.imageData, 5, [width, height, colorSpace, pixelFormat])
        this.#writeChild(object, 'data', data)
        return true
      }
      default:
        return false
    }
  }

  #writeBinary(object: object, viewType: string): void {
    // Whether a view tracks the length of its buffer cannot be observed, so it could not be reproduced.
    if (ArrayBuffer.isView(object) && isResizable(object)) {
      throw this.#createError(
        'is a view of a resizable buffer',
        'Publish a copy of the view, or the buffer itself',
      )
    }
    const bytes = getViewBytes(object)
    if (!bytes) throw this.#createError('has a detached buffer')
    if (isResizable(object)) this.#startNode(Tag.resizableBuffer, 2, [(object as ArrayBuffer).maxByteLength])
    else this.#startNode(Tag.view, 2, [viewType])
    this.#writer.writeBinary(bytes)
  }

  #writeError(error: Error): void {
    // Firefox defines `stack` on the prototype.
    const keys = new Set([
      'stack',
      ...Object.keys(error),
      ...['cause', 'errors'].filter((key) => Object.hasOwn(error, key)),
    ])
    this.#startNode(Tag.error, 3 + 3 * keys.size, [
      getErrorType(error),
      String(error.name),
      String(error.message),
    ])
    for (const key of keys) {
      this.#writeString(key)
      this.#writer.writeConstant(Object.prototype.propertyIsEnumerable.call(error, key))
      this.#writeChild(error, key, Reflect.get(error, key))
    }
  }

  #writeBlob(blob: Blob): void {
    if (!this.#blobs) throw this.#createError('is a Blob', 'Only the value of a broadcast may contain Blobs')
    this.#counter.addBlob()
    this.#blobs.push(blob)
    if (blob instanceof File) this.#writeNode(Tag.file, blob.size, blob.type, blob.name, blob.lastModified)
    else this.#writeNode(Tag.blob, blob.size, blob.type)
  }

  #writeChild(parent: object, key: unknown, value: unknown): void {
    this.#path.push(parent, key)
    this.#writeValue(value)
    this.#path.pop()
  }

  /** Writes a node whose fields are all primitives. */
  #writeNode(tag: number, ...fields: unknown[]): void {
    this.#startNode(tag, fields.length, fields)
  }

  /** Starts a node of `fieldCount` fields after the tag. The caller writes those that follow `leadingFields`. */
  #startNode(tag: number, fieldCount: number, leadingFields?: readonly unknown[]): void {
    this.#counter.addItems(fieldCount)
    this.#writer.writeArrayHeader(1 + fieldCount)
    this.#writer.writeNumber(tag)
    if (leadingFields) for (const field of leadingFields) this.#writeValue(field)
  }

  #assignLabel(offset: number): number {
    const digest = digestEncodedNode(this.#writer.bytes.subarray(offset))
    const collisionCount = this.#labelCountsByDigest.get(digest) ?? 0
    this.#labelCountsByDigest.set(digest, collisionCount + 1)
    const label = digest + collisionCount * DIGEST_COUNT
    this.#labelsByOffset.set(offset, label)
    return label
  }

  /** Wraps each labelled node in a `shared` node. An object is known to be shared only after it is written. */
  #insertLabels(): TokenWriter {
    const { bytes } = this.#writer
    const output = new TokenWriter()
    let copiedBytes = 0
    for (const offset of Uint32Array.from(this.#labelsByOffset.keys()).sort()) {
      output.writeEncoded(bytes.subarray(copiedBytes, offset))
      output.writeArrayHeader(3)
      output.writeNumber(Tag.shared)
      output.writeNumber(this.#labelsByOffset.get(offset) as number)
      copiedBytes = offset
    }
    output.writeEncoded(bytes.subarray(copiedBytes))
    return output
  }

  #createError(problem: string, advice = 'Convert it to plain data, or omit it'): TabcastError {
    return new TabcastError(
      'unserializable',
      `${this.#path} ${problem}, which cannot be serialized. ${advice}.`,
    )
  }
}

/** Whether `array` has neither holes nor named properties. `Object.keys` is slow, so it is the last resort. */
function isDenseArray(array: unknown[]): boolean {
  if (Object.values(array).length !== array.length) return false
  return !array.includes(undefined) || Object.keys(array).at(-1) === String(array.length - 1)
}

function getErrorType(error: Error): string {
  for (let object: object | null = error; object; object = Object.getPrototypeOf(object)) {
    const className = getClassName(object)
    if (ERROR_TYPES.has(className)) return className
  }
  return 'Error'
}
