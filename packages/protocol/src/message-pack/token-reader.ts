import type { Bytes } from '../units.ts'

const textDecoder = /* @__PURE__ */ new TextDecoder('utf-8', { ignoreBOM: true })

/** A string up to this length is cheaper to decode in a loop than with a call to `TextDecoder`. */
const MAX_SHORT_STRING_BYTES = 64
/** A reusable array for each length, to pass to `String.fromCharCode`. */
const CODE_UNITS_BY_LENGTH = /* @__PURE__ */ Array.from({ length: MAX_SHORT_STRING_BYTES + 1 }, (_, length) =>
  new Array<number>(length).fill(0),
)

/** A binary token is a view of the input. */
export type ScalarToken = undefined | null | boolean | number | string | Bytes

/**
 * Reads the MessagePack that `TokenWriter` writes, one token at a time, so that the caller can enforce limits
 * before it allocates. Throws on any other token, and at the end of the input.
 */
export class TokenReader {
  readonly #bytes: Bytes
  readonly #view: DataView
  #offset = 0

  constructor(bytes: Bytes) {
    this.#bytes = bytes
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
  }

  get isAtEnd(): boolean {
    return this.#offset >= this.#bytes.length
  }

  /** If the next token starts an array, consumes it and returns the item count. Otherwise returns -1. */
  readArrayHeader(): number {
    return this.#readContainerHeader(0x90, 0xdc)
  }

  /** If the next token starts a map, consumes it and returns the entry count. Otherwise returns -1. */
  readMapHeader(): number {
    return this.#readContainerHeader(0x80, 0xde)
  }

  readScalar(): ScalarToken {
    const type = this.#readUint(0)
    if (type < 0x80) return type
    if (type >= 0xe0) return type - 0x100
    if (type >> 5 === 0xa0 >> 5) return this.#readString(type & 0x1f)
    switch (type) {
      case 0xc0:
        return null
      case 0xc2:
      case 0xc3:
        return type === 0xc3
      case 0xc4:
      case 0xc5:
      case 0xc6:
        return this.#readBytes(this.#readUint(type - 0xc4))
      case 0xcb:
        return this.#view.getFloat64(this.#advance(8))
      case 0xcc:
      case 0xcd:
      case 0xce:
        return this.#readUint(type - 0xcc)
      case 0xd0:
        return this.#view.getInt8(this.#advance(1))
      case 0xd1:
        return this.#view.getInt16(this.#advance(2))
      case 0xd2:
        return this.#view.getInt32(this.#advance(4))
      case 0xd9:
      case 0xda:
      case 0xdb:
        return this.#readString(this.#readUint(type - 0xd9))
    }
    if (type === 0xd4 && this.#readUint(1) === 0) return undefined
    throw new TypeError(`Unexpected MessagePack type 0x${type.toString(16)}`)
  }

  /** Skips `valueCount` values and the arrays nested in them. Returns `false` if the input ends first. */
  skipValues(valueCount: number): boolean {
    let remainingCount = valueCount
    for (; remainingCount > 0 && !this.isAtEnd; remainingCount--) {
      const itemCount = this.readArrayHeader()
      if (itemCount < 0) this.readScalar()
      else remainingCount += itemCount
    }
    return remainingCount === 0
  }

  /** `fixedType` has the count in its low 4 bits. `type16` and the type after it are followed by the count. */
  #readContainerHeader(fixedType: number, type16: number): number {
    const type = this.#view.getUint8(this.#offset)
    if ((type & 0xf0) !== fixedType && (type & 0xfe) !== type16) return -1
    this.#offset++
    return type < type16 ? type & 0xf : this.#readUint(1 + type - type16)
  }

  /** Reads an unsigned integer of `2 ** sizeExponent` bytes. */
  #readUint(sizeExponent: number): number {
    const offset = this.#advance(1 << sizeExponent)
    if (sizeExponent === 0) return this.#view.getUint8(offset)
    return sizeExponent === 1 ? this.#view.getUint16(offset) : this.#view.getUint32(offset)
  }

  #readBytes(byteCount: number): Bytes {
    return this.#bytes.subarray(this.#advance(byteCount), this.#offset)
  }

  #readString(byteCount: number): string {
    const start = this.#advance(byteCount)
    const text =
      byteCount <= MAX_SHORT_STRING_BYTES ? decodeShortString(this.#bytes, start, this.#offset) : undefined
    return text ?? textDecoder.decode(this.#bytes.subarray(start, this.#offset))
  }

  /** Consumes `byteCount` bytes, and returns their offset. */
  #advance(byteCount: number): number {
    const offset = this.#offset
    this.#offset += byteCount
    if (this.#offset > this.#bytes.length) throw new RangeError('Unexpected end of MessagePack')
    return offset
  }
}

/** Returns `undefined` unless the range is valid UTF-8 with sequences of at most 3 bytes. */
function decodeShortString(bytes: Bytes, start: number, end: number): string | undefined {
  const codeUnits = CODE_UNITS_BY_LENGTH[end - start] as number[]
  let length = 0
  for (let offset = start; offset < end;) {
    let codeUnit = bytes[offset++] as number
    if (codeUnit >= 0x80) {
      const isThreeBytes = codeUnit >= 0xe0
      const sequenceEnd = offset + (isThreeBytes ? 2 : 1)
      if (codeUnit < 0xc2 || codeUnit >= 0xf0 || sequenceEnd > end) return undefined
      for (codeUnit &= 0x1f; offset < sequenceEnd; offset++) {
        const byte = bytes[offset] as number
        if (byte >> 6 !== 0b10) return undefined
        codeUnit = (codeUnit << 6) | (byte & 0x3f)
      }
      if (isThreeBytes && (codeUnit < 0x800 || (codeUnit & 0xf800) === 0xd800)) return undefined
    }
    codeUnits[length++] = codeUnit
  }
  return String.fromCharCode.apply(
    undefined,
    length === codeUnits.length ? codeUnits : codeUnits.slice(0, length),
  )
}
