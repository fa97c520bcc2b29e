import { Bitfield, type PieceIndex } from '#protocol'
import { drawInteger, type RandomSource } from './random.ts'

/** A set of pieces that can be sampled at a cost independent of its size. */
export class PiecePool {
  readonly #pieces: PieceIndex[] = []
  readonly #members: Bitfield

  constructor(capacity: number) {
    this.#members = new Bitfield(capacity)
  }

  add(piece: PieceIndex): void {
    if (this.#members.add(piece)) this.#pieces.push(piece)
  }

  /** Returns up to `count` random pieces that satisfy `predicate`, and removes those that it finds do not. */
  sample(count: number, predicate: (piece: PieceIndex) => boolean, random: RandomSource): PieceIndex[] {
    const pieces = this.#pieces
    const sampled: PieceIndex[] = []
    while (sampled.length < count && pieces.length > 0) {
      const index = drawInteger(random, pieces.length)
      const piece = pieces[index] ?? 0
      pieces[index] = pieces.at(-1) ?? 0
      pieces.pop()
      if (predicate(piece)) sampled.push(piece)
      else this.#members.delete(piece)
    }
    pieces.push(...sampled)
    return sampled
  }
}
