import { type DeltaBases, hasBit, type PeerMessage, type PieceIndex, type TabId } from '#protocol'
import type { Delta } from './delta-cache.ts'
import type { DeltaContext } from './delta-context.ts'
import type { DeltaEncoder } from './delta-encoder.ts'

/** The uploading side of deltas for one broadcast: tracks the peers' offers, and finds a delta that a peer can apply. */
export class DeltaSender {
  readonly #context: DeltaContext
  readonly #offers = new Map<TabId, DeltaBases>()
  #encoder: Promise<DeltaEncoder> | undefined

  constructor(context: DeltaContext) {
    this.#context = context
  }

  handleMessage(peer: TabId, message: PeerMessage): void {
    if (message.type === 'delta-bases') this.#offers.set(peer, message.bases)
    else if (message.type === 'handshake' || message.type === 'bye') this.removePeer(peer)
  }

  removePeer(peer: TabId): void {
    this.#offers.delete(peer)
    if (this.#offers.size === 0) this.#encoder = undefined
  }

  /** Returns a cached delta unchanged, or else computes one. `undefined` means that the piece itself must be sent. */
  async getDelta(peer: TabId, piece: PieceIndex): Promise<Delta | undefined> {
    const { record, storage, cache } = this.#context
    if (!storage.localPieces.has(piece)) return undefined
    for (const { id: baseId, bitfield } of this.#offers.get(peer) ?? []) {
      const peerHasPiece = (basePiece: PieceIndex) => bitfield === null || hasBit(bitfield, basePiece)
      const cached = cache.get(record.id, piece, baseId)
      if (cached?.basePieces.every(peerHasPiece)) return cached
      this.#encoder ??= import('./delta-encoder.ts').then(
        ({ DeltaEncoder }) => new DeltaEncoder(this.#context),
      )
      // A delta is only an optimization, so a failure to load the encoder or to read a base piece is ignored.
      const delta = await this.#encoder
        .then((encoder) => encoder.encode(piece, baseId, peerHasPiece))
        .catch(() => undefined)
      if (delta) return delta
    }
    return undefined
  }
}
