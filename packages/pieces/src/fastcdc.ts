/**
 * Content-defined chunking (FastCDC): an edit moves only the boundaries near it. Every constant here is part of
 * the stored format. If one changes, new versions share no pieces with those published before.
 */
import { KiB, MiB } from '#protocol'

/** The rolling hash depends on this many preceding bytes. */
const WINDOW_BYTES = 32

/** A fixed random number for each byte value, from xorshift32. */
const GEAR = new Int32Array(256)
for (let byte = 0, state = 0x7ab1ca57; byte < 256; byte++) {
  state ^= state << 13
  state ^= state >>> 17
  state ^= state << 5
  GEAR[byte] = state
}

/**
 * Returns the default mean piece length. `previous`, that of the name's last version, is kept within a factor of
 * 4.
 */
export function choosePieceSize(size: number, previous?: number): number {
  const preferred = Math.min(roundUpByDoubling(16 * KiB, size / 1024), MiB)
  return previous !== undefined && previous < preferred * 4 && previous > preferred / 4 ? previous : preferred
}

/** Returns the smallest `min * 2 ** n` that is at least `target`. */
export function roundUpByDoubling(min: number, target: number): number {
  return target <= min ? min : roundUpByDoubling(min * 2, target)
}

/**
 * Returns the end of the piece that begins at `start`, or `undefined` if that is past `end`. A piece is from half
 * to twice `pieceSize` long. A boundary is four times as likely after the mean length as before it (normalized
 * chunking).
 */
export function findChunkBoundary(
  bytes: Uint8Array,
  start: number,
  end: number,
  pieceSize: number,
): number | undefined {
  const meanEnd = start + pieceSize
  const maxEnd = meanEnd + pieceSize
  const threshold = Math.floor(2 ** 30 / pieceSize)
  return (
    scanForBoundary(bytes, start + (pieceSize >> 1), Math.min(meanEnd, end), threshold) ??
    scanForBoundary(bytes, meanEnd, Math.min(maxEnd, end), threshold * 4) ??
    (maxEnd <= end ? maxEnd : undefined)
  )
}

/** Returns the first offset in `(from, to]` at which the top 30 bits of the hash are below `threshold`. */
function scanForBoundary(bytes: Uint8Array, from: number, to: number, threshold: number): number | undefined {
  if (from >= to) return undefined
  const gear = GEAR
  let hash = 0
  for (let index = from - WINDOW_BYTES; index < to; index++) {
    hash = ((hash << 1) + (gear[bytes[index] as number] as number)) | 0
    if (hash >>> 2 < threshold && index >= from) return index + 1
  }
  return undefined
}
