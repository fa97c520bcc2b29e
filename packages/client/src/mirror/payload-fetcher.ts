import QuickLRU from 'quick-lru'
import { type Bytes, type FileEntry, MiB, type PieceIndex, type RecordBody } from '#protocol'
import type { PieceLayout } from '../layout.ts'
import type { RangeFetcher } from './range-fetcher.ts'

const MAX_PARTIAL_PIECE_BYTES = 16 * MiB

type PayloadFile = Pick<FileEntry, 'path' | 'offset' | 'length'>
export type MirroredPayload = Pick<RecordBody, 'kind' | 'size' | 'pieceSize'>

/** The part of one piece that lies in one file. `start` and `unfilled` advance as bytes arrive. */
interface PieceSegment {
  readonly piece: PieceIndex
  readonly file: PayloadFile
  /** The offset in the file of the first byte of `unfilled`. */
  start: number
  /** A view of the piece's buffer. */
  unfilled: Bytes
}

/** Segments that are contiguous in one file, so that one request serves them. */
type SegmentRun = [PieceSegment, ...PieceSegment[]]

interface PartialPiece {
  readonly bytes: Bytes
  readonly segments: PieceSegment[]
}

/** Maps payload pieces to ranges of a mirror's files, and assembles the pieces from the responses. */
export class MirrorPayloadFetcher {
  readonly #ranges: RangeFetcher
  readonly #payload: MirroredPayload
  /** Pieces whose last fetch failed. The next fetch requests only what they lack. */
  readonly #partialPieces: QuickLRU<PieceIndex, PartialPiece>

  constructor(ranges: RangeFetcher, payload: MirroredPayload) {
    this.#ranges = ranges
    this.#payload = payload
    this.#partialPieces = new QuickLRU({
      maxSize: Math.ceil(MAX_PARTIAL_PIECE_BYTES / (payload.pieceSize || 1)),
    })
  }

  /** Returns the files that overlap payload bytes `start` to `end`, with their paths under the mirror's URL. */
  getFiles(layout: PieceLayout, start = 0, end = this.#payload.size): PayloadFile[] {
    if (this.#payload.kind === 'folder') return layout.getFilesInRange(start, end)
    return start < end ? [{ path: '', offset: 0, length: this.#payload.size }] : []
  }

  /** Starts to fetch `pieces`. Returns for each the promise of its unverified bytes. */
  fetch(
    pieces: PieceIndex[],
    layout: PieceLayout,
    onBytes: (piece: PieceIndex) => void,
  ): Map<PieceIndex, Promise<Bytes>> {
    const partials = new Map(pieces.map((piece) => [piece, this.#takePartialPiece(piece, layout)]))
    const reads = new Map<PieceSegment, Promise<void>>()
    const errors = new Map<PieceIndex, unknown>()
    for (const run of groupAdjacentSegments([...partials.values()].flatMap(({ segments }) => segments))) {
      // With a wrong base URL, one 404 per piece is enough: a piece may span thousands of files.
      const isObsolete = () => run.every(({ piece }) => errors.has(piece))
      const completions = new Map(run.map((segment) => [segment, Promise.withResolvers<void>()]))
      const onSegmentBytes = (segment: PieceSegment) => {
        onBytes(segment.piece)
        // A piece need not wait for the rest of its request.
        if (segment.unfilled.length === 0) completions.get(segment)?.resolve()
      }
      const read = this.#readRun(run, onSegmentBytes, isObsolete).catch((error) => {
        for (const { piece, unfilled } of run)
          if (unfilled.length > 0 && !errors.has(piece)) errors.set(piece, error)
      })
      for (const [segment, { promise }] of completions) reads.set(segment, Promise.race([promise, read]))
    }
    const assemble = async (piece: PieceIndex, partial: PartialPiece) => {
      await Promise.all(partial.segments.map((segment) => reads.get(segment)))
      const segments = partial.segments.filter(({ unfilled }) => unfilled.length > 0)
      if (segments.length === 0) return partial.bytes
      this.#partialPieces.set(piece, { bytes: partial.bytes, segments })
      throw errors.get(piece)
    }
    return new Map([...partials].map(([piece, partial]) => [piece, assemble(piece, partial)]))
  }

  #takePartialPiece(piece: PieceIndex, layout: PieceLayout): PartialPiece {
    const partial = this.#partialPieces.get(piece)
    this.#partialPieces.delete(piece)
    if (partial) return partial
    const [{ start, end } = { start: 0, end: 0 }] = layout.getPieceSpans(piece)
    const bytes = new Uint8Array(end - start)
    const segments = this.getFiles(layout, start, end).map((file) => {
      const [from, to] = [Math.max(start, file.offset), Math.min(end, file.offset + file.length)]
      return { piece, file, start: from - file.offset, unfilled: bytes.subarray(from - start, to - start) }
    })
    return { bytes, segments }
  }

  #readRun(
    run: SegmentRun,
    onBytes: (segment: PieceSegment) => void,
    isObsolete: () => boolean,
  ): Promise<void> {
    const [{ file, start }] = run
    const end = run.reduce((offset, { unfilled }) => offset + unfilled.length, start)
    const write = (chunk: Bytes) => {
      for (const segment of run) {
        const length = Math.min(chunk.length, segment.unfilled.length)
        if (length === 0) continue
        segment.unfilled.set(chunk.subarray(0, length))
        segment.unfilled = segment.unfilled.subarray(length)
        segment.start += length
        chunk = chunk.subarray(length)
        onBytes(segment)
      }
    }
    return this.#ranges.read({ file, start, end, write, isObsolete })
  }
}

function groupAdjacentSegments(segments: PieceSegment[]): SegmentRun[] {
  const runs: SegmentRun[] = []
  for (const segment of segments.toSorted((a, b) => a.file.offset + a.start - (b.file.offset + b.start))) {
    const run = runs.at(-1)
    const last = run?.at(-1)
    if (last?.file.path === segment.file.path && last.start + last.unfilled.length === segment.start)
      run?.push(segment)
    else runs.push([segment])
  }
  return runs
}
