import { createNanoEvents } from 'nanoevents'
import { inflateAndVerifyPiece } from '#pieces'
import {
  type Bitfield,
  type BroadcastRecord,
  type Bytes,
  concatBytes,
  decodeManifest,
  type Piece,
  type PieceIndex,
  type PieceRef,
  type RecordBody,
  type StorageLevel,
  TabcastError,
} from '#protocol'
import type { LoadedPiece, Pin, StorageTier, StoredBroadcast } from '#storage'
import { PieceLayout } from '../layout.ts'
import { inflateStoredPiece } from '../time-slicing.ts'

interface ReplicaStorageEvents {
  /** `rawByIndex` has the inflated bytes of pieces that have just been verified, so that a reader need not load them. */
  gained(pieces: PieceIndex[], rawByIndex?: ReadonlyMap<PieceIndex, Bytes>): void
  lost(pieces: PieceIndex[]): void
  /** Pieces changed tier without a transfer. */
  moved(pieces: PieceIndex[], tier: StorageTier): void
  /** The manifest has been decoded. */
  layout(layout: PieceLayout): void
  /** `isWriteBacklogged` changed. */
  backlog(isBacklogged: boolean): void
  failed(error: TabcastError): void
}

export interface VerifiedPiece {
  readonly index: PieceIndex
  readonly piece: Piece
  /** The inflated bytes. */
  readonly raw: Bytes
}

/** Addresses a stored broadcast by piece index, and decodes its manifest. Storage's `PieceTable` owns the piece state. */
export class ReplicaStorage {
  readonly events = createNanoEvents<ReplicaStorageEvents>()
  readonly stored: StoredBroadcast
  /** Set once the manifest has been decoded. */
  layout: PieceLayout | undefined
  /** Incremented by `clear` and `close`, so that an operation that began earlier can detect them. */
  generation = 0
  readonly #record: BroadcastRecord
  readonly #body: RecordBody
  #lastLoad: Promise<void> | undefined
  /** The missing pieces of each lookup in progress. A piece that is received meanwhile does not count as reused. */
  readonly #reuseCandidates = new Set<Set<PieceIndex>>()
  #manifestLoad: Promise<void> | undefined
  /** Why the manifest is invalid, although its hashes match the signed record. */
  #manifestError: TabcastError | undefined
  #pendingPutCount = 0

  constructor(stored: StoredBroadcast, record: BroadcastRecord, body: RecordBody) {
    this.stored = stored
    this.#record = record
    this.#body = body
    stored.pieceTable.setPieces(body.manifest)
    stored.pieceTable.listener = {
      onGained: (pieces, rawByIndex) => {
        void this.#loadManifestIfLocal()
        this.events.emit('gained', pieces, rawByIndex)
      },
      onLost: (pieces) => this.events.emit('lost', pieces),
      onMoved: (pieces, tier) => this.events.emit('moved', pieces, tier),
    }
  }

  get localPieces(): Bitfield {
    return this.stored.pieceTable.localPieces
  }

  get diskPieces(): Bitfield {
    return this.stored.pieceTable.diskPieces
  }

  /** The number of payload bytes that `localPieces` fill. */
  get localBytes(): number {
    return this.stored.pieceTable.localBytes
  }

  get level(): StorageLevel {
    return this.stored.level
  }

  /** The epoch of the last unpersist that has been applied. */
  get epoch(): number {
    return this.stored.epoch
  }

  /** Another tab of the store may have changed them since `refreshPins`. */
  get pins(): readonly Pin[] {
    return this.stored.pins
  }

  /** Whether every piece is stored, and is on disk unless `level` is `'memory-only'`. */
  get isComplete(): boolean {
    return (this.level === 'memory-only' ? this.localPieces : this.diskPieces).isFull
  }

  /** The `'publisher'` pin alone does not keep an expired version. */
  get isPinnedPastExpiry(): boolean {
    return this.pins.some((pin) => pin !== 'publisher')
  }

  get isWriteBacklogged(): boolean {
    // One put is briefly pending even without backpressure.
    return this.#pendingPutCount > 1
  }

  get manifestPieces(): PieceIndex[] {
    return [...this.#body.manifest.keys()]
  }

  /** Until `layout` is set, only the manifest's pieces are known. */
  getPieceRef(index: PieceIndex): PieceRef | undefined {
    return this.stored.pieceTable.pieces[index]
  }

  /** Gains those of `pieces` that the store already has under any broadcast. Returns their raw size in bytes. */
  async referenceStoredPieces(pieces: Iterable<PieceIndex>): Promise<number> {
    if (this.#manifestError) throw this.#manifestError
    const { generation } = this
    const missingPieces = [...pieces].filter((index) => !this.localPieces.has(index))
    const refs = missingPieces.flatMap((index) => this.getPieceRef(index) ?? [])
    const candidates = new Set(missingPieces)
    this.#reuseCandidates.add(candidates)
    try {
      if (refs.length > 0) await this.stored.referencePieces(refs)
    } finally {
      this.#reuseCandidates.delete(candidates)
    }
    if (generation !== this.generation) return 0
    const gainedBytes = [...candidates]
      .filter((index) => this.localPieces.has(index))
      .reduce((sum, index) => sum + (this.getPieceRef(index)?.length ?? 0), 0)
    await this.#loadManifestIfLocal()
    return gainedBytes
  }

  /** Gains every piece of the broadcast that the store has. */
  load(): Promise<void> {
    this.#lastLoad = this.referenceStoredPieces(this.manifestPieces).then(async () => {
      await this.referenceStoredPieces(this.layout?.pieces.keys() ?? [])
    })
    return this.#lastLoad
  }

  /** Resolves once a `load` that is in progress has settled. */
  async waitUntilLoaded(): Promise<void> {
    await this.#lastLoad?.catch(() => {})
  }

  /** Stores the pieces that a small broadcast has inline in its record. */
  async loadInlinePieces(): Promise<void> {
    for (const [index, bytes] of this.#body.carried.entries()) {
      if (this.localPieces.has(index)) continue
      const verified = await this.verifyPiece(index, bytes.slice(), false)
      if (verified) this.putPiece(index, ...verified)
      await this.#manifestLoad
    }
  }

  /** Emits `gained` for the pieces that are already referenced, which after a publish is all of them, then `layout`. */
  setLayout(layout: PieceLayout): void {
    this.layout = layout
    this.stored.pieceTable.setPieces(layout.pieces, (index) => layout.getPayloadBytes(index))
    this.stored.pieceTable.refresh()
    this.events.emit('layout', layout)
  }

  /** Returns the piece and its inflated bytes, or `undefined` if `bytes` do not match the hash of piece `index`. */
  async verifyPiece(index: PieceIndex, bytes: Bytes, deflated: boolean): Promise<[Piece, Bytes] | undefined> {
    const ref = this.getPieceRef(index)
    if (!ref) return undefined
    const piece = { ...ref, bytes, deflated }
    const raw = await inflateAndVerifyPiece(piece)
    return raw && [piece, raw]
  }

  putPiece(index: PieceIndex, piece: Piece, raw: Bytes): void {
    this.putPieces([{ index, piece, raw }])
  }

  /** Synchronously emits one `gained` event for the pieces that are not local yet. A failure emits `failed`. */
  putPieces(pieces: readonly VerifiedPiece[]): void {
    const newPieces = pieces.filter(({ index }) => !this.localPieces.has(index))
    if (newPieces.length === 0) return
    for (const candidates of this.#reuseCandidates)
      for (const { index } of newPieces) candidates.delete(index)
    this.#updatePendingPutCount(1)
    this.stored
      .put(newPieces.map(({ piece, raw }) => ({ ...piece, raw })))
      .catch(this.#emitFailure)
      .finally(() => this.#updatePendingPutCount(-1))
    // No more pieces will arrive to fill a write batch.
    if (this.localPieces.isFull) this.stored.flush().catch(this.#emitFailure)
  }

  /** Returns `undefined` if the piece is not local, or was corrupt and is now `lost`. Rejects if the disk is unreadable. */
  async getPiece(index: PieceIndex): Promise<LoadedPiece | undefined> {
    const ref = this.getPieceRef(index)
    return ref && this.localPieces.has(index) ? this.stored.get(ref) : undefined
  }

  /** The result may alias the stored bytes. Copy it before passing it to the app. */
  async getRawPiece(index: PieceIndex): Promise<Bytes | undefined> {
    const piece = await this.getPiece(index)
    return piece?.deflated ? (piece.raw ?? inflateStoredPiece(piece)) : piece?.bytes
  }

  /** Returns the encoded manifest, if all of its pieces are local. */
  async getManifest(): Promise<Bytes | undefined> {
    const parts = await Promise.all(this.manifestPieces.map((index) => this.getRawPiece(index)))
    return parts.every((part) => part !== undefined) ? concatBytes(parts) : undefined
  }

  setPin(pin: Pin, isPinned: boolean): Promise<void> {
    return this.stored.setPin(pin, isPinned)
  }

  refreshPins(): Promise<void> {
    return this.stored.refreshPins()
  }

  /** Deletes every piece and pin. `epoch` identifies the unpersist that causes it, if one does. */
  clear(epoch?: number): Promise<void> {
    this.generation++
    return this.stored.clear(epoch)
  }

  /** Like `clear`, but keeps the broadcast if another tab's pin commits first. */
  clearUnlessPinned(): Promise<void> {
    this.generation++
    return this.stored.clearUnlessPinned()
  }

  close(): void {
    this.generation++
    this.stored.close()
  }

  async #loadManifestIfLocal(): Promise<void> {
    if (this.layout || this.#manifestError) return
    if (!this.manifestPieces.every((index) => this.localPieces.has(index))) return
    this.#manifestLoad = this.getManifest()
      .then((encodedManifest) => {
        if (encodedManifest && !this.layout) this.setLayout(this.#decodeLayout(encodedManifest))
      })
      .catch(this.#emitFailure)
    await this.#manifestLoad
  }

  #decodeLayout(encodedManifest: Bytes): PieceLayout {
    const { id, pieceCount } = this.#record
    try {
      const layout = new PieceLayout(this.#body.manifest, decodeManifest(encodedManifest, this.#body))
      if (layout.pieces.length === pieceCount) return layout
      throw new TabcastError(
        'corrupt',
        `The manifest of broadcast ${id} does not match its record: expected ${pieceCount} pieces, ` +
          `received ${layout.pieces.length}. Publish the value again.`,
      )
    } catch (error) {
      this.#manifestError = TabcastError.from(error)
      throw this.#manifestError
    }
  }

  readonly #emitFailure = (cause: unknown): void => this.events.emit('failed', TabcastError.from(cause))

  #updatePendingPutCount(delta: 1 | -1): void {
    const wasBacklogged = this.isWriteBacklogged
    this.#pendingPutCount += delta
    if (this.isWriteBacklogged !== wasBacklogged) this.events.emit('backlog', this.isWriteBacklogged)
  }
}
