import {
  type BroadcastId,
  type Bytes,
  formatBytes,
  type PieceHash,
  type PieceRef,
  type StorageLevel,
  TabcastError,
} from '#protocol'
import { BroadcastState } from './broadcast-state.ts'
import { DiskStore } from './disk-store.ts'
import { MemoryStore } from './memory-store.ts'
import { toExactBuffer } from './pack-reader.ts'
import type { BlockManagerOptions, LoadedPiece, Pin, StorageTier } from './types.ts'
import { type PendingWrites, WriteBehindQueue } from './write-behind-queue.ts'
import type { WriteRequest } from './write-planner.ts'

/** Moves pieces between memory and disk, and refreshes the piece tables of the broadcasts that reference them. */
export class TieredStore {
  readonly memory: MemoryStore
  readonly disk: DiskStore
  readonly writeQueue: WriteBehindQueue
  readonly states = new Map<BroadcastId, BroadcastState>()
  /** The inverse of `referencedHashes`. A piece is deleted from memory with its last reference. */
  readonly #statesByHash = new Map<PieceHash, BroadcastState[]>()
  /** Pieces whose `put` has not settled. They are not evicted to make capacity for themselves. */
  readonly #pendingPuts = new Set<PieceHash>()
  readonly #diskBudgetBytes: number

  constructor(options: BlockManagerOptions) {
    this.#diskBudgetBytes = options.diskBytes
    this.memory = new MemoryStore(options.memoryBytes, (hash) => this.#isEvictable(hash))
    this.disk = new DiskStore(options, {
      onIndexChange: (addedHashes, removedHashes) => {
        this.#scheduleSharedWrites(addedHashes.filter((hash) => !this.memory.peek(hash)))
        this.#handleDiskChange([...addedHashes, ...removedHashes])
      },
      onBackendClosed: (broadcasts) => {
        for (const { id, memoryPins } of this.states.values()) {
          for (const pin of broadcasts.get(id)?.pins ?? []) memoryPins.add(pin)
        }
        this.#handleDiskChange([...this.#statesByHash.keys()])
      },
      isPinnedOrInUse: (id) => {
        const state = this.states.get(id)
        return state !== undefined && this.#isPinnedOrInUse(state)
      },
    })
    this.writeQueue = new WriteBehindQueue(options.memoryBytes, {
      write: (batch) =>
        this.disk.writePieces([...batch].map(([state, hashes]) => this.#createWriteRequest(state, hashes))),
      onWritten: (batch) => this.#handleBatchWritten(batch),
    })
  }

  getOrCreateState(id: BroadcastId, level: StorageLevel): BroadcastState {
    const state = this.states.get(id) ?? new BroadcastState(id, level)
    this.states.set(id, state)
    return state
  }

  usesDisk(state: BroadcastState): boolean {
    return state.requiresDisk && this.disk.isOpen
  }

  getPins(state: BroadcastState): Pin[] {
    return state.mergeEntry(this.disk.index.broadcasts.get(state.id)).pins
  }

  getStorageTier(state: BroadcastState, hash: PieceHash): StorageTier {
    if (!state.referencedHashes.has(hash)) return 'missing'
    if (this.disk.index.hasPiece(state.id, hash)) return 'disk'
    return this.memory.peek(hash) ? 'memory' : 'missing'
  }

  addReference(state: BroadcastState, hash: PieceHash): void {
    if (!state.referencedHashes.has(hash)) {
      state.referencedHashes.add(hash)
      this.#statesByHash.set(hash, this.#getReferencingStates(hash).concat(state))
    }
    this.#updateCleanFlag(hash)
    this.scheduleWrite(state, hash)
  }

  /** Queues the piece, or only a reference to it, if it belongs on disk and is available in either tier. */
  scheduleWrite(state: BroadcastState, hash: PieceHash): void {
    if (!this.usesDisk(state) || this.disk.index.hasPiece(state.id, hash)) return
    const piece = this.memory.peek(hash)
    if (piece || this.disk.index.getLocation(hash))
      this.writeQueue.enqueue(state, hash, piece?.bytes.length ?? 0)
  }

  /** Marks the broadcast as closed. Its state is retained only for its pieces and pins in memory. */
  closeState(state: BroadcastState): void {
    state.pieceTable = undefined
    const nonResidentHashes = [...state.referencedHashes].filter((hash) => !this.memory.peek(hash))
    this.#removeReferences(state, nonResidentHashes)
  }

  /** Cancels the broadcast's writes and drops its pieces and pins from memory. */
  clearState(state: BroadcastState): void {
    this.writeQueue.cancel(state)
    state.memoryPins.clear()
    this.#removeReferences(state, state.referencedHashes)
    state.pieceTable?.refresh()
  }

  /** The pieces are readable as soon as this is called. The promise applies backpressure, and rejects with `'quota'`. */
  async put(state: BroadcastState, pieces: readonly LoadedPiece[]): Promise<void> {
    const addedHashes: PieceHash[] = []
    const rawByHash = new Map<PieceHash, Bytes | undefined>()
    for (const { hash, length, bytes, deflated, raw } of pieces) {
      if (!this.memory.get(hash)) {
        this.memory.add({ hash, length, deflated, bytes: toExactBuffer(bytes) })
        this.#pendingPuts.add(hash)
        addedHashes.push(hash)
      }
      rawByHash.set(hash, raw)
      this.addReference(state, hash)
    }
    this.#scheduleSharedWrites(addedHashes, state)
    state.pieceTable?.refresh(rawByHash.keys(), rawByHash)
    this.#refreshPieceTables(addedHashes, state)
    this.#evictToBudget()
    const isBackpressured = (): boolean =>
      this.memory.isOverBudget || (state.requiresDisk && this.writeQueue.isBacklogged)
    while (isBackpressured() && !this.writeQueue.isIdle) await this.writeQueue.writeBatch()

    const overBudgetHashes = this.memory.isOverBudget
      ? addedHashes.filter((hash) => this.memory.peek(hash))
      : []
    const hasUnstoredPiece = overBudgetHashes.some((hash) => this.getStorageTier(state, hash) === 'memory')
    for (const hash of addedHashes) this.#pendingPuts.delete(hash)
    this.#evict(overBudgetHashes)
    if (hasUnstoredPiece) throw this.createQuotaError(state.level)
  }

  /** Reads a piece from disk, and caches it in memory if the storage level and the budget allow. */
  async loadPiece(state: BroadcastState, hash: PieceHash): Promise<LoadedPiece | undefined> {
    const piece = await this.disk.readPiece(hash)
    if (piece && state.level !== 'disk-only' && state.referencedHashes.has(hash) && !this.memory.peek(hash)) {
      const { raw: _, ...storedPiece } = piece
      this.memory.add(storedPiece)
      this.#updateCleanFlag(hash)
      this.#evictToBudget()
      if (this.memory.isOverBudget) this.#evict([hash])
      else this.#refreshPieceTables([hash])
    }
    return piece ?? this.memory.get(hash)
  }

  assertCapacity(state: BroadcastState, pieces: readonly PieceRef[]): void {
    const usesDisk = this.usesDisk(state)
    let [storedBytes, unstoredBytes] = [0, 0]
    for (const { hash, length } of pieces) {
      const location = this.disk.index.getLocation(hash)
      if (location && usesDisk) storedBytes += location.storedBytes
      else unstoredBytes += this.memory.peek(hash)?.bytes.length ?? location?.storedBytes ?? length
    }
    // `storedBytes` can exceed the budget if another tab of the store has a larger one.
    const freeDiskBytes = usesDisk ? Math.max(0, this.#diskBudgetBytes - storedBytes) : 0
    if (unstoredBytes <= this.memory.budgetBytes + freeDiskBytes) return
    const reason = `It needs ${formatBytes(storedBytes + unstoredBytes)}, and the disk budget is ${formatBytes(this.#diskBudgetBytes)}.`
    throw this.createQuotaError(state.level, usesDisk ? reason : undefined)
  }

  createQuotaError(level: StorageLevel, diskReason = this.disk.errorMessage): TabcastError {
    const memoryBudget = `the memory budget of ${formatBytes(this.memory.budgetBytes)}`
    return new TabcastError(
      'quota',
      level === 'memory-only' || diskReason === undefined
        ? `The broadcast does not fit ${memoryBudget}. Raise memoryBytes, or evict or unpin other broadcasts.`
        : `The broadcast fits neither the disk nor ${memoryBudget}. ${diskReason} ` +
            'Free disk space, raise diskBytes or memoryBytes, or unpin other broadcasts.',
    )
  }

  #removeReferences(state: BroadcastState, hashes: Iterable<PieceHash>): void {
    for (const hash of hashes) {
      state.referencedHashes.delete(hash)
      const otherStates = this.#getReferencingStates(hash).filter((other) => other !== state)
      if (otherStates.length > 0) this.#statesByHash.set(hash, otherStates)
      else if (this.#statesByHash.delete(hash)) this.memory.delete(hash)
    }
    const isUnused = !state.isOpen && state.memoryPins.size === 0 && state.referencedHashes.size === 0
    if (isUnused && this.states.get(state.id) === state) this.states.delete(state.id)
  }

  #getReferencingStates(hash: PieceHash): readonly BroadcastState[] {
    return this.#statesByHash.get(hash) ?? []
  }

  #isPinnedOrInUse(state: BroadcastState): boolean {
    const storedPinCount = this.disk.index.broadcasts.get(state.id)?.pins.length ?? 0
    return state.activeReadCount > 0 || state.isUncommitted || state.memoryPins.size + storedPinCount > 0
  }

  #isEvictable(hash: PieceHash): boolean {
    return this.#getReferencingStates(hash).every(
      (state) =>
        this.disk.index.hasPiece(state.id, hash) ||
        !(state.unwrittenPieces.has(hash) || this.#pendingPuts.has(hash) || this.#isPinnedOrInUse(state)),
    )
  }

  #updateCleanFlag(hash: PieceHash): void {
    if (!this.memory.peek(hash)) return
    const isClean = this.#getReferencingStates(hash).every(({ id }) => this.disk.index.hasPiece(id, hash))
    this.memory.setClean(hash, isClean)
  }

  /** Stores newly available pieces for every broadcast that references them. */
  #scheduleSharedWrites(hashes: readonly PieceHash[], excludedState?: BroadcastState): void {
    for (const hash of hashes) {
      for (const state of this.#getReferencingStates(hash)) {
        if (state !== excludedState) this.scheduleWrite(state, hash)
      }
    }
  }

  #createWriteRequest(state: BroadcastState, hashes: readonly PieceHash[]): WriteRequest {
    const { isTouched } = state
    state.isTouched = false
    return {
      id: state.id,
      hashes,
      isSequential: state.isUncommitted,
      getPiece: (hash) => this.memory.peek(hash),
      updateEntry: (storedEntry) =>
        storedEntry && !isTouched && storedEntry.epoch >= state.epoch
          ? storedEntry
          : state.mergeEntry(storedEntry),
    }
  }

  #handleDiskChange(hashes: readonly PieceHash[]): void {
    for (const hash of hashes) this.#updateCleanFlag(hash)
    this.#refreshPieceTables(hashes)
  }

  #handleBatchWritten(batch: PendingWrites): void {
    for (const [state, hashes] of batch) {
      state.hasFailedWrite ||= hashes.some((hash) => !this.disk.index.hasPiece(state.id, hash))
      if (state.level === 'disk-only') this.#evict(hashes.filter((hash) => this.#isStoredAsDiskOnly(hash)))
    }
    this.#evictToBudget()
  }

  #isStoredAsDiskOnly(hash: PieceHash): boolean {
    return this.#getReferencingStates(hash).every(
      ({ id, level }) => level === 'disk-only' && this.disk.index.hasPiece(id, hash),
    )
  }

  #evictToBudget(): void {
    this.#evict(this.memory.evictToBudget())
  }

  #evict(hashes: readonly PieceHash[]): void {
    if (hashes.length === 0) return
    for (const hash of hashes) this.memory.delete(hash)
    this.#refreshPieceTables(hashes)
    for (const hash of hashes) {
      for (const state of this.#getReferencingStates(hash))
        if (!state.isOpen) this.#removeReferences(state, [hash])
    }
  }

  #refreshPieceTables(hashes: readonly PieceHash[], excludedState?: BroadcastState): void {
    const hashesByState = new Map<BroadcastState, PieceHash[]>()
    for (const hash of hashes) {
      for (const state of this.#getReferencingStates(hash)) {
        if (state === excludedState || !state.pieceTable) continue
        if (!hashesByState.get(state)?.push(hash)) hashesByState.set(state, [hash])
      }
    }
    for (const [state, stateHashes] of hashesByState) state.pieceTable?.refresh(stateHashes)
  }
}
