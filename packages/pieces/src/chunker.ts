import { type Bytes, concatBytes, formatBytes, KiB, LIMITS, type Piece, TabcastError } from '#protocol'
import { findChunkBoundary, roundUpByDoubling } from './fastcdc.ts'
import { computeSha256 } from './hash.ts'
import { getPartSize, type Payload } from './payload.ts'
import { readPayloadBuffers } from './payload-reader.ts'

/** One chunking step. It contains all of its state, so the worker that runs it is stateless. */
export interface ChunkJob {
  /** The bytes after the last boundary of the previous job. */
  readonly remainder: Bytes
  readonly buffer: Bytes
  /** Ascending offsets, relative to the start of `remainder`, at which a piece must end. */
  readonly forcedBoundaries: readonly number[]
  readonly pieceSize: number
}

export interface ChunkResult {
  readonly pieces: Piece[]
  readonly remainder: Bytes
}

export async function chunkBuffer({
  remainder,
  buffer,
  forcedBoundaries,
  pieceSize,
}: ChunkJob): Promise<ChunkResult> {
  const bytes = remainder.length > 0 ? concatBytes([remainder, buffer]) : buffer
  const pieces: Promise<Piece>[] = []
  let start = 0
  const endPiece = (end: number) => {
    pieces.push(createPiece(bytes.slice(start, end)))
    start = end
  }
  for (const boundary of forcedBoundaries) {
    while (start < boundary) endPiece(findChunkBoundary(bytes, start, boundary, pieceSize) ?? boundary)
  }
  for (;;) {
    const end = findChunkBoundary(bytes, start, bytes.length, pieceSize)
    if (end === undefined) return { pieces: await Promise.all(pieces), remainder: bytes.slice(start) }
    endPiece(end)
  }
}

async function createPiece(bytes: Bytes): Promise<Piece> {
  return { hash: await computeSha256(bytes), length: bytes.length, bytes, deflated: false }
}

/**
 * Yields the payload's raw pieces in order, each in its own buffer. Read-ahead is bounded, and the caller may stop
 * at any time. Throws `'unreadable'` if a file was deleted or modified.
 */
export async function* chunkPayload(
  payload: Payload,
  pieceSize: number,
  runInWorker?: (job: ChunkJob) => Promise<ChunkResult | undefined>,
): AsyncGenerator<Piece[]> {
  assertValidPieceSize(payload.size, pieceSize)
  const pending = getForcedBoundaries(payload, pieceSize)
  let remainder = new Uint8Array(0)
  let readBytes = 0
  for await (const buffer of readPayloadBuffers(payload)) {
    const jobOffset = readBytes - remainder.length
    readBytes += buffer.length
    const nextIndex = pending.findIndex((boundary) => boundary > readBytes)
    const forcedBoundaries = pending
      .splice(0, nextIndex < 0 ? pending.length : nextIndex)
      .map((boundary) => boundary - jobOffset)
    const job = { remainder, buffer, forcedBoundaries, pieceSize }
    const result = (await runInWorker?.(job)) ?? (await chunkBuffer(job))
    remainder = result.remainder
    if (result.pieces.length > 0) yield result.pieces
  }
}

function assertValidPieceSize(size: number, pieceSize: number): void {
  const maxPieceSize = LIMITS.pieceBytes / 4
  if (!Number.isInteger(pieceSize) || pieceSize < KiB || pieceSize > maxPieceSize) {
    throw new TabcastError(
      'bad-argument',
      `Invalid pieceSize: expected an integer from ${KiB} to ${maxPieceSize}, received ${pieceSize}.`,
    )
  }
  if (size / pieceSize > LIMITS.pieces) {
    throw new TabcastError(
      'limit',
      `With pieceSize ${pieceSize}, ${formatBytes(size)} exceeds the limit of ${LIMITS.pieces} pieces. Increase pieceSize.`,
    )
  }
}

/**
 * A part of at least `pieceSize` bytes starts and ends on a boundary, so that it has the same pieces at any
 * offset.
 */
function getForcedBoundaries({ parts }: Payload, pieceSize: number): number[] {
  const boundaries: number[] = []
  let offset = 0
  for (const part of parts) {
    const size = getPartSize(part)
    if (size >= pieceSize) boundaries.push(offset, offset + size)
    offset += size
  }
  return [...boundaries, offset]
}

/** Uses pieces small enough that versions share most of them, and few enough for the record to list. */
export async function chunkManifest(bytes: Bytes): Promise<Piece[]> {
  const pieceSize = roundUpByDoubling(4 * KiB, bytes.length / (LIMITS.manifestPieces / 4))
  const { pieces } = await chunkBuffer({
    remainder: new Uint8Array(0),
    buffer: bytes,
    forcedBoundaries: [bytes.length],
    pieceSize,
  })
  return pieces
}
