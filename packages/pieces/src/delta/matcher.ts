/** Finds the byte ranges of a target that also occur in a base. */
import type { Bytes } from '#protocol'

/** `length` bytes at `targetOffset` equal those at `baseOffset`. */
export interface Match {
  readonly targetOffset: number
  readonly baseOffset: number
  readonly length: number
}

/** The hash table indexes windows of this length. Shorter ones repeat too often in text to identify a position. */
const WINDOW_BYTES = 16
/** Only every nth window of the base is indexed. A match is then extended backwards to its true start. */
const INDEX_STRIDE = 4
/** After a replacement of equal length, the previous match continues. That is cheap to encode, so it may be short. */
const MIN_CONTINUATION_BYTES = 8
/** The search step grows by one for each 2 ** n bytes without a match, so that unrelated data is skipped quickly. */
const SKIP_SHIFT = 8

/** Returns non-overlapping matches in target order, in time linear in both lengths. */
export function findMatches(base: Bytes, target: Bytes): Match[] {
  const baseView = new DataView(base.buffer, base.byteOffset, base.length)
  const targetView = new DataView(target.buffer, target.byteOffset, target.length)
  const hashShift = Math.clz32(Math.max(256, base.length / INDEX_STRIDE))
  const offsetsByHash = new Int32Array(2 ** (32 - hashShift))
  for (let offset = 0; offset + WINDOW_BYTES <= base.length; offset += INDEX_STRIDE) {
    offsetsByHash[hashWindow(baseView, offset) >>> hashShift] = offset
  }

  const matches: Match[] = []
  let matchedEnd = 0
  let displacement = 0
  for (let offset = 0; offset + WINDOW_BYTES <= target.length;) {
    let length = countEqualBytes(base, offset + displacement, target, offset)
    if (length < MIN_CONTINUATION_BYTES) {
      const candidate = offsetsByHash[hashWindow(targetView, offset) >>> hashShift] as number
      length = countEqualBytes(base, candidate, target, offset)
      if (length < WINDOW_BYTES) {
        // An odd step visits every alignment of the indexed windows.
        offset += ((offset - matchedEnd) >> SKIP_SHIFT) | 1
        continue
      }
      displacement = candidate - offset
    }
    matchedEnd = offset + length
    // Extending by at most the match's own length past earlier matches keeps the total time linear.
    const previous = matches.at(-1)
    const minStart = Math.max(
      0,
      -displacement,
      (previous ? previous.targetOffset + previous.length : 0) - length,
    )
    while (offset > minStart && target[offset - 1] === base[offset - 1 + displacement]) offset--
    appendMatch(matches, {
      targetOffset: offset,
      baseOffset: offset + displacement,
      length: matchedEnd - offset,
    })
    offset = matchedEnd
  }
  return matches
}

/** Drops the earlier matches that `match` covers, and shortens the one that it overlaps. */
function appendMatch(matches: Match[], match: Match): void {
  for (
    let last = matches.at(-1);
    last && last.targetOffset + last.length > match.targetOffset;
    last = matches.at(-1)
  ) {
    matches.pop()
    const length = match.targetOffset - last.targetOffset
    if (length >= MIN_CONTINUATION_BYTES) matches.push({ ...last, length })
  }
  matches.push(match)
}

function countEqualBytes(base: Bytes, baseOffset: number, target: Bytes, targetOffset: number): number {
  const maxCount = Math.min(base.length - baseOffset, target.length - targetOffset)
  let count = 0
  while (count < maxCount && base[baseOffset + count] === target[targetOffset + count]) count++
  return count
}

function hashWindow(view: DataView, offset: number): number {
  let hash = 0
  for (let index = 0; index < WINDOW_BYTES; index += 4) {
    hash = Math.imul(hash ^ (hash >>> 15) ^ view.getInt32(offset + index, true), 0x9e3779b1)
  }
  return hash
}
