import { GiB, KiB, MiB } from './units.ts'

/** Tabs and the tracker connect only if their versions are equal. */
export const PROTOCOL_VERSION = 2

/** Input that exceeds a limit is rejected early, with the limit in the error message. */
export const LIMITS = {
  broadcastBytes: 64 * GiB,
  pieces: 262_144,
  /** The maximum length of a piece. `pieceSize`, the mean length, may be up to a quarter of it. */
  pieceBytes: 16 * MiB,
  structuredBytes: 512 * MiB,
  /** Distinct objects and arrays in a structured value. */
  structuredObjects: 2 ** 24,
  /** Array items, property values, and keys and values of collections, in the whole of a structured value. */
  structuredItems: 100_000_000,
  nesting: 500,
  files: 100_000,
  pathCharacters: 1024,
  nameCharacters: 1024,
  labelCharacters: 128,
  urlCharacters: 4096,
  metaBytes: 8 * KiB,
  /** A payload up to this size is stored inline in its record. */
  inlinePayloadBytes: 2 * KiB,
  manifestPieces: 256,
  statementBytes: 64 * KiB,
  tabsPerRoom: 5000,
  broadcastsPerRoom: 10_000,
  tombstonesPerRoom: 20_000,
} as const
