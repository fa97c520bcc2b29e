import pMap from 'p-map'
import { type PieceHash, type PieceRef, type StorageLevel, TabcastError } from '#protocol'
import type { BroadcastState } from './broadcast-state.ts'
import type { BroadcastEntry } from './entries.ts'
import { PieceTable } from './piece-table.ts'
import type { TieredStore } from './tiered-store.ts'
import type { LoadedPiece, Pin } from './types.ts'

const MAX_CONCURRENT_LOADS = 16
/** Streaming and serving update a broadcast's `usedAt` at most this often, because each update is a write. */
const TOUCH_INTERVAL_MS = 60_000

/** A handle to one broadcast's pieces. Equal pieces are stored once, and deleted with their last reference. */
export class StoredBroadcast {
  readonly pieceTable: PieceTable
  readonly #store: TieredStore
  readonly #state: BroadcastState
  #epoch: number

  constructor(store: TieredStore, state: BroadcastState, pieceCount: number) {
    this.#store = store
    this.#state = state
    this.#epoch = state.epoch
    this.pieceTable = new PieceTable(pieceCount, (hash) => store.getStorageTier(state, hash))
    state.pieceTable = this.pieceTable
  }

  get level(): StorageLevel {
    return this.#state.level
  }

  /** The epoch of the last unpersist that has been completely applied. */
  get epoch(): number {
    return this.#epoch
  }

  /** Another tab of the store may have changed them since `refreshPins`. */
  get pins(): Pin[] {
    return this.#store.getPins(this.#state)
  }

  /**
   * Declares that `pieces` belong to the broadcast. Those that the store already has, under any broadcast, are in
   * `pieceTable` when this resolves. May be called repeatedly.
   */
  async referencePieces(pieces: readonly PieceRef[]): Promise<void> {
    const store = this.#store
    const state = this.#state
    await store.disk.waitUntilRefreshed()
    if (!this.#isOpen) return
    const hashes = pieces.map(({ hash }) => hash)
    for (const hash of hashes) store.addReference(state, hash)
    const { index } = store.disk
    const sharedHashes = hashes.filter((hash) => index.getLocation(hash) && !index.hasPiece(state.id, hash))
    this.pieceTable.refresh(hashes)
    if (!state.requiresDisk) await this.#loadIntoMemory(sharedHashes)
    else if (sharedHashes.length > 0) await this.flush()
  }

  /**
   * Stores verified pieces, which are in `pieceTable` when this returns, and queues them for the disk. The promise is
   * pending while the write queue is backlogged. It rejects with `'quota'` if a piece fits in neither tier.
   */
  async put(pieces: readonly LoadedPiece[]): Promise<void> {
    if (this.#isOpen) await this.#store.put(this.#state, pieces)
  }

  /** A piece read from disk is verified. If it is corrupt, it leaves `pieceTable`. Rejects if the disk is unreadable. */
  async get({ hash }: PieceRef): Promise<LoadedPiece | undefined> {
    this.#touch(TOUCH_INTERVAL_MS)
    return this.#store.memory.get(hash) ?? this.#store.loadPiece(this.#state, hash)
  }

  /** Throws `'quota'` if `pieces` alone exceed the budgets. A piece that is not stored counts at its raw length. */
  assertCapacity(pieces: readonly PieceRef[]): void {
    this.#store.assertCapacity(this.#state, pieces)
  }

  /** Resolves when every piece put so far has left the write queue. */
  flush(): Promise<void> {
    return this.#store.writeQueue.flush(this.#state)
  }

  /** Prevents this tab from evicting the broadcast until the returned function is called, and retries failed writes. */
  retain(): () => void {
    let isRetained = true
    this.#state.activeReadCount++
    this.#touch(0)
    if (this.#state.hasFailedWrite) this.#scheduleAllWrites()
    return () => {
      if (isRetained) this.#state.activeReadCount--
      isRetained = false
    }
  }

  async refreshPins(): Promise<void> {
    await this.#store.disk.waitUntilRefreshed()
  }

  /**
   * At a disk storage level, a pin resolves only once it and every piece in `pieceTable` would survive a power failure.
   * Otherwise it rejects with `'quota'` and the pins are unchanged.
   */
  async setPin(pin: Pin, isPinned: boolean): Promise<void> {
    const state = this.#state
    if (!isPinned) return this.#removePin(pin)
    if (!state.requiresDisk) return void state.memoryPins.add(pin)
    const wasPinned = this.pins.includes(pin)
    const release = this.retain()
    try {
      // The first attempt can find that another tab has just deleted pieces that are still in memory here.
      if ((await this.#tryAddDurablePin(pin)) || (await this.#tryAddDurablePin(pin))) return
    } finally {
      release()
    }
    const reason = this.#store.disk.errorMessage ?? 'Some of its pieces were evicted or deleted meanwhile.'
    // After a failed flush, the pin is committed but not durable.
    if (!wasPinned) await this.#removePin(pin).catch(() => {})
    throw new TabcastError(
      'quota',
      `Broadcast ${state.id} cannot be pinned, because it is not completely on disk. ${reason} ` +
        'Free disk space, raise diskBytes, or unpin other broadcasts.',
    )
  }

  /**
   * Deletes the broadcast's pieces and pins, and cancels its writes. The handle stays usable. `epoch` identifies an
   * unpersist: what another tab of the store has fetched since that unpersist is kept.
   */
  async clear(epoch?: number): Promise<void> {
    this.#state.epoch = Math.max(this.#state.epoch, epoch ?? 0)
    await this.#clearUnless((entry) => epoch !== undefined && entry.epoch >= epoch)
    this.#epoch = epoch ?? this.#epoch
  }

  /** Like `clear`, but keeps the broadcast if it has an `'app'` or `'watch'` pin when the deletion would commit. */
  clearUnlessPinned(): Promise<void> {
    return this.#clearUnless(({ pins }) => pins.some((pin) => pin !== 'publisher'))
  }

  /** Closes the handle. The pieces stay stored. */
  close(): void {
    this.pieceTable.listener = undefined
    if (this.#isOpen) this.#store.closeState(this.#state)
  }

  get #isOpen(): boolean {
    return this.#state.pieceTable === this.pieceTable
  }

  /** Returns false if a piece is not on disk or the backend failed. */
  async #tryAddDurablePin(pin: Pin): Promise<boolean> {
    const store = this.#store
    const state = this.#state
    this.#scheduleAllWrites()
    await this.flush()
    let isComplete = false
    const isDurable = await store.disk.updateBroadcastEntry(state.id, (storedEntry) => {
      isComplete = this.pieceTable.pieces.every(({ hash }) => store.getStorageTier(state, hash) === 'disk')
      const entry = state.mergeEntry(storedEntry)
      return isComplete ? { ...entry, pins: [...new Set([...entry.pins, pin])] } : undefined
    })
    return isDurable && isComplete
  }

  async #removePin(pin: Pin): Promise<void> {
    const { disk } = this.#store
    const state = this.#state
    state.memoryPins.delete(pin)
    if (!this.#store.usesDisk(state)) return
    await disk.updateBroadcastEntry(state.id, (storedEntry) =>
      storedEntry?.pins.includes(pin)
        ? { ...state.mergeEntry(storedEntry), pins: storedEntry.pins.filter((other) => other !== pin) }
        : undefined,
    )
    if (!this.pins.includes(pin)) return
    throw new TabcastError(
      'quota',
      `Broadcast ${state.id} cannot be unpinned. ${disk.errorMessage} Use evict() to delete it.`,
    )
  }

  /** `shouldKeep` is evaluated under the backend's lock, so it sees every commit of other tabs. */
  async #clearUnless(shouldKeep: (storedEntry: BroadcastEntry) => boolean): Promise<void> {
    const store = this.#store
    const state = this.#state
    const hashes = [...state.referencedHashes]
    const isKept = (): boolean => {
      const storedEntry = store.disk.index.broadcasts.get(state.id)
      return storedEntry !== undefined && shouldKeep(storedEntry)
    }
    const deletion = store.usesDisk(state) && store.disk.deleteBroadcasts(() => (isKept() ? [] : [state.id]))
    store.clearState(state)
    await deletion
    if (!isKept() || !this.#isOpen) return
    for (const hash of hashes) if (store.disk.index.hasPiece(state.id, hash)) store.addReference(state, hash)
    this.pieceTable.refresh(hashes)
  }

  /** Pieces that the disk refused or evicted earlier may still be in memory. */
  #scheduleAllWrites(): void {
    this.#state.hasFailedWrite = false
    for (const hash of this.#state.referencedHashes) this.#store.scheduleWrite(this.#state, hash)
  }

  #touch(minIntervalMs: number): void {
    const entry = this.#store.disk.index.broadcasts.get(this.#state.id)
    if (entry && Date.now() - entry.usedAt >= minIntervalMs) this.#store.writeQueue.touch(this.#state)
  }

  /** A memory-only broadcast has no references on disk, so it copies shared pieces into memory. */
  async #loadIntoMemory(hashes: readonly PieceHash[]): Promise<void> {
    const loadPiece = async (hash: PieceHash): Promise<void> => {
      // A piece that cannot be read stays missing, and is fetched from a peer.
      if (!this.#store.memory.peek(hash)) await this.#store.loadPiece(this.#state, hash).catch(() => {})
    }
    await pMap(hashes, loadPiece, { concurrency: MAX_CONCURRENT_LOADS })
  }
}
