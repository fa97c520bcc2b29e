import { type BroadcastId, type Bytes, decodeMessagePack, type PieceHash, type PieceRef } from '#protocol'
import {
  type BroadcastEntry,
  BroadcastEntrySchema,
  PackEntrySchema,
  ReferenceEntrySchema,
} from './entries.ts'
import type { Mutations } from './storage-backend.ts'

export interface PackLocation extends PieceRef {
  readonly pack: Pack
  readonly offset: number
  readonly storedBytes: number
  readonly deflated: boolean
}

export interface Pack {
  readonly name: string
  readonly locations: PackLocation[]
}

/** The pieces that one broadcast references, and the keys of the entries that list them. */
interface PieceReferences {
  readonly keys: Set<string>
  readonly hashes: Set<PieceHash>
}

const NO_HASHES: ReadonlySet<PieceHash> = new Set()

/** A backend's entries, decoded and indexed in memory, so that no lookup reads the disk. */
export class DiskIndex {
  readonly statements = new Map<string, Bytes>()
  readonly broadcasts = new Map<BroadcastId, BroadcastEntry>()
  /** Packs that may contain a piece that is no longer live. */
  readonly compactionCandidates = new Set<Pack>()
  readonly #packs = new Map<string, Pack>()
  readonly #locations = new Map<PieceHash, PackLocation>()
  readonly #references = new Map<BroadcastId, PieceReferences>()
  readonly #referenceCounts = new Map<PieceHash, number>()
  #packBytes = 0

  /** The total size of all packs. */
  get packBytes(): number {
    return this.#packBytes
  }

  getLocation(hash: PieceHash): PackLocation | undefined {
    return this.#locations.get(hash)
  }

  /** Returns whether the piece is stored and broadcast `id` references it. */
  hasPiece(id: BroadcastId, hash: PieceHash): boolean {
    return this.#locations.has(hash) && this.getReferencedHashes(id).has(hash)
  }

  getReferencingIds(): Iterable<BroadcastId> {
    return this.#references.keys()
  }

  getReferencedHashes(id: BroadcastId): ReadonlySet<PieceHash> {
    return this.#references.get(id)?.hashes ?? NO_HASHES
  }

  getReferenceKeys(id: BroadcastId): Iterable<string> {
    return this.#references.get(id)?.keys ?? []
  }

  getReferenceCount(hash: PieceHash): number {
    return this.#referenceCounts.get(hash) ?? 0
  }

  isLive(location: PackLocation): boolean {
    return this.#locations.get(location.hash) === location && this.#referenceCounts.has(location.hash)
  }

  /** Removes `location` from the index after a hash mismatch, and marks its pack for compaction. */
  markCorrupt(location: PackLocation): void {
    this.#locations.delete(location.hash)
    this.compactionCandidates.add(location.pack)
  }

  /** Returns the hashes that gained a pack or a reference, and those that lost one. */
  apply(mutations: Mutations): { addedHashes: PieceHash[]; removedHashes: PieceHash[] } {
    const added: PieceHash[][] = []
    const removed: PieceHash[][] = []
    // Deletions first: deleting one reference entry drops all of a broadcast's references, and it may have new ones.
    for (const [key, value] of mutations) if (!value) removed.push(this.#deleteEntry(key))
    for (const [key, value] of mutations) if (value) added.push(this.#setEntry(key, value))
    return { addedHashes: added.flat(), removedHashes: removed.flat() }
  }

  #setEntry(key: string, value: Bytes): PieceHash[] {
    const [kind, name = ''] = key.split('/')
    if (kind === 'pack') return this.#addPack(name, value)
    if (kind === 'claim') return this.#addReferences(name, key, value)
    if (kind === 'statement') this.statements.set(key, value)
    if (kind === 'copy') {
      const entry = decodeMessagePack(BroadcastEntrySchema, value)
      this.broadcasts.delete(name)
      if (entry) this.broadcasts.set(name, entry)
    }
    return []
  }

  #deleteEntry(key: string): PieceHash[] {
    const [kind, name = ''] = key.split('/')
    if (kind === 'pack') return this.#deletePack(name)
    if (kind === 'claim') return this.#deleteReferences(name, key)
    if (kind === 'statement') this.statements.delete(key)
    if (kind === 'copy') this.broadcasts.delete(name)
    return []
  }

  #addPack(name: string, value: Bytes): PieceHash[] {
    if (this.#packs.has(name)) return []
    const pack: Pack = { name, locations: [] }
    let offset = 0
    for (const [hash, length, storedBytes, deflated] of decodeMessagePack(PackEntrySchema, value) ?? []) {
      const location = { hash, length, pack, offset, storedBytes, deflated }
      pack.locations.push(location)
      offset += storedBytes
      // A piece is stored twice only if the older copy is corrupt and the disk was too full to compact its pack.
      const duplicate = this.#locations.get(hash)
      if (duplicate) this.compactionCandidates.add(duplicate.pack)
      if (!duplicate || duplicate.pack.name < name) this.#locations.set(hash, location)
    }
    this.#packs.set(name, pack)
    this.compactionCandidates.add(pack)
    this.#packBytes += offset
    return pack.locations.map(({ hash }) => hash)
  }

  #deletePack(name: string): PieceHash[] {
    const pack = this.#packs.get(name)
    if (!pack) return []
    this.#packs.delete(name)
    this.compactionCandidates.delete(pack)
    for (const location of pack.locations) {
      this.#packBytes -= location.storedBytes
      if (this.#locations.get(location.hash) === location) this.#locations.delete(location.hash)
    }
    return pack.locations.map(({ hash }) => hash)
  }

  #addReferences(id: BroadcastId, key: string, value: Bytes): PieceHash[] {
    const references = this.#references.get(id) ?? { keys: new Set(), hashes: new Set() }
    if (references.keys.has(key)) return []
    this.#references.set(id, references)
    references.keys.add(key)
    const hashes = decodeMessagePack(ReferenceEntrySchema, value) ?? []
    for (const hash of hashes) {
      if (!references.hashes.has(hash)) this.#referenceCounts.set(hash, this.getReferenceCount(hash) + 1)
      references.hashes.add(hash)
    }
    return hashes
  }

  #deleteReferences(id: BroadcastId, key: string): PieceHash[] {
    const references = this.#references.get(id)
    if (!references?.keys.has(key)) return []
    this.#references.delete(id)
    for (const hash of references.hashes) {
      const referenceCount = this.getReferenceCount(hash) - 1
      const pack = this.getLocation(hash)?.pack
      if (referenceCount > 0) this.#referenceCounts.set(hash, referenceCount)
      else this.#referenceCounts.delete(hash)
      if (referenceCount === 0 && pack) this.compactionCandidates.add(pack)
    }
    return [...references.hashes]
  }
}
