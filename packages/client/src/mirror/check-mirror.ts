import pMap from 'p-map'
import { inflateAndVerifyPiece } from '#pieces'
import { type Bytes, MiB, type PieceIndex } from '#protocol'
import type { PieceLayout } from '../layout.ts'
import { type MirroredPayload, MirrorPayloadFetcher } from './payload-fetcher.ts'
import { RangeFetcher, type RangeFetcherOptions } from './range-fetcher.ts'

const SAMPLE_PIECE_COUNT = 8
const SAMPLE_FILE_COUNT = 64
const CONCURRENT_SIZE_CHECKS = 16
const BATCH_BYTES = 8 * MiB

export interface MirrorCheck {
  readonly url: string
  readonly payload: MirroredPayload
  readonly layout: PieceLayout
  /** `'sample'`: some sizes and some pieces. `'all-sizes'`: every size and some pieces. `'all-bytes'`: every piece. */
  readonly coverage: 'sample' | 'all-sizes' | 'all-bytes'
  /** The layout of another version that the mirror may hold instead. The pieces that differ are sampled too. */
  readonly otherLayout?: PieceLayout | undefined
}

/** Rejects with `'mirror'` unless the mirror serves the payload, as far as `coverage` can tell. */
export async function checkMirror(
  check: MirrorCheck,
  options: RangeFetcherOptions,
  signal: AbortSignal,
): Promise<void> {
  const { url, payload, layout, coverage } = check
  const ranges = new RangeFetcher(url, options)
  const fetcher = new MirrorPayloadFetcher(ranges, payload)
  const abort = () => ranges.abort(signal.reason)
  signal.throwIfAborted()
  signal.addEventListener('abort', abort)

  async function verifyPiece(piece: PieceIndex, fetching: Promise<Bytes>): Promise<void> {
    const [bytes, ref, [span]] = [await fetching, layout.pieces[piece], layout.getPieceSpans(piece)]
    if (!ref || !span || (await inflateAndVerifyPiece({ ...ref, bytes, deflated: false }))) return
    const files = fetcher.getFiles(layout, span.start, span.end)
    const location = files.length > 1 ? `, in this file or the next ${files.length - 1}` : ''
    throw ranges.createError(
      files[0]?.path ?? '',
      `holds other bytes than were published${location}. Upload the published version`,
    )
  }

  try {
    const files = fetcher.getFiles(layout)
    await pMap(
      coverage === 'sample' ? sampleEvenly(files, SAMPLE_FILE_COUNT) : files,
      // A file's last byte shows its size even where HEAD is forbidden or CORS hides Content-Range.
      (file) => ranges.read({ file, start: file.length - 1, end: file.length, write() {} }),
      { concurrency: CONCURRENT_SIZE_CHECKS, signal },
    )
    const pieces = selectPieces(check)
    const batchSize = Math.ceil(BATCH_BYTES / payload.pieceSize)
    for (let index = 0; index < pieces.length; index += batchSize) {
      signal.throwIfAborted()
      const fetches = fetcher.fetch(pieces.slice(index, index + batchSize), layout, () => {})
      await Promise.all([...fetches].map(([piece, fetching]) => verifyPiece(piece, fetching)))
    }
  } finally {
    signal.removeEventListener('abort', abort)
    ranges.abort()
  }
}

function selectPieces({ layout, otherLayout, coverage }: MirrorCheck): PieceIndex[] {
  const pieces = [...layout.pieces.keys()].filter((piece) => layout.getPieceSpans(piece).length > 0)
  if (coverage === 'all-bytes') return pieces
  const otherHashes = new Set(otherLayout?.pieces.map(({ hash }) => hash))
  const changedPieces = pieces.filter((piece) => !otherHashes.has(layout.pieces[piece]?.hash ?? ''))
  return [
    ...new Set([changedPieces, pieces].flatMap((candidates) => sampleEvenly(candidates, SAMPLE_PIECE_COUNT))),
  ]
}

/** Returns up to `count` evenly spaced items, including the first and the last. */
function sampleEvenly<T>(items: T[], count: number): T[] {
  if (items.length <= count) return items
  return Array.from(
    { length: count },
    (_, rank) => items[Math.round((rank * (items.length - 1)) / (count - 1))] as T,
  )
}
