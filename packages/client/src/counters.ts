import type { Stats } from './api.ts'

/** The cumulative fields of `mesh.stats()`. */
export type TransferCounters = Pick<Stats, 'receivedBytes' | 'sentBytes' | 'reusedBytes' | 'rejectedPieces'>

export function createTransferCounters(): TransferCounters {
  return {
    receivedBytes: { direct: 0, relayed: 0, mirror: 0 },
    sentBytes: 0,
    reusedBytes: 0,
    rejectedPieces: 0,
  }
}
