/** Computes deltas. Imported on demand, since a tab that has one version of each name never needs it. */
import pLimit from 'p-limit'
import { encodeDelta } from '#pieces'
import { type BroadcastId, encodeMessagePack, type PieceIndex } from '#protocol'
import { CounterpartFinder } from './counterpart-finder.ts'
import type { Delta } from './delta-cache.ts'
import type { DeltaContext, StoredVersion } from './delta-context.ts'

/** Overlaps disk reads, and bounds the base pieces in memory. */
const MAX_CONCURRENT_PIECES = 4
/** After this many dissimilar pieces in a row, the versions are probably unrelated, and most pieces are skipped. */
const MAX_CONSECUTIVE_FAILURES = 8
const MAX_SKIPPED_PIECES = 32

type PiecePredicate = (basePiece: PieceIndex) => boolean

interface BaseState {
  readonly finder: CounterpartFinder
  /** Pieces that have no useful delta from this base, even with all of their counterparts. */
  readonly dissimilarPieces: Set<PieceIndex>
  consecutiveFailureCount: number
  piecesToSkip: number
}

export class DeltaEncoder {
  readonly #context: DeltaContext
  readonly #limit = pLimit(MAX_CONCURRENT_PIECES)
  readonly #statesByBase = new WeakMap<StoredVersion, BaseState>()

  constructor(context: DeltaContext) {
    this.#context = context
  }

  /** Returns `undefined` if this tab lacks the base, or if `piece` resembles no base piece that both tabs have. */
  async encode(
    piece: PieceIndex,
    baseId: BroadcastId,
    peerHasPiece: PiecePredicate,
  ): Promise<Delta | undefined> {
    const { record, cache, listOtherVersions } = this.#context
    const base = listOtherVersions().find((version) => version.record.id === baseId)
    if (!base) return undefined
    await base.storage.waitUntilLoaded()
    const state = this.#getState(base)
    return this.#limit(async () => {
      // It may have been computed for another peer while this call was queued.
      const cached = cache.get(record.id, piece, baseId)
      if (cached?.basePieces.every(peerHasPiece)) return cached
      if (state.dissimilarPieces.has(piece) || state.piecesToSkip-- > 0) return undefined

      const counterparts = state.finder.findCounterparts(piece)
      const candidates = counterparts.filter(
        (index) => peerHasPiece(index) && base.storage.localPieces.has(index),
      )
      if (candidates.length === 0) return undefined
      const delta = await this.#computeDelta(piece, base, candidates)
      if (delta) cache.add(record.id, piece, delta)
      else if (candidates.length === counterparts.length) state.dissimilarPieces.add(piece)
      state.consecutiveFailureCount = delta ? 0 : state.consecutiveFailureCount + 1
      state.piecesToSkip = Math.min(
        state.consecutiveFailureCount - MAX_CONSECUTIVE_FAILURES,
        MAX_SKIPPED_PIECES,
      )
      return delta
    })
  }

  async #computeDelta(
    piece: PieceIndex,
    base: StoredVersion,
    candidates: PieceIndex[],
  ): Promise<Delta | undefined> {
    const { body, storage, codec } = this.#context
    const [target, ...baseBytes] = await Promise.all([
      storage.getRawPiece(piece),
      ...candidates.map((index) => base.storage.getRawPiece(index)),
    ])
    if (!target || !baseBytes.every((part) => part !== undefined)) return undefined
    const encoded = encodeDelta(baseBytes, target)
    if (!encoded) return undefined

    const baseId = base.record.id
    const basePieces = candidates.filter((_, index) => encoded.usedBases.includes(index))
    const raw = encodeMessagePack([baseId, basePieces, encoded.bytes])
    if (raw.length >= target.length) return undefined
    const uncompressed = { bytes: raw, deflated: false }
    const { bytes, deflated } = body.compress ? await codec.deflate(uncompressed) : uncompressed
    return { baseId, basePieces, bytes, deflated }
  }

  #getState(base: StoredVersion): BaseState {
    const state = this.#statesByBase.get(base) ?? {
      finder: new CounterpartFinder(base, this.#context),
      dissimilarPieces: new Set(),
      consecutiveFailureCount: 0,
      piecesToSkip: 0,
    }
    this.#statesByBase.set(base, state)
    return state
  }
}
