import { choosePieceSize } from '#pieces'
import type { PieceIndex, TabId } from '#protocol'
import { PieceLocationIndex, type RandomSource, type SwarmOptions } from '#scheduler'
import { SimulatedUplink } from './simulated-uplink.ts'
import type { SimulationOptions } from './simulation-options.ts'
import { VirtualClock } from './virtual-clock.ts'

export const PUBLISHER_STORE = 'publisher'
/** A hash and a length. */
const MANIFEST_ROW_BYTES = 36
const MANIFEST_PIECE_BYTES = 4096

/** Mulberry32. */
export function createSeededRandom(seed: number): RandomSource {
  let state = seed
  return () => {
    state = (state + 0x6d2b79f5) | 0
    let mixed = Math.imul(state ^ (state >>> 15), state | 1)
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61)
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32
  }
}

export interface SimulatedBroadcast extends SwarmOptions {
  readonly pieceLengths: readonly number[]
  /** The tracker's own peer selection. */
  readonly locations: PieceLocationIndex
}

export function sumPieceLengths({ pieceLengths }: SimulatedBroadcast, pieces: PieceIndex[]): number {
  return pieces.reduce((sum, piece) => sum + (pieceLengths[piece] ?? 0), 0)
}

/** What the tabs of one run share: the clock, the random source, the broadcasts, the tracker and the mirror. */
export class Simulation {
  readonly options: SimulationOptions
  readonly clock = new VirtualClock()
  readonly random: RandomSource
  readonly broadcasts: SimulatedBroadcast[]
  readonly mirrorUplinks = new Map<TabId | 'shared', SimulatedUplink>()
  trackerMessageCount = 0

  constructor(options: SimulationOptions) {
    this.options = options
    this.random = createSeededRandom(options.seed ?? 1)
    this.broadcasts = [options.payloadBytes]
      .flat()
      .map((bytes, index) => this.#createBroadcast(`b${index}`, bytes))
  }

  get isTrackerDown(): boolean {
    return this.clock.nowMs >= (this.options.trackerCrashesAtMs ?? Infinity)
  }

  getMirrorUplink(tab: TabId): SimulatedUplink | undefined {
    const { mirror } = this.options
    return (
      mirror &&
      this.mirrorUplinks.getOrInsertComputed(
        mirror.isPerTab ? tab : 'shared',
        () => new SimulatedUplink(this.clock, mirror.mbps),
      )
    )
  }

  #createBroadcast(id: string, payloadBytes: number): SimulatedBroadcast {
    const { pieceBytes = choosePieceSize(payloadBytes), strategy = 'mesh' } = this.options
    const payloadLengths = this.#drawPieceLengths(payloadBytes, pieceBytes)
    const manifestLengths = this.#drawPieceLengths(
      payloadLengths.length * MANIFEST_ROW_BYTES,
      MANIFEST_PIECE_BYTES,
    )
    const pieceLengths = manifestLengths.concat(payloadLengths)
    const shared = { publisher: PUBLISHER_STORE, pieceCount: pieceLengths.length }
    return {
      ...shared,
      id,
      strategy,
      pieceBytes,
      pieceLengths,
      manifestPieceCount: manifestLengths.length,
      hasMirror: this.options.mirror !== undefined,
      locations: new PieceLocationIndex({ ...shared, random: this.random, allocate() {}, free() {} }),
    }
  }

  /** The lengths vary as content-defined ones do, in complementary pairs so that their count is predictable. */
  #drawPieceLengths(totalBytes: number, meanBytes: number): number[] {
    const lengths: number[] = []
    let deviation = 0
    for (let remaining = totalBytes; remaining > 0; remaining -= lengths.at(-1) ?? remaining) {
      deviation = lengths.length % 2 === 0 ? Math.round((this.random() - 0.5) * meanBytes) : -deviation
      lengths.push(Math.min(remaining, meanBytes + deviation))
    }
    return lengths
  }
}
