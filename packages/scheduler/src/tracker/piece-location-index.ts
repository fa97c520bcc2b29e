import {
  Bitfield,
  fromBase64,
  getStoreId,
  type HolderReport,
  type Milliseconds,
  type PieceIndex,
  type ReplicationStatus,
  type StoreId,
  type TabId,
  type TrackerNotifications,
  type TrackerResponses,
} from '#protocol'
import { drawInteger, type RandomSource } from '../random.ts'
import { SampleableMap } from './sampleable-map.ts'

const MIRROR_LEASE_MS = 10_000
const MAX_HOLDERS_PER_PIECE = 4
/** The search for a piece's holders tests this many tabs, and more only if it has found none. */
const MAX_PROBES = 128
/** Choosing the least referred of a few random tabs gives a mesh with even degree and short paths. */
const CANDIDATES_PER_PEER = 3
/** While fewer tabs than this are reading, each new reader is referred to a complete copy. */
const SMALL_SWARM_READERS = 12
/** This many readers are enough to saturate the publisher's uplink. */
const MAX_PUBLISHER_READERS = 8
// Estimated heap sizes of the objects around the bitfields.
const HOLDER_BYTES = 512
const LEASE_BYTES = 64

export interface PieceLocationIndexOptions {
  readonly publisher: StoreId
  readonly pieceCount: number
  /** Counts `bytes` of memory against a limit, and throws if they exceed it. */
  allocate(bytes: number): void
  free(bytes: number): void
  readonly random: RandomSource
}

interface HolderState {
  readonly tab: TabId
  readonly store: StoreId
  readonly pieces: Bitfield
  isReading: boolean
  isComplete: boolean
  epoch: number
  /** How many peers it has been referred to, or have been referred to it. */
  referralCount: number
}

/**
 * The tracker's peer selection for one broadcast: which tabs read it, and which hold each piece. The cost of a
 * report does not grow with the number of tabs.
 */
export class PieceLocationIndex {
  readonly #options: PieceLocationIndexOptions
  readonly #holders: SampleableMap<TabId, HolderState>
  readonly #publisherTabs: SampleableMap<TabId, HolderState>
  readonly #publisherReaders = new Set<TabId>()
  /** By piece index, stale copies included. */
  readonly #copyCounts: Uint16Array
  /** Leases are never renewed, so insertion order is expiry order. */
  readonly #mirrorLeases = new Map<PieceIndex, { tab: TabId; expiresAtMs: Milliseconds }>()
  readonly #completeTabCountByStore = new Map<StoreId, number>()
  #staleTabCount = 0
  #readerCount = 0
  #epoch = 0

  constructor(options: PieceLocationIndexOptions) {
    this.#options = options
    options.allocate(this.#baseBytes)
    this.#holders = new SampleableMap(options.random)
    this.#publisherTabs = new SampleableMap(options.random)
    this.#copyCounts = new Uint16Array(options.pieceCount)
  }

  get isEmpty(): boolean {
    return this.#holders.size === 0
  }

  get isBeingRead(): boolean {
    return this.#readerCount > 0
  }

  getReplicationStatus(): Omit<ReplicationStatus, 'id' | 'cumulativeStoreCount'> {
    const publisherPresent = this.#completeTabCountByStore.has(this.#options.publisher)
    const completeStoreCount = this.#completeTabCountByStore.size - Number(publisherPresent)
    return { completeStoreCount, staleTabs: this.#staleTabCount, publisherPresent }
  }

  /** Marks the executors' copies from before `epoch` as stale. `Infinity` marks every copy, permanently. */
  invalidateBefore(epoch: number): void {
    if (epoch <= this.#epoch) return
    const holders = this.#holders.values()
    for (const holder of holders) this.#updateTotals(holder, -1)
    this.#epoch = epoch
    for (const holder of holders) this.#updateTotals(holder, 1)
  }

  applyReport(tab: TabId, report: Omit<TrackerNotifications['report'], 'id'>): void {
    const gainedPieces = this.#decodePieceSet(report.gained)
    const lostPieces = this.#decodePieceSet(report.lost)
    const holder = this.#holders.get(tab) ?? this.#addHolder(tab)
    this.#updateTotals(holder, -1)
    for (const piece of lostPieces) if (holder.pieces.delete(piece)) this.#updateCopyCount(piece, -1)
    for (const piece of gainedPieces) if (holder.pieces.add(piece)) this.#updateCopyCount(piece, 1)
    holder.isReading = report.reading
    holder.isComplete = report.complete
    holder.epoch = report.epoch
    this.#updateTotals(holder, 1)
    if (holder.isReading) return
    this.#publisherReaders.delete(tab)
    if (holder.pieces.size === 0) this.removeTab(tab)
  }

  /** Returns whether the index contained `tab`. */
  removeTab(tab: TabId): boolean {
    const holder = this.#holders.get(tab)
    if (!holder) return false
    this.#updateTotals(holder, -1)
    for (const piece of holder.pieces) this.#updateCopyCount(piece, -1)
    for (const tabs of [this.#holders, this.#publisherTabs, this.#publisherReaders]) tabs.delete(tab)
    this.#options.free(this.#bytesPerHolder)
    for (const [piece, lease] of this.#mirrorLeases) if (lease.tab === tab) this.#deleteLease(piece)
    return true
  }

  /** Returns up to `count` tabs for `requester` to connect to. */
  selectPeers(requester: TabId, count: number, exclude: readonly TabId[]): TabId[] {
    const excludedTabs = new Set([requester, ...exclude])
    const isEligible = (holder: HolderState) => !excludedTabs.has(holder.tab) && !this.#isStale(holder)
    const seed = count > 0 && exclude.length === 0 ? this.#selectSeed(requester, isEligible) : undefined
    const others = this.#holders
      .sample(CANDIDATES_PER_PEER * count, (holder) => holder !== seed && isEligible(holder))
      .sort((a, b) => a.referralCount - b.referralCount)
    const selected = (seed ? [seed, ...others] : others).slice(0, count)
    for (const holder of selected) holder.referralCount++
    const requesterState = this.#holders.get(requester)
    if (requesterState) requesterState.referralCount += selected.length
    return selected.map(({ tab }) => tab)
  }

  /** Returns holders of each piece. With `lease`, also leases those that no reader holds for a fetch from the mirror. */
  locatePieces(
    requester: TabId,
    pieces: PieceIndex[],
    lease: boolean,
    nowMs: Milliseconds,
  ): TrackerResponses['locatePieces'] {
    const holders = pieces.map((piece) => this.#sampleHolders(piece, requester))
    const isReading = (tab: TabId) => this.#holders.get(tab)?.isReading
    const unpropagatedPieces = pieces.filter(
      (piece, index) => piece < this.#options.pieceCount && !holders[index]?.some(isReading),
    )
    return { holders, leased: lease ? this.#leasePieces(requester, unpropagatedPieces, nowMs) : [] }
  }

  listHolders(): HolderReport[] {
    return this.#holders.values().map((holder) => ({
      tab: holder.tab,
      pieces: holder.pieces.size,
      reading: holder.isReading,
      complete: holder.isComplete && !this.#isStale(holder),
    }))
  }

  /** Frees all the memory that the index has allocated. */
  dispose(): void {
    const holderBytes = this.#holders.size * this.#bytesPerHolder
    this.#options.free(this.#baseBytes + holderBytes + this.#mirrorLeases.size * LEASE_BYTES)
  }

  get #baseBytes(): number {
    return 2 * HOLDER_BYTES + Uint16Array.BYTES_PER_ELEMENT * this.#options.pieceCount
  }

  get #bytesPerHolder(): number {
    return HOLDER_BYTES + Math.ceil(this.#options.pieceCount / 8)
  }

  #decodePieceSet(pieces: PieceIndex[] | string): Iterable<PieceIndex> {
    return typeof pieces === 'string'
      ? Bitfield.fromBytes(this.#options.pieceCount, fromBase64(pieces))
      : pieces
  }

  #addHolder(tab: TabId): HolderState {
    this.#options.allocate(this.#bytesPerHolder)
    const holder: HolderState = {
      tab,
      store: getStoreId(tab),
      pieces: new Bitfield(this.#options.pieceCount),
      isReading: false,
      isComplete: false,
      epoch: 0,
      referralCount: 0,
    }
    this.#holders.add(tab, holder)
    if (holder.store === this.#options.publisher) this.#publisherTabs.add(tab, holder)
    this.#updateTotals(holder, 1)
    return holder
  }

  #isStale({ store, epoch }: HolderState): boolean {
    return this.#epoch === Infinity || (store !== this.#options.publisher && epoch < this.#epoch)
  }

  /** Adds `holder` to the totals, or with `sign` -1 subtracts it before it changes. */
  #updateTotals(holder: HolderState, sign: 1 | -1): void {
    if (holder.isReading) this.#readerCount += sign
    if (this.#isStale(holder)) this.#staleTabCount += sign
    else if (holder.isComplete) {
      const tabCount = (this.#completeTabCountByStore.get(holder.store) ?? 0) + sign
      if (tabCount > 0) this.#completeTabCountByStore.set(holder.store, tabCount)
      else this.#completeTabCountByStore.delete(holder.store)
    }
  }

  #updateCopyCount(piece: PieceIndex, sign: 1 | -1): void {
    this.#copyCounts[piece] = (this.#copyCounts[piece] ?? 0) + sign
  }

  /** Returns a tab with a complete copy, unless that would refer many readers to a few tabs. */
  #selectSeed(requester: TabId, isEligible: (holder: HolderState) => boolean): HolderState | undefined {
    const isSeed = (holder: HolderState) => holder.isComplete && isEligible(holder)
    if (this.#publisherReaders.size < MAX_PUBLISHER_READERS) {
      const publisher =
        this.#publisherTabs.sample(1, isSeed)[0] ?? this.#publisherTabs.sample(1, isEligible)[0]
      if (publisher && this.#holders.get(requester)?.isReading) this.#publisherReaders.add(requester)
      if (publisher) return publisher
    }
    const minSeedCount =
      this.#readerCount < SMALL_SWARM_READERS ? 1 : this.#readerCount / MAX_PUBLISHER_READERS
    return this.#completeTabCountByStore.size >= minSeedCount ? this.#holders.sample(1, isSeed)[0] : undefined
  }

  #sampleHolders(piece: PieceIndex, requester: TabId): TabId[] {
    const { publisher, random } = this.#options
    const hasPiece = (holder: HolderState) =>
      holder.pieces.has(piece) && holder.tab !== requester && !this.#isStale(holder)
    const isExecutorWithPiece = (holder: HolderState) => hasPiece(holder) && holder.store !== publisher
    const publisherTabs = this.#publisherTabs.sample(MAX_HOLDERS_PER_PIECE, hasPiece)
    const count = Math.min(MAX_HOLDERS_PER_PIECE, (this.#copyCounts[piece] ?? 0) - publisherTabs.length)
    const probed = this.#holders.sample(count, isExecutorWithPiece, MAX_PROBES)
    const holders = probed.length > 0 ? probed : this.#holders.sample(Math.min(count, 1), isExecutorWithPiece)
    for (const holder of publisherTabs) holders.splice(drawInteger(random, holders.length + 1), 0, holder)
    return holders.map(({ tab }) => tab)
  }

  #deleteLease(piece: PieceIndex): void {
    this.#mirrorLeases.delete(piece)
    this.#options.free(LEASE_BYTES)
  }

  /** Returns those of `pieces` that are now leased to `tab`. */
  #leasePieces(tab: TabId, pieces: PieceIndex[], nowMs: Milliseconds): PieceIndex[] {
    for (const [piece, { expiresAtMs }] of this.#mirrorLeases) {
      if (expiresAtMs > nowMs) break
      this.#deleteLease(piece)
    }
    const lease = { tab, expiresAtMs: nowMs + MIRROR_LEASE_MS }
    for (const piece of pieces) {
      if (this.#mirrorLeases.has(piece)) continue
      this.#options.allocate(LEASE_BYTES)
      this.#mirrorLeases.set(piece, lease)
    }
    return pieces.filter((piece) => this.#mirrorLeases.get(piece)?.tab === tab)
  }
}
