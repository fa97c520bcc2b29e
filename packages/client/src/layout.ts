import { findPartitionPoint } from '#pieces'
import type { FileEntry, Manifest, PieceHash, PieceIndex, PieceRef } from '#protocol'

/** One occurrence of a piece in the payload. `end` is exclusive. */
export interface Span {
  readonly piece: PieceIndex
  readonly start: number
  readonly end: number
}

/** Maps piece indexes to payload offsets. A repeated piece has one index and several spans. */
export class PieceLayout {
  readonly manifest: Manifest
  /** By index: the manifest's own pieces, then the payload's. */
  readonly pieces: PieceRef[]
  /** In payload order. */
  readonly #spans: Span[] = []
  readonly #spansByPiece: Span[][]
  #filesByPath: Map<string, FileEntry> | undefined

  constructor(manifestPieces: readonly PieceRef[], manifest: Manifest) {
    this.manifest = manifest
    this.pieces = [...manifestPieces]
    this.#spansByPiece = manifestPieces.map(() => [])
    const indexes = new Map<PieceHash, PieceIndex>()
    let start = 0
    for (const ref of manifest.pieces) {
      const piece = indexes.get(ref.hash) ?? this.pieces.push(ref) - 1
      const span = { piece, start, end: start + ref.length }
      indexes.set(ref.hash, piece)
      this.#spans.push(span)
      this.#spansByPiece[piece] ??= []
      this.#spansByPiece[piece].push(span)
      start = span.end
    }
  }

  getFile(path: string): FileEntry | undefined {
    this.#filesByPath ??= new Map(this.manifest.files.map((file) => [file.path, file]))
    return this.#filesByPath.get(path)
  }

  /** Empty for a piece of the manifest. */
  getPieceSpans(piece: PieceIndex): readonly Span[] {
    return this.#spansByPiece[piece] ?? []
  }

  /** The number of payload bytes that all occurrences of `piece` cover. */
  getPayloadBytes(piece: PieceIndex): number {
    return this.getPieceSpans(piece).length * (this.pieces[piece]?.length ?? 0)
  }

  /** The spans that overlap the payload's bytes from `start` up to `end`, in order. */
  getSpansInRange(start: number, end: number): Span[] {
    return sliceOverlapping(this.#spans, start, end, (span) => span)
  }

  /** The non-empty files that overlap the payload's bytes from `start` up to `end`, in order. */
  getFilesInRange(start: number, end: number): FileEntry[] {
    const files = sliceOverlapping(this.manifest.files, start, end, (file) => ({
      start: file.offset,
      end: file.offset + file.length,
    }))
    return files.filter((file) => file.length > 0)
  }
}

function sliceOverlapping<T>(
  sorted: readonly T[],
  start: number,
  end: number,
  getExtent: (item: T) => Omit<Span, 'piece'>,
): T[] {
  if (start >= end) return []
  return sorted.slice(
    findPartitionPoint(sorted, (item) => getExtent(item).end > start),
    findPartitionPoint(sorted, (item) => getExtent(item).start >= end),
  )
}
