/**
 * A delta describes a piece as copies from base pieces, and literal bytes. DEFLATE with a preset dictionary would
 * do the same only within its 32 KiB window, which is shorter than most pieces.
 */
import { type Bytes, concatBytes } from '#protocol'
import { findMatches, type Match } from './matcher.ts'

/** Unrelated text also has short matches, which DEFLATE encodes better. Only longer ones count as similarity. */
const MIN_SIGNIFICANT_MATCH_BYTES = 32
/** The share of the target that significant matches must cover. */
const MIN_SIMILARITY = 0.25

export interface EncodedDelta {
  readonly bytes: Bytes
  /** The ascending indexes of the `bases` that it copies from. `applyDelta` takes only those. */
  readonly usedBases: number[]
}

/** Returns `undefined` if `target` is too different from `bases` for a delta to be worth sending. */
export function encodeDelta(bases: readonly Bytes[], target: Bytes): EncodedDelta | undefined {
  const allMatches = findMatches(concatBytes(bases), target)
  const similarBytes = allMatches.reduce(
    (sum, { length }) => (length >= MIN_SIGNIFICANT_MATCH_BYTES ? sum + length : sum),
    0,
  )
  if (similarBytes < MIN_SIMILARITY * target.length) return undefined

  const { matches, usedBases } = dropUnusedBases(allMatches, bases)
  const instructions: number[] = []
  const literals: Bytes[] = []
  let targetEnd = 0
  let baseEnd = 0
  writeVarint(instructions, matches.length)
  for (const { targetOffset, baseOffset, length } of matches) {
    const seek = baseOffset - baseEnd
    writeVarint(instructions, targetOffset - targetEnd)
    writeVarint(instructions, (seek << 1) ^ (seek >> 31))
    writeVarint(instructions, length)
    literals.push(target.subarray(targetEnd, targetOffset))
    targetEnd = targetOffset + length
    baseEnd = baseOffset + length
  }
  const bytes = concatBytes([Uint8Array.from(instructions), ...literals, target.subarray(targetEnd)])
  return bytes.length < target.length ? { bytes, usedBases } : undefined
}

/**
 * Removes the bases without a significant match, and the matches that touch them, so that the receiver need not
 * read them. The offsets of the remaining matches are relative to the concatenation of the remaining bases.
 */
function dropUnusedBases(
  allMatches: Match[],
  bases: readonly Bytes[],
): { matches: Match[]; usedBases: number[] } {
  let matches = allMatches
  let start = 0
  const usedBases: number[] = []
  for (const [index, { length: baseLength }] of bases.entries()) {
    const overlaps = ({ baseOffset, length }: Match) =>
      baseOffset < start + baseLength && baseOffset + length > start
    if (matches.some((match) => match.length >= MIN_SIGNIFICANT_MATCH_BYTES && overlaps(match))) {
      usedBases.push(index)
      start += baseLength
    } else {
      matches = matches
        .filter((match) => !overlaps(match))
        .map((match) =>
          match.baseOffset < start ? match : { ...match, baseOffset: match.baseOffset - baseLength },
        )
    }
  }
  return { matches, usedBases }
}

/** LEB128. */
function writeVarint(output: number[], value: number): void {
  let remainder = value
  for (; remainder >= 0x80; remainder >>>= 7) output.push(0x80 | (remainder & 0x7f))
  output.push(remainder)
}
