import type { PieceIndex } from './piece.ts'
import type { Bytes } from './units.ts'

/**
 * A set of piece indexes of one broadcast. An index outside `[0, capacity)` is never a member, and `add` ignores
 * it.
 */
export class Bitfield {
  /** Piece `i` is bit `i % 8` of byte `i >> 3`. This is also the wire format. */
  readonly bytes: Bytes
  readonly capacity: number
  #size = 0

  constructor(capacity: number, pieces: Iterable<PieceIndex> = []) {
    this.capacity = capacity
    this.bytes = new Uint8Array(Math.ceil(capacity / 8))
    for (const piece of pieces) this.add(piece)
  }

  static full(capacity: number): Bitfield {
    return new Bitfield(capacity, Array(capacity).keys())
  }

  static fromBytes(capacity: number, bytes: Uint8Array): Bitfield {
    return new Bitfield(capacity, iterateSetBits(bytes.subarray(0, Math.ceil(capacity / 8))))
  }

  get size(): number {
    return this.#size
  }

  get isFull(): boolean {
    return this.#size === this.capacity
  }

  has(piece: PieceIndex): boolean {
    return hasBit(this.bytes, piece)
  }

  /** Returns whether the set changed. */
  add(piece: PieceIndex): boolean {
    if (piece < 0 || piece >= this.capacity || this.has(piece)) return false
    this.#toggleBit(piece)
    this.#size++
    return true
  }

  /** Returns whether the set changed. */
  delete(piece: PieceIndex): boolean {
    if (!this.has(piece)) return false
    this.#toggleBit(piece)
    this.#size--
    return true
  }

  [Symbol.iterator](): Iterator<PieceIndex> {
    return iterateSetBits(this.bytes)
  }

  #toggleBit(piece: PieceIndex): void {
    this.bytes[piece >> 3] = (this.bytes[piece >> 3] ?? 0) ^ (1 << (piece & 7))
  }
}

/** Tests one bit of a bitfield in wire format. */
export function hasBit(bytes: Uint8Array, piece: PieceIndex): boolean {
  return ((bytes[piece >> 3] ?? 0) & (1 << (piece & 7))) !== 0
}

function* iterateSetBits(bytes: Uint8Array): Generator<PieceIndex> {
  for (let byteIndex = 0; byteIndex < bytes.length; byteIndex++) {
    for (let bits = bytes[byteIndex] ?? 0; bits !== 0; bits &= bits - 1)
      yield byteIndex * 8 + 31 - Math.clz32(bits & -bits)
  }
}
