/** Pure functions from a `DiskIndex` to the batch that a transaction should commit. */
import {
  type BroadcastId,
  type Bytes,
  concatBytes,
  encodeMessagePack,
  KiB,
  MiB,
  type Piece,
  type PieceHash,
} from '#protocol'
import type { DiskIndex, Pack } from './disk-index.ts'
import {
  type BroadcastEntry,
  createPackName,
  createReferenceEntryKey,
  getBroadcastEntryKey,
  getPackEntryKey,
  type PackEntry,
} from './entries.ts'
import type { WriteBatch } from './storage-backend.ts'

/** A backend's cost is mostly per value, not per byte, but reading one piece reads its entire pack. */
export const MAX_PACK_BYTES = 512 * KiB
/** Pieces written in payload order are mostly read in that order, so a few large ones may share a larger pack. */
const SEQUENTIAL_PACK_LIMITS = { pieceCount: 8, bytes: 2 * MiB }
/** Bounds a pack's entry when pieces deflate to a few bytes each. */
const MAX_PACK_PIECES = 1024

/** Pieces to store and reference for one broadcast. */
export interface WriteRequest {
  readonly id: BroadcastId
  readonly hashes: readonly PieceHash[]
  /** Whether `hashes` is in payload order. */
  readonly isSequential: boolean
  /** Returns the piece if it is in memory. Not called for a piece that is already stored. */
  getPiece(hash: PieceHash): Piece | undefined
  /** Returns the broadcast's new entry, or `storedEntry` itself to leave it unchanged. */
  updateEntry(storedEntry: BroadcastEntry | undefined): BroadcastEntry
}

export class WriteBatchBuilder implements WriteBatch {
  readonly entries = new Map<string, Bytes | undefined>()
  readonly packs = new Map<string, Bytes | undefined>()

  addPieces(pieces: Iterable<Piece>, isSequential = false): this {
    let packPieces: Piece[] = []
    let packBytes = 0
    for (const piece of pieces) {
      const allowsLargePack = isSequential && packPieces.length < SEQUENTIAL_PACK_LIMITS.pieceCount
      const maxBytes = allowsLargePack ? SEQUENTIAL_PACK_LIMITS.bytes : MAX_PACK_BYTES
      if (packBytes + piece.bytes.length > maxBytes || packPieces.length === MAX_PACK_PIECES) {
        this.#addPack(packPieces)
        packPieces = []
        packBytes = 0
      }
      packPieces.push(piece)
      packBytes += piece.bytes.length
    }
    this.#addPack(packPieces)
    return this
  }

  deletePacks(packs: Iterable<Pack>): this {
    for (const { name } of packs) {
      this.entries.set(getPackEntryKey(name), undefined)
      this.packs.set(name, undefined)
    }
    return this
  }

  deleteBroadcasts(index: DiskIndex, ids: Iterable<BroadcastId>): this {
    for (const id of ids) {
      if (index.broadcasts.has(id)) this.entries.set(getBroadcastEntryKey(id), undefined)
      for (const key of index.getReferenceKeys(id)) this.entries.set(key, undefined)
    }
    return this
  }

  #addPack(pieces: readonly Piece[]): void {
    const [first, second] = pieces
    if (!first) return
    const name = createPackName()
    const entry: PackEntry = pieces.map(({ hash, length, bytes, deflated }) => [
      hash,
      length,
      bytes.length,
      deflated,
    ])
    this.entries.set(getPackEntryKey(name), encodeMessagePack(entry))
    this.packs.set(name, second ? concatBytes(pieces.map(({ bytes }) => bytes)) : first.bytes)
  }
}

/** Stores and references the pieces that fit in `freeBytes`. `shortfallBytes` is positive if some do not. */
export function planWrites(
  index: DiskIndex,
  requests: readonly WriteRequest[],
  freeBytes: number,
): { batch: WriteBatch; shortfallBytes: number } {
  const batch = new WriteBatchBuilder()
  const newPieces = new Map<PieceHash, Piece>()
  let requiredBytes = 0
  for (const { id, hashes, getPiece, updateEntry } of requests) {
    const storableHashes = hashes.filter((hash) => {
      if (index.getLocation(hash) || newPieces.has(hash)) return true
      const piece = getPiece(hash)
      requiredBytes += piece?.bytes.length ?? 0
      if (piece && requiredBytes <= freeBytes) newPieces.set(hash, piece)
      return newPieces.has(hash)
    })
    const referencedHashes = index.getReferencedHashes(id)
    const newReferences = storableHashes.filter((hash) => !referencedHashes.has(hash))
    const storedEntry = index.broadcasts.get(id)
    if (!storedEntry && storableHashes.length === 0) continue
    if (newReferences.length > 0)
      batch.entries.set(createReferenceEntryKey(id), encodeMessagePack(newReferences))
    const entry = updateEntry(storedEntry)
    if (entry !== storedEntry) batch.entries.set(getBroadcastEntryKey(id), encodeMessagePack(entry))
  }
  const isSequential = requests.some((request) => request.isSequential)
  batch.addPieces(newPieces.values(), isSequential)
  return { batch, shortfallBytes: Math.max(0, requiredBytes - freeBytes) }
}

/**
 * Returns the least recently used broadcasts whose deletion frees `requiredBytes`, or as much as can be freed.
 * Excludes those that are pinned, uncommitted or protected, and those whose deletion would free no piece.
 */
export function selectEvictionVictims(
  index: DiskIndex,
  requiredBytes: number,
  isProtected: (id: BroadcastId) => boolean,
): BroadcastId[] {
  const getLastUseMs = (id: BroadcastId): number => index.broadcasts.get(id)?.usedAt ?? 0
  const candidateIds = [...index.getReferencingIds()]
    .filter((id) => !isPinnedOrUncommitted(index.broadcasts.get(id)) && !isProtected(id))
    .sort((a, b) => getLastUseMs(a) - getLastUseMs(b))
  const remainingReferences = new Map<PieceHash, number>()
  const selectedIds: BroadcastId[] = []
  let freedBytes = 0
  for (const id of candidateIds) {
    if (freedBytes >= requiredBytes) break
    selectedIds.push(id)
    for (const hash of index.getReferencedHashes(id)) {
      const referenceCount = (remainingReferences.get(hash) ?? index.getReferenceCount(hash)) - 1
      remainingReferences.set(hash, referenceCount)
      if (referenceCount === 0) freedBytes += index.getLocation(hash)?.storedBytes ?? 0
    }
  }
  return selectedIds.filter((id) =>
    [...index.getReferencedHashes(id)].some((hash) => remainingReferences.get(hash) === 0),
  )
}

/** Returns the pieces that no eviction can delete. */
export function getProtectedHashes(
  index: DiskIndex,
  isProtected: (id: BroadcastId) => boolean,
): Set<PieceHash> {
  const ids = [...index.getReferencingIds()].filter(
    (id) => isPinnedOrUncommitted(index.broadcasts.get(id)) || isProtected(id),
  )
  return new Set(ids.flatMap((id) => [...index.getReferencedHashes(id)]))
}

export function isPinnedOrUncommitted(entry: BroadcastEntry | undefined): boolean {
  return entry !== undefined && (entry.record === null || entry.pins.length > 0)
}
