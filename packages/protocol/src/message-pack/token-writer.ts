import { encodeUtf8 } from '../bytes.ts'
import { TabcastError } from '../errors.ts'
import { LIMITS } from '../limits.ts'
import { type Bytes, formatBytes } from '../units.ts'

/** A string up to this length is cheaper to encode in a loop than with a call to `TextEncoder`. */
const MAX_SHORT_STRING_LENGTH = 128
/** The longest token header: a float. */
const MAX_HEADER_BYTES = 9
/** A string or binary of this length is only counted at first, so that a value far past the limit allocates little. */
const MIN_DEFERRED_LENGTH = 4096

interface DeferredContent {
  /** Where it belongs among the bytes that are already in the buffer. */
  readonly offset: number
  readonly content: string | Uint8Array
}

/**
 * Writes MessagePack one token at a time, so that serializing needs no intermediate copy of the object graph.
 * Every token has its shortest encoding. Throws `'limit'` past `LIMITS.structuredBytes`.
 */
export class TokenWriter {
  #bytes = new Uint8Array(256)
  #view = new DataView(this.#bytes.buffer)
  #length = 0
  readonly #deferredContents: DeferredContent[] = []
  #deferredBytes = 0

  get length(): number {
    return this.#length + this.#deferredBytes
  }

  /** A view of the output so far, valid until the next write. */
  get bytes(): Bytes {
    this.#insertDeferredContents()
    return this.#bytes.subarray(0, this.#length)
  }

  writeConstant(value: undefined | null | boolean): void {
    this.#reserve(0)
    // MessagePack has no `undefined`. It is extension type 0 with one zero byte.
    if (value === undefined) this.#writeUint16(0xd4, 0)
    else this.#bytes[this.#length++] = value === null ? 0xc0 : value ? 0xc3 : 0xc2
  }

  writeNumber(value: number): void {
    this.#reserve(0)
    if (value >>> 0 === value) {
      if (value < 0x80) this.#bytes[this.#length++] = value
      else this.#writeUint(0xcc, value)
    } else if ((value | 0) === value) {
      if (value >= -0x20) this.#bytes[this.#length++] = value
      else if (value >= -0x80) this.#writeUint8(0xd0, value)
      else if (value >= -0x8000) this.#writeUint16(0xd1, value)
      else this.#writeUint32(0xd2, value)
    } else {
      this.#bytes[this.#length] = 0xcb
      this.#view.setFloat64(this.#length + 1, value)
      this.#length += 9
    }
  }

  /** `text` must be well-formed. */
  writeString(text: string): void {
    if (text.length <= MAX_SHORT_STRING_LENGTH && this.#writeShortString(text)) return
    if (text.length >= MIN_DEFERRED_LENGTH) {
      const byteCount = countUtf8Bytes(text)
      this.#reserve(0)
      this.#writeStringHeader(byteCount)
      this.#deferContent(text, byteCount)
      return
    }
    // Not `encodeInto`: in Node 26 it can omit the last character when the destination is an exact fit.
    const bytes = encodeUtf8(text)
    this.#reserve(0)
    this.#writeStringHeader(bytes.length)
    this.writeEncoded(bytes)
  }

  writeBinary(bytes: Uint8Array): void {
    this.#reserve(0)
    this.#writeUint(0xc4, bytes.length)
    if (bytes.length >= MIN_DEFERRED_LENGTH) this.#deferContent(bytes, bytes.length)
    else this.writeEncoded(bytes)
  }

  /** The caller then writes `itemCount` values. */
  writeArrayHeader(itemCount: number): void {
    this.#writeContainerHeader(0x90, 0xdc, itemCount)
  }

  /** The caller then writes `entryCount` keys, each followed by its value. */
  writeMapHeader(entryCount: number): void {
    this.#writeContainerHeader(0x80, 0xde, entryCount)
  }

  /** Appends bytes that are already MessagePack. */
  writeEncoded(bytes: Uint8Array): void {
    this.#reserve(bytes.length)
    this.#bytes.set(bytes, this.#length)
    this.#length += bytes.length
  }

  /** Returns the output in a buffer of exactly its length. */
  finish(): Bytes {
    assertWithinSizeLimit(this.length)
    return this.bytes.slice()
  }

  #deferContent(content: string | Uint8Array, byteCount: number): void {
    this.#deferredContents.push({ offset: this.#length, content })
    this.#deferredBytes += byteCount
    assertWithinSizeLimit(this.length)
  }

  /** Works from the end, so that each byte moves once. */
  #insertDeferredContents(): void {
    let shift = this.#deferredBytes
    if (shift === 0) return
    this.#deferredBytes = 0
    this.#reserve(shift)
    let end = this.#length
    this.#length += shift
    for (const { offset, content } of this.#deferredContents.splice(0).reverse()) {
      const bytes = typeof content === 'string' ? encodeUtf8(content) : content
      this.#bytes.copyWithin(offset + shift, offset, end)
      shift -= bytes.length
      this.#bytes.set(bytes, offset + shift)
      end = offset
    }
  }

  /** Returns `false`, having written nothing, if `text` has a surrogate pair. */
  #writeShortString(text: string): boolean {
    let byteCount = text.length
    for (let index = 0; index < text.length; index++) {
      const codeUnit = text.charCodeAt(index)
      if (codeUnit < 0x80) continue
      if ((codeUnit & 0xf800) === 0xd800) return false
      byteCount += codeUnit < 0x800 ? 1 : 2
    }
    this.#reserve(byteCount)
    this.#writeStringHeader(byteCount)
    const bytes = this.#bytes
    let offset = this.#length
    for (let index = 0; index < text.length; index++) {
      const codeUnit = text.charCodeAt(index)
      if (codeUnit < 0x80) {
        bytes[offset++] = codeUnit
        continue
      }
      if (codeUnit >= 0x800) bytes[offset++] = 0xe0 | (codeUnit >> 12)
      bytes[offset++] = (codeUnit < 0x800 ? 0xc0 : 0x80) | ((codeUnit >> 6) & 0x3f)
      bytes[offset++] = 0x80 | (codeUnit & 0x3f)
    }
    this.#length = offset
    return true
  }

  #writeStringHeader(byteCount: number): void {
    if (byteCount < 0x20) this.#bytes[this.#length++] = 0xa0 | byteCount
    else this.#writeUint(0xd9, byteCount)
  }

  #writeContainerHeader(fixedType: number, type16: number, count: number): void {
    this.#reserve(0)
    if (count < 0x10) this.#bytes[this.#length++] = fixedType | count
    else if (count < 0x10000) this.#writeUint16(type16, count)
    else this.#writeUint32(type16 + 1, count)
  }

  /** The 8-, 16- and 32-bit variants of a MessagePack type have consecutive type bytes. */
  #writeUint(type8: number, value: number): void {
    if (value < 0x100) this.#writeUint8(type8, value)
    else if (value < 0x10000) this.#writeUint16(type8 + 1, value)
    else this.#writeUint32(type8 + 2, value)
  }

  #writeUint8(type: number, value: number): void {
    this.#bytes[this.#length++] = type
    this.#bytes[this.#length++] = value
  }

  #writeUint16(type: number, value: number): void {
    this.#bytes[this.#length] = type
    this.#view.setUint16(this.#length + 1, value)
    this.#length += 3
  }

  #writeUint32(type: number, value: number): void {
    this.#bytes[this.#length] = type
    this.#view.setUint32(this.#length + 1, value)
    this.#length += 5
  }

  /** Ensures capacity for a header and `byteCount` more bytes. */
  #reserve(byteCount: number): void {
    const minLength = this.#length + byteCount
    if (minLength + MAX_HEADER_BYTES <= this.#bytes.length) return
    assertWithinSizeLimit(minLength + this.#deferredBytes)
    const capacity = Math.max(minLength, Math.min(2 * this.#bytes.length, LIMITS.structuredBytes))
    const grown = new Uint8Array(capacity + MAX_HEADER_BYTES)
    grown.set(this.#bytes.subarray(0, this.#length))
    this.#bytes = grown
    this.#view = new DataView(grown.buffer)
  }
}

/** `text` must be well-formed. */
function countUtf8Bytes(text: string): number {
  let byteCount = text.length
  if (!/[\u0080-\uffff]/.test(text)) return byteCount
  for (let index = 0; index < text.length; index++) {
    const codeUnit = text.charCodeAt(index)
    // Each half of a surrogate pair takes two bytes.
    if (codeUnit >= 0x80) byteCount += codeUnit < 0x800 || (codeUnit & 0xf800) === 0xd800 ? 1 : 2
  }
  return byteCount
}

function assertWithinSizeLimit(byteCount: number): void {
  if (byteCount <= LIMITS.structuredBytes) return
  throw new TabcastError(
    'limit',
    `The serialized value exceeds the limit of ${formatBytes(LIMITS.structuredBytes)}. Put its large parts in Blobs.`,
  )
}
