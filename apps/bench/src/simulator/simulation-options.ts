import type { Milliseconds, PieceIndex, StrategyName } from '#protocol'

/** How a tab violates the protocol. It runs the real scheduler, whose commands are then altered. */
export type FaultMode =
  /** Downloads pieces and announces none. */
  | 'omits-have'
  /** Announces its pieces and uploads none. */
  | 'omits-uploads'
  /** Claims to have every piece and uploads none. */
  | 'false-bitfield'
  /** Uploads pieces that fail their hash check. */
  | 'corrupt-pieces'
  /** Requests every piece repeatedly. */
  | 'request-flood'

export interface SimulatedTabOptions {
  uplinkMbps?: number
  joinsAtMs?: Milliseconds
  /** It stops responding, without closing its links. */
  crashesAtMs?: Milliseconds
  fault?: FaultMode
  /** The payload pieces that it starts with, counted from 0. */
  initialPieces?: PieceIndex[]
  /** The payload pieces that it reads. Default: all. */
  requiredPieces?: PieceIndex[]
  /** It prioritizes the next pieces in order. */
  isStreaming?: boolean
  /** It reads as `createFetch` does: a stream with a read-ahead window that keeps pace with the mirror. */
  isMirrorPaced?: boolean
  /** It has no direct route to any tab. */
  isRelayed?: boolean
}

export interface SimulationOptions {
  readers: number | SimulatedTabOptions[]
  /** The size of one broadcast, or of each of several that every reader reads at once. */
  payloadBytes: number | number[]
  uplinkMbps: number
  roundTripMs: Milliseconds
  sourceMbps?: number
  sourceCrashesAtMs?: Milliseconds
  /**
   * The broadcasts have an HTTP mirror, which fails every request before `availableAtMs`. `mbps` is its total rate,
   * or with `isPerTab` the rate to each tab, as with a CDN.
   */
  mirror?: { mbps: number; availableAtMs?: Milliseconds; isPerTab?: boolean }
  trackerCrashesAtMs?: Milliseconds
  /** The mean. Default: what a publisher would choose. */
  pieceBytes?: number
  strategy?: StrategyName
  /** Timers fire only on whole seconds, as in hidden tabs. */
  isHidden?: boolean
  seed?: number
}
