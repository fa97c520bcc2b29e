import type { Milliseconds } from '#protocol'
import type { SwarmState } from '../state/swarm-state.ts'

/** Long enough for links to open and show their rate. */
const WARMUP_MS = 2000
const MAX_ETA_MS = 8000

/** Measures how fast peers have delivered since a read began. */
export class ThroughputEstimator {
  readonly #swarm: SwarmState
  #startedAtMs: Milliseconds = 0
  #pieceCount = 0

  constructor(swarm: SwarmState) {
    this.#swarm = swarm
  }

  restart(): void {
    this.#startedAtMs = this.#swarm.nowMs
    this.#pieceCount = 0
  }

  recordPieces(count: number): void {
    this.#pieceCount += count
  }

  /** Whether the missing pieces would take longer than `MAX_ETA_MS` at the measured rate. */
  isTooSlow(): boolean {
    const { deadline, missingPieces, nowMs } = this.#swarm
    if (!deadline.checkOrSchedule(this.#startedAtMs + WARMUP_MS)) return false
    return missingPieces.size * (nowMs - this.#startedAtMs) > this.#pieceCount * MAX_ETA_MS
  }
}
