import { applyDelta, inflateWithLimit } from '#pieces'
import {
  type BatchEntry,
  type BroadcastRecord,
  compareVersions,
  type DeltaBases,
  DeltaSchema,
  decodeMessagePack,
  encodeMessagePack,
  MAX_DELTA_BASES,
  type PieceIndex,
  type TabId,
} from '#protocol'
import type { VerifiedPiece } from '../replica/replica-storage.ts'
import type { DeltaContext, StoredVersion } from './delta-context.ts'

/**
 * A correct peer sends no more deltas once it has our empty offer, which precedes any new request. It may have sent
 * a piece more than once before that, after a request timed out.
 */
const MAX_UNUSABLE_DELTAS_PER_PIECE = 3

/**
 * `'invalid'`: the sender is at fault. `'base-missing'`: a base piece was evicted or is corrupt here, so nobody is at
 * fault, and the piece must be requested again.
 */
export type DeltaFailure = 'invalid' | 'base-missing'

/** The reading side of deltas for one broadcast: offers this tab's other versions as bases, and applies the deltas. */
export class DeltaReceiver {
  /** What peers have been told. */
  offer: DeltaBases = []
  readonly #context: DeltaContext
  readonly #onOfferChange: () => void
  readonly #unusableCounts = new Map<`${TabId} ${PieceIndex}`, number>()
  #preparation: Promise<void> | undefined

  constructor(context: DeltaContext, onOfferChange: () => void) {
    this.#context = context
    this.#onOfferChange = onOfferChange
  }

  /** Chooses the bases, once until `reset`. Await it before requesting pieces, so that the offer arrives first. */
  prepareOffer(): Promise<void> {
    this.#preparation ??= this.#chooseBases().then((offer) => this.#setOffer(offer))
    return this.#preparation
  }

  /** Call it when the last read ends: the next may find other versions in the store. */
  reset(): void {
    this.#preparation = undefined
    this.#unusableCounts.clear()
  }

  /** Returns the raw piece, verified against its hash like any other. `bytes` must be in a buffer of their own. */
  async receive(
    peer: TabId,
    { piece: index, bytes, deflated }: BatchEntry,
  ): Promise<VerifiedPiece | DeltaFailure> {
    const { record, storage, cache, listOtherVersions } = this.#context
    const length = storage.getPieceRef(index)?.length ?? 0
    const encoded = deflated ? inflateWithLimit(bytes, length) : bytes
    const delta = encoded && encoded.length <= length && decodeMessagePack(DeltaSchema, encoded)
    if (!delta) return 'invalid'
    const [baseId, basePieces, instructions] = delta

    const base = listOtherVersions().find((version) => version.record.id === baseId)
    const baseBytes = await Promise.all(
      basePieces.map((piece) => base?.storage.getRawPiece(piece).catch(() => undefined)),
    )
    if (!baseBytes.every((part) => part !== undefined)) return this.#handleMissingBase(peer, index)

    const raw = applyDelta(baseBytes, instructions, length)
    const verified = raw && (await storage.verifyPiece(index, raw, false))
    if (!verified) return 'invalid'
    cache.add(record.id, index, { baseId, basePieces, bytes, deflated })
    return { index, piece: verified[0], raw: verified[1] }
  }

  /** Withdraws every base: a store that has lost one piece is likely to lose more, and each costs a round trip. */
  #handleMissingBase(peer: TabId, piece: PieceIndex): DeltaFailure {
    this.#setOffer([])
    const unusableCount = (this.#unusableCounts.get(`${peer} ${piece}`) ?? 0) + 1
    this.#unusableCounts.set(`${peer} ${piece}`, unusableCount)
    return unusableCount > MAX_UNUSABLE_DELTAS_PER_PIECE ? 'invalid' : 'base-missing'
  }

  /** Offers the nearest versions, up to the first that is complete. */
  async #chooseBases(): Promise<DeltaBases> {
    const { record, listOtherVersions } = this.#context
    const offer: DeltaBases = []
    for (const base of sortByDistance(listOtherVersions(), record)) {
      await base.storage.waitUntilLoaded()
      const { localPieces, layout } = base.storage
      if (!layout) continue
      offer.push({ id: base.record.id, bitfield: localPieces.isFull ? null : localPieces.bytes.slice() })
      if (localPieces.isFull || offer.length === MAX_DELTA_BASES) break
    }
    return offer
  }

  #setOffer(offer: DeltaBases): void {
    if (encodeMessagePack(offer).toHex() === encodeMessagePack(this.offer).toHex()) return
    this.offer = offer
    this.#onOfferChange()
  }
}

/** Returns the versions before `record`, newest first, and then those after it, oldest first. */
function sortByDistance(versions: StoredVersion[], record: BroadcastRecord): StoredVersion[] {
  const ascending = versions.toSorted((a, b) => compareVersions(a.record, b.record))
  const olderCount = ascending.filter((version) => compareVersions(version.record, record) < 0).length
  return [...ascending.slice(0, olderCount).reverse(), ...ascending.slice(olderCount)]
}
