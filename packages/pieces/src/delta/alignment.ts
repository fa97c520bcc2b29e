/** Estimates where the content of a changed piece was in an earlier version, from the two manifests alone. */
import type { Manifest, PieceHash } from '#protocol'
import { findPartitionPoint } from '../partition-point.ts'

type Version = Pick<Manifest, 'pieces' | 'files'>

/** Corresponding offsets: an edge of the payload, of a piece that both versions have, or of a file that both have. */
interface Anchor {
  readonly offset: number
  readonly baseOffset: number
}

export interface PayloadRange {
  readonly start: number
  readonly end: number
}

/** Each estimate is widened by this share of its length on both sides, for edits that shift the content. */
const MARGIN = 0.5

export class VersionAlignment {
  /** Sorted by `offset`. */
  readonly #anchors: Anchor[]

  constructor(base: Version, target: Version) {
    const anchors: Anchor[] = [{ offset: 0, baseOffset: 0 }]
    const baseFiles = new Map(base.files.map((file) => [file.path, file]))
    for (const { path, offset, length } of target.files) {
      const baseFile = baseFiles.get(path)
      if (!baseFile) continue
      anchors.push({ offset, baseOffset: baseFile.offset })
      anchors.push({ offset: offset + length, baseOffset: baseFile.offset + baseFile.length })
    }

    // A piece that repeats, such as a run of zeros, identifies no position.
    const baseOffsets = new Map<PieceHash, number | undefined>()
    let baseSize = 0
    for (const { hash, length } of base.pieces) {
      baseOffsets.set(hash, baseOffsets.has(hash) ? undefined : baseSize)
      baseSize += length
    }
    let size = 0
    for (const { hash, length } of target.pieces) {
      const baseOffset = baseOffsets.get(hash)
      if (baseOffset !== undefined) {
        anchors.push({ offset: size, baseOffset }, { offset: size + length, baseOffset: baseOffset + length })
      }
      size += length
    }
    anchors.push({ offset: size, baseOffset: baseSize })
    this.#anchors = anchors.sort((a, b) => a.offset - b.offset)
  }

  /**
   * Returns the ranges of the base that may hold the content of `range`, likeliest first: interpolated between the
   * anchors around it, which suits scattered edits, and measured from each of them, which suits one large edit.
   */
  estimateBaseRanges({ start, end }: PayloadRange): PayloadRange[] {
    const anchors = this.#anchors
    const before = anchors[findPartitionPoint(anchors, ({ offset }) => offset > start) - 1] as Anchor
    const after = anchors[findPartitionPoint(anchors, ({ offset }) => offset >= end)] as Anchor
    const shiftBefore = before.baseOffset - before.offset
    const shiftAfter = after.baseOffset - after.offset
    const position = ((start + end) / 2 - before.offset) / (after.offset - before.offset)
    const margin = MARGIN * (end - start)
    return [shiftBefore + position * (shiftAfter - shiftBefore), shiftBefore, shiftAfter].map((shift) => ({
      start: start + shift - margin,
      end: end + shift + margin,
    }))
  }
}
