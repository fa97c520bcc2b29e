import type { Bitfield, PieceIndex } from '#protocol'

/** Yields the members of `set` in order, starting at `start` and wrapping around. */
export function* scanPieces(set: Bitfield, start: PieceIndex): Generator<PieceIndex> {
  for (let step = 0; step < set.capacity; step++) {
    const piece = (start + step) % set.capacity
    if (set.has(piece)) yield piece
    else if (set.bytes[piece >> 3] === 0) step += Math.min(7 - (piece & 7), set.capacity - 1 - piece)
  }
}

/** Returns the first `count` distinct pieces of the concatenated `lists`. */
export function takePieces(count: number, ...lists: Iterable<PieceIndex>[]): PieceIndex[] {
  const taken = new Set<PieceIndex>()
  for (const list of lists) {
    for (const piece of list) {
      if (taken.size >= count) return [...taken]
      taken.add(piece)
    }
  }
  return [...taken]
}
