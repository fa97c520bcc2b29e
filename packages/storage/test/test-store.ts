import { createHash } from 'node:crypto'
import { expect } from 'vitest'
import { KiB, LIMITS, MiB } from '#protocol'
import { BlockManager } from '#storage'

export const SIGNED_RECORD = Uint8Array.of(1, 2, 3)
export const RECORD = { signed: SIGNED_RECORD, pieceCount: LIMITS.pieces }

// The default comparison, element by element, would take most of these tests' time.
expect.addEqualityTesters([
  (a, b) => (a instanceof Uint8Array && b instanceof Uint8Array ? Buffer.compare(a, b) === 0 : undefined),
])

const computeHash = (bytes) => createHash('sha256').update(bytes).digest('hex')

export function createPiece(seed, length = KiB) {
  const bytes = new Uint8Array(length).fill(seed)
  new DataView(bytes.buffer).setUint32(0, seed)
  return { hash: computeHash(bytes), length, bytes, deflated: false }
}

export const createPieces = (firstSeed, count, length = KiB) =>
  Array.from({ length: count }, (_, index) => createPiece(firstSeed + index, length))

export const flushMicrotasks = () => new Promise((resolve) => setImmediate(resolve))

export const listIds = async ({ blockManager }) =>
  (await blockManager.listBroadcasts()).map(({ id }) => id).sort()

/** Adds test methods to `stored`. Its piece list grows with the pieces that a test uses. */
function instrumentBroadcast(stored) {
  const { pieceTable } = stored
  const indexByHash = new Map()
  const reportedTiers = []
  const recordTier = (indexes, tier) => {
    for (const index of indexes) reportedTiers[index] = tier
  }
  pieceTable.listener = {
    onGained: (indexes) => recordTier(indexes, 'memory'),
    onLost: (indexes) => recordTier(indexes, 'missing'),
    onMoved: recordTier,
  }
  const declarePieces = (pieces) => {
    const newPieces = pieces.filter(({ hash }) => !indexByHash.has(hash))
    for (const { hash } of newPieces) indexByHash.set(hash, indexByHash.size)
    pieceTable.setPieces([...pieceTable.pieces, ...newPieces])
    return pieces
  }
  return Object.assign(stored, {
    putPiece: (piece) => stored.put(declarePieces([piece])),
    /** Returns the distinct tiers of `pieces`, and checks that the events agree with the piece table. */
    getTiers(pieces) {
      const indexes = pieces.map(({ hash }) => indexByHash.get(hash) ?? indexByHash.size)
      const tiers = indexes.map((index) => pieceTable.getTier(index))
      expect(indexes.map((index) => reportedTiers[index] ?? 'missing').join()).toBe(tiers.join())
      return [...new Set(tiers)].sort().join()
    },
    async lookUpTiers(pieces) {
      await stored.referencePieces(declarePieces(pieces))
      return this.getTiers(pieces)
    },
    async fill(pieces) {
      await this.lookUpTiers(pieces)
      for (const piece of pieces) await this.putPiece(piece)
      await stored.flush()
      return this
    },
  })
}

/** Opens a `BlockManager` on `storage`, as one tab would. */
export async function openTab(storage, options = {}) {
  const diskErrors = []
  const blockManager = await BlockManager.open(storage?.openBackend, {
    memoryBytes: 64 * MiB,
    diskBytes: Number.POSITIVE_INFINITY,
    verifyPiece: async ({ hash, bytes }) => (computeHash(bytes) === hash ? bytes : undefined),
    onDiskError: (message) => diskErrors.push(message),
    ...options,
  })
  const open = (id, level = 'memory-and-disk', epoch = 0) =>
    instrumentBroadcast(blockManager.openBroadcast({ id, ...RECORD }, level, epoch))
  const publish = async (id, pieces, level = 'memory-and-disk') => {
    const transaction = blockManager.beginPublish(id, level)
    try {
      for (const piece of pieces) await transaction.put([piece])
      ;(await transaction.commit(RECORD)).close()
    } finally {
      await transaction.abort()
    }
  }
  return { blockManager, diskErrors, open, publish }
}
