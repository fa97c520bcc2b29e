/**
 * Shapes and shared objects are numbered by a digest of their content. If they were numbered in order of
 * occurrence, one insertion would change bytes throughout the value, and a new version would share no pieces.
 */
import { type Bytes, TokenReader } from '#protocol'
import { FIRST_SHAPE } from './tags.ts'

export const DIGEST_COUNT = 2 ** 16 - FIRST_SHAPE
const MAX_DIGESTED_ITEMS = 16
const FNV_OFFSET_BASIS = 0x811c9dc5
const FNV_PRIME = 0x01000193

/** FNV-1a over the strings and numbers in `items`. The result is below `DIGEST_COUNT`. */
export function digestItems(items: readonly unknown[]): number {
  let hash = FNV_OFFSET_BASIS
  for (const item of items) {
    if (typeof item === 'string') {
      for (let index = 0; index < item.length; index++)
        hash = Math.imul(hash ^ item.charCodeAt(index), FNV_PRIME)
    }
    hash = Math.imul(hash ^ (typeof item === 'number' ? item : 0), FNV_PRIME)
  }
  return (hash >>> 0) % DIGEST_COUNT
}

/** Digests the first items of the array that starts `encoded`. In a cycle, the array is still incomplete. */
export function digestEncodedNode(encoded: Bytes): number {
  const reader = new TokenReader(encoded)
  const itemCount = Math.min(reader.readArrayHeader(), MAX_DIGESTED_ITEMS)
  const items: unknown[] = []
  while (items.length < itemCount && !reader.isAtEnd) {
    const nestedCount = reader.readArrayHeader()
    if (nestedCount < 0) items.push(reader.readScalar())
    else if (reader.skipValues(nestedCount)) items.push(undefined)
  }
  return digestItems(items)
}
