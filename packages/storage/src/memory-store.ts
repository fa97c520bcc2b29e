import type { Piece, PieceHash } from '#protocol'
import type { TierCapacity } from './types.ts'

/** Pieces in order of last use, oldest first, with their total size. */
class PieceQueue {
  readonly pieces = new Map<PieceHash, Piece>()
  bytes = 0

  push(piece: Piece): void {
    this.delete(piece.hash)
    this.pieces.set(piece.hash, piece)
    this.bytes += piece.bytes.length
  }

  delete(hash: PieceHash): boolean {
    this.bytes -= this.pieces.get(hash)?.bytes.length ?? 0
    return this.pieces.delete(hash)
  }
}

/**
 * An LRU cache of pieces under a byte budget, which evicts only pieces for which `isEvictable` is true.
 * Clean pieces, which are also on disk, are limited to half of the budget. Otherwise a large file that is read once
 * would fill all of it.
 */
export class MemoryStore {
  readonly budgetBytes: number
  readonly #allPieces = new PieceQueue()
  readonly #cleanPieces = new PieceQueue()
  readonly #isEvictable: (hash: PieceHash) => boolean

  constructor(budgetBytes: number, isEvictable: (hash: PieceHash) => boolean) {
    this.budgetBytes = budgetBytes
    this.#isEvictable = isEvictable
  }

  get usedBytes(): number {
    return this.#allPieces.bytes
  }

  get isOverBudget(): boolean {
    return this.usedBytes > this.budgetBytes
  }

  /** Like `get`, without updating the LRU order. */
  peek(hash: PieceHash): Piece | undefined {
    return this.#allPieces.pieces.get(hash)
  }

  get(hash: PieceHash): Piece | undefined {
    const piece = this.peek(hash)
    if (!piece) return undefined
    this.#allPieces.push(piece)
    if (this.#cleanPieces.delete(hash)) this.#cleanPieces.push(piece)
    return piece
  }

  add(piece: Piece): void {
    this.#allPieces.push(piece)
  }

  setClean(hash: PieceHash, isClean: boolean): void {
    const piece = this.peek(hash)
    if (piece && isClean) this.#cleanPieces.push(piece)
    else this.#cleanPieces.delete(hash)
  }

  delete(hash: PieceHash): void {
    this.#allPieces.delete(hash)
    this.#cleanPieces.delete(hash)
  }

  /** Returns `undefined` if no piece can be evicted. */
  measureCapacity(): TierCapacity | undefined {
    let protectedBytes = 0
    for (const [hash, { bytes }] of this.#allPieces.pieces)
      if (!this.#isEvictable(hash)) protectedBytes += bytes.length
    if (protectedBytes === this.usedBytes) return undefined
    return {
      availableBytes: Math.max(0, this.budgetBytes - protectedBytes),
      getRequiredBytes: ({ hash, bytes }) => (this.peek(hash) && !this.#isEvictable(hash) ? 0 : bytes.length),
    }
  }

  /** Evicts until the budget is met or no piece is evictable. Returns the evicted hashes. */
  evictToBudget(): PieceHash[] {
    return [
      ...this.#evictToLimit(this.#cleanPieces, this.budgetBytes / 2),
      ...this.#evictToLimit(this.#allPieces, this.budgetBytes),
    ]
  }

  #evictToLimit(queue: PieceQueue, limitBytes: number): PieceHash[] {
    if (queue.bytes <= limitBytes) return []
    const evictedHashes: PieceHash[] = []
    let unvisitedCount = queue.pieces.size
    for (const [hash, piece] of queue.pieces) {
      if (queue.bytes <= limitBytes || unvisitedCount-- === 0) break
      if (this.#isEvictable(hash)) {
        this.delete(hash)
        evictedHashes.push(hash)
      } else {
        // Requeued, so that the next eviction does not scan it again.
        queue.push(piece)
      }
    }
    return evictedHashes
  }
}
