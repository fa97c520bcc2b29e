import type { Impairment } from '#harness'
import type { ImplementationName } from './implementations.ts'
import type { TabConfig } from './page/adapter.ts'
import type { Target } from './targets.ts'

export type PayloadSpec =
  /** Random bytes in the page's memory; with `fileCount`, a folder of that many files. */
  | { kind: 'random'; bytes: number; fileCount?: number }
  /** A file of random bytes on disk. */
  | { kind: 'file'; bytes: number }
  /** A file or a flat directory of an npm package. */
  | { kind: 'package'; spec: string; path: string }

export interface BenchmarkScenario extends Pick<TabConfig, 'readMode' | 'uploadBytesPerSecond' | 'isHidden'> {
  name: string
  summary: string
  implementations: ImplementationName[]
  targets: Target[]
  /** Default: 5. */
  runCount?: number
  /** WebTorrent's fastest piece length in this scenario, found with `--sweep`. */
  tunedPieceBytes?: number

  payload: PayloadSpec
  /** Delivered to the same tabs under the same name before the measurement. */
  previousPayload?: PayloadSpec
  /** Splits a random payload into this many broadcasts. */
  broadcastCount?: number
  /** Publishes, delivers and destroys one broadcast at a time. Default: all are read concurrently. */
  isSequential?: boolean

  /** With 0, the time to publish is measured. */
  readerCount: number
  /** The readers' uplinks, assigned round-robin. Default: unshaped. */
  readerMbps?: number[]
  sourceMbps?: number
  /** A bottleneck shared by all traffic. */
  sharedMbps?: number
  /** Applied to each reader's link. */
  impairment?: Impairment
  blocksUdp?: boolean

  /**
   * By default the timer starts before the readers connect to the tracker. With `'publishing'` it starts before the
   * source publishes; with `'connected'` likewise, but the readers are already connected and waiting.
   */
  timerStart?: 'publishing' | 'connected'
  /** Readers start at this interval, and each is timed from its own start. */
  arrivalIntervalMs?: number
  /** At T / 2, this many readers are killed and as many join. */
  churnCount?: number
  /** This many readers announce their pieces and never send one. */
  freeRiderCount?: number
  /** The page is not a secure context. */
  usesPlainHttp?: boolean
  /** An additional tab shows the visualizer. */
  hasObserver?: boolean
  samplesMemory?: boolean
  /** The readers are a site's visitors, and use `createFetch`. `copies` then counts what the CDN sends. */
  cdn?: {
    /** The rate to each visitor. */
    mbps: number
    /** Default: the publisher leaves before the visitors arrive. */
    keepsPublisher?: boolean
    isTrackerDown?: boolean
  }
}

const BYTES_PER_MEGABIT = 1e6 / 8

export const getReaderMbps = ({ readerMbps }: BenchmarkScenario, readerIndex: number): number | undefined =>
  readerMbps?.[readerIndex % readerMbps.length]

/** T, the minimum distribution time (Kumar and Ross). `undefined` for an unshaped network. */
export function computeLowerBoundSeconds(
  scenario: BenchmarkScenario,
  payloadBytes: number,
): number | undefined {
  const { readerCount, sourceMbps, sharedMbps = Infinity, freeRiderCount = 0 } = scenario
  const getUploadRate = (mbps = Infinity) =>
    Math.min(mbps * BYTES_PER_MEGABIT, scenario.uploadBytesPerSecond ?? Infinity)
  let totalUploadRate = getUploadRate(sourceMbps)
  for (let index = freeRiderCount; index < readerCount; index++)
    totalUploadRate += getUploadRate(getReaderMbps(scenario, index))
  const networkRate = Math.min(totalUploadRate, sharedMbps * BYTES_PER_MEGABIT)
  return (
    Math.max(payloadBytes / getUploadRate(sourceMbps), (readerCount * payloadBytes) / networkRate) ||
    undefined
  )
}
