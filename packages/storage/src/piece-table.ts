import { Bitfield, type Bytes, type PieceHash, type PieceIndex, type PieceRef } from '#protocol'
import type { StorageTier } from './types.ts'

export interface PieceTableListener {
  /** The pieces can now be read. `rawByIndex` has the inflated bytes of those that have just been verified. */
  onGained(indexes: PieceIndex[], rawByIndex?: ReadonlyMap<PieceIndex, Bytes>): void
  onLost(indexes: PieceIndex[]): void
  /** The pieces changed tier other than by being put. Follows the `onGained` or `onLost` of the same change. */
  onMoved(indexes: PieceIndex[], tier: StorageTier): void
}

/**
 * The owner of piece state: which pieces of one open broadcast this tab has, and in which tier. `refresh` is the only
 * writer. It derives each tier from the stores and emits the differences, so repeated or reordered calls are harmless.
 */
export class PieceTable {
  readonly localPieces: Bitfield
  readonly diskPieces: Bitfield
  listener: PieceTableListener | undefined
  readonly #resolveTier: (hash: PieceHash) => StorageTier
  #pieces: readonly PieceRef[] = []
  /** A manifest piece and a payload piece can have the same hash. */
  #indexesByHash = new Map<PieceHash, PieceIndex[]>()
  #getPayloadBytes: (index: PieceIndex) => number = () => 0
  #localBytes = 0

  constructor(pieceCount: number, resolveTier: (hash: PieceHash) => StorageTier) {
    this.localPieces = new Bitfield(pieceCount)
    this.diskPieces = new Bitfield(pieceCount)
    this.#resolveTier = resolveTier
  }

  get pieces(): readonly PieceRef[] {
    return this.#pieces
  }

  /** The number of payload bytes that the local pieces fill. */
  get localBytes(): number {
    return this.#localBytes
  }

  /** `pieces` must extend the previous list, and the pieces of the previous list must fill no payload bytes. */
  setPieces(pieces: readonly PieceRef[], getPayloadBytes = this.#getPayloadBytes): void {
    this.#pieces = pieces
    this.#getPayloadBytes = getPayloadBytes
    this.#indexesByHash = new Map()
    for (const [index, { hash }] of pieces.entries()) {
      this.#indexesByHash.set(hash, this.#indexesByHash.get(hash)?.concat(index) ?? [index])
    }
  }

  getTier(index: PieceIndex): StorageTier {
    if (!this.localPieces.has(index)) return 'missing'
    return this.diskPieces.has(index) ? 'disk' : 'memory'
  }

  /** Updates the tiers of `hashes`, then notifies the listener. `rawByHash` has the pieces that are being put. */
  refresh(
    hashes: Iterable<PieceHash> = this.#indexesByHash.keys(),
    rawByHash?: ReadonlyMap<PieceHash, Bytes | undefined>,
  ): void {
    const gained: PieceIndex[] = []
    const moved: Record<StorageTier, PieceIndex[]> = { disk: [], memory: [], missing: [] }
    const rawByIndex = rawByHash && new Map<PieceIndex, Bytes>()
    for (const hash of hashes) {
      const tier = this.#resolveTier(hash)
      const raw = rawByHash?.get(hash)
      for (const index of this.#indexesByHash.get(hash) ?? []) {
        const previousTier = this.getTier(index)
        if (tier === previousTier) continue
        this.#setTier(index, tier)
        if (previousTier === 'missing') gained.push(index)
        if (raw) rawByIndex?.set(index, raw)
        if (tier !== 'memory' || !rawByHash?.has(hash)) moved[tier].push(index)
      }
    }
    if (moved.missing.length > 0) this.listener?.onLost(moved.missing)
    if (gained.length > 0) this.listener?.onGained(gained, rawByIndex)
    for (const tier of ['disk', 'memory', 'missing'] as const) {
      if (moved[tier].length > 0) this.listener?.onMoved(moved[tier], tier)
    }
  }

  #setTier(index: PieceIndex, tier: StorageTier): void {
    if (tier === 'disk') this.diskPieces.add(index)
    else this.diskPieces.delete(index)
    if (tier === 'missing' && this.localPieces.delete(index)) this.#localBytes -= this.#getPayloadBytes(index)
    if (tier !== 'missing' && this.localPieces.add(index)) this.#localBytes += this.#getPayloadBytes(index)
  }
}
