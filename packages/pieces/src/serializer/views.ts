/** Converts buffers and typed arrays to bytes and back. */
import { type Bytes, TabcastError, VIEW_ELEMENT_BYTES } from '#protocol'

/** Called with each buffer of a decoded value, which the application may later detach. */
export type BufferListener = (buffer: ArrayBuffer) => void

/**
 * Returns the name of the constructor of `value`. Unlike `instanceof`, a name works across realms and
 * distinguishes a subclass from its base class.
 */
export function getClassName(value: object): string {
  const prototype: object | null = Object.getPrototypeOf(value)
  return prototype && Object.hasOwn(prototype, 'constructor') ? prototype.constructor?.name : ''
}

/** Returns the type name of `value` if it is a key of `VIEW_ELEMENT_BYTES`. */
export function getViewType(value: object): string | undefined {
  const name = getClassName(value)
  const isBinary =
    ArrayBuffer.isView(value) || Object.prototype.toString.call(value) === '[object ArrayBuffer]'
  return isBinary && VIEW_ELEMENT_BYTES.has(name) ? name : undefined
}

/** Returns the bytes that a buffer or view spans, without copying, or `undefined` if the buffer is detached. */
export function getViewBytes(value: object): Uint8Array | undefined {
  try {
    return ArrayBuffer.isView(value)
      ? new Uint8Array(value.buffer, value.byteOffset, value.byteLength)
      : new Uint8Array(value as ArrayBuffer)
  } catch {
    return undefined
  }
}

/** Whether `value`, a buffer or a view, is backed by a resizable `ArrayBuffer`. */
export function isResizable(value: object): boolean {
  return ((ArrayBuffer.isView(value) ? value.buffer : value) as ArrayBuffer).resizable === true
}

/** Returns `bytes` as the type named `view`. Reuses their buffer if they span all of it. */
export function createView(view: string, bytes: Bytes, onBuffer?: BufferListener): unknown {
  const { buffer } = bytes.length === bytes.buffer.byteLength ? bytes : new Uint8Array(bytes)
  onBuffer?.(buffer)
  if (view === 'ArrayBuffer') return buffer
  // A browser has no `Buffer`, so its base class is used.
  if (view === 'Buffer') return globalThis.Buffer?.from(buffer) ?? new Uint8Array(buffer)
  if (!VIEW_ELEMENT_BYTES.has(view)) throw createMissingClassError(view)
  return new (getGlobalClass(view))(buffer)
}

/** Throws `'format'` if this platform has no class of that name. */
export function getGlobalClass(className: string): new (...parameters: unknown[]) => unknown {
  const globalClass = Reflect.get(globalThis, className)
  if (!globalClass) throw createMissingClassError(className)
  return globalClass
}

function createMissingClassError(className: string): TabcastError {
  const name = JSON.stringify(className.slice(0, 40))
  return new TabcastError(
    'format',
    `The value contains an instance of ${name}, which this platform does not have.`,
  )
}
