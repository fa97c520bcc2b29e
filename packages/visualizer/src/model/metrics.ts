import {
  getLastKnownPieceCount,
  isParticipant,
  type PeerRow,
  PROGRESS_STEPS,
  type SwarmSnapshot,
} from './swarm-snapshot.ts'

/** A value that the recorded events do not determine is `undefined`. */
export interface TransferMetrics {
  /** The tabs other than the publisher, including those that left after they began to read. */
  readerCount: number
  completeCount: number
  departedCount: number
  /** The longest time that any reader has taken so far. */
  elapsedMs?: number
  /** The minimum distribution time that the upload limits allow. */
  idealMs?: number
  /** The time for the publisher to send each reader its own copy. */
  singleServerMs?: number
  /** What the publisher sent, in units of the whole payload. */
  publisherCopies?: number
  /** This and `reusedBytes` are sums over `summedTabCount` tabs. */
  compressionSavedBytes?: number
  reusedBytes?: number
  summedTabCount: number
  /** `'late-start'`: a tab had pieces before it was observed. `'gap'`: events were lost, so sums are lower bounds. */
  coverage: 'complete' | 'late-start' | 'gap'
}

export function computeMetrics(swarm: SwarmSnapshot): TransferMetrics {
  const { totals, pieceCount } = swarm
  const readers = swarm.rows.filter((row) => !row.isPublisher && isParticipant(row))
  const recipients = readers.filter((row) => row.receivedPieceCount > 0 || row.reusedBytes > 0)
  const counts = {
    readerCount: readers.length,
    completeCount: readers.filter((row) => getLastKnownPieceCount(row) === pieceCount).length,
    departedCount: readers.filter((row) => !row.isPresent).length,
    summedTabCount: recipients.length,
  }
  if (readers.some((row) => row.wasStartMissed)) return { ...counts, coverage: 'late-start' }
  if (recipients.length === 0) return { ...counts, coverage: 'complete' }

  const publisher = swarm.rows.find((row) => row.isPublisher)
  const requiredBytes = estimateRequiredBytes(swarm, recipients)
  // The pieces that every reader reused never cross a link, but they are part of a copy.
  const copyBytes = requiredBytes + Math.min(...recipients.map((row) => row.reusedBytes))
  const publisherLimit = requiredBytes > 0 ? publisher?.transferUploadLimit : undefined
  const hasGap = readers.some((row) => row.reusedBytes === 0 && row.localPieceCount > row.receivedPieceCount)
  return {
    ...counts,
    elapsedMs: Math.max(...recipients.map((row) => row.stepTimesMs.at(-1) ?? 0)),
    idealMs: publisherLimit ? computeIdealTimeMs(requiredBytes, publisherLimit, recipients) : undefined,
    singleServerMs: publisherLimit ? (1000 * recipients.length * requiredBytes) / publisherLimit : undefined,
    publisherCopies: copyBytes > 0 ? totals.publisherBytes / copyBytes : undefined,
    compressionSavedBytes: Math.max(0, totals.rawBytes - totals.wireBytes),
    reusedBytes: recipients.reduce((sum, row) => sum + row.reusedBytes, 0),
    coverage: hasGap ? 'gap' : 'complete',
  }
}

/** The wire bytes that one reader must receive. Pieces that have not been transferred yet count at the mean size. */
function estimateRequiredBytes({ totals, pieceCount }: SwarmSnapshot, recipients: PeerRow[]): number {
  if (totals.seenPieceCount === 0) return 0
  const requiredPieceCounts = recipients.map((row) => {
    if (row.reusedBytes === 0) return pieceCount
    const isReading = row.isPresent && row.stepTimesMs.length < PROGRESS_STEPS
    return isReading ? pieceCount - row.localPieceCount + row.receivedPieceCount : 0
  })
  return (
    (totals.seenWireBytes / totals.seenPieceCount) * Math.max(totals.seenPieceCount, ...requiredPieceCounts)
  )
}

/** Kumar and Ross's bound: the publisher must send one copy, and all tabs together one for each reader. */
function computeIdealTimeMs(copyBytes: number, publisherLimit: number, readers: PeerRow[]): number {
  const totalLimit = readers.reduce((sum, row) => sum + (row.transferUploadLimit ?? Infinity), publisherLimit)
  return 1000 * Math.max(copyBytes / publisherLimit, (readers.length * copyBytes) / totalLimit)
}
