/**
 * A structured value is one MessagePack value. A primitive is encoded as itself; anything else is an array that
 * starts with one of these tags.
 */
export const Tag = {
  /** `[tag, ...items]` */
  array: 0,
  /** `[tag, key, value, key, value, ...]` */
  map: 1,
  /** `[tag, ...members]` */
  set: 2,
  /** `[tag, shape, keys, ...values]`. Later objects with the same keys are `[shape, ...values]`. */
  object: 3,
  /** `[tag, key, value, ...]`: an object without a prototype. */
  dictionary: 4,
  /** `[tag, length, key, value, ...]`: an array with holes or named properties. */
  sparseArray: 5,
  /** `[tag, milliseconds]` */
  date: 6,
  /** `[tag, source, flags, lastIndex]` */
  regExp: 7,
  /** `[tag, type name, bytes]` */
  view: 8,
  /** `[tag, hexadecimal digits of the magnitude, whether it is negative]` */
  bigint: 9,
  /** `[tag]` */
  negativeZero: 10,
  /** `[tag, JSON]`: a string that does not survive UTF-8. */
  escapedString: 11,
  /** `[tag, label, node]`: the first occurrence of an object that is referenced again. */
  shared: 12,
  /** `[tag, label]` */
  reference: 13,
  /** `[tag, one of ERROR_TYPES, name, message, key, whether it is enumerable, value, ...]` */
  error: 14,
  /** `[tag, primitive]` */
  boxed: 15,
  /** `[tag, width, height, colorSpace, pixelFormat, data]` */
  imageData: 16,
  /** `[tag, size, type]`. The bytes of the Blobs follow the serialized value, in order of occurrence. */
  blob: 17,
  /** `[tag, size, type, name, lastModified]`: a Blob that is a File. */
  file: 18,
  /** `[tag, maxByteLength, bytes]` */
  resizableBuffer: 19,
} as const

/** Shape numbers start here. Lower numbers are reserved for tags. */
export const FIRST_SHAPE = 32

/** An error is decoded as the nearest of these classes in its prototype chain. */
export const ERROR_TYPES: ReadonlySet<string> = new Set([
  'AggregateError',
  'DOMException',
  'Error',
  'EvalError',
  'RangeError',
  'ReferenceError',
  'SyntaxError',
  'TypeError',
  'URIError',
])
