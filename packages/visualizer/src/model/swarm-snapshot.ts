/** The state of one broadcast across a room. It is plain data, so that a replay can start from a clone. */
import type { Waiting } from 'tabcast'

/** The state of one piece in one tab. */
export const CellState = { missing: 0, inFlight: 1, memory: 2, disk: 3, rejected: 4 } as const
export type CellState = (typeof CellState)[keyof typeof CellState]

/** Sources of a piece that are not row indexes. */
export const UNKNOWN_SOURCE = -1
export const MIRROR_SOURCE = -2

/** A row's progress is timed at this many equal steps. */
export const PROGRESS_STEPS = 100

/** One tab's state. A tab that reloads gets its row back. */
export interface PeerRow {
  readonly index: number
  readonly isPublisher: boolean
  tab: string
  label: string
  isPresent: boolean
  /** The current upload limit in bytes per second, or `null` for none. */
  uploadLimit: number | null
  /** `uploadLimit` at the tab's last transfer. */
  transferUploadLimit: number | null
  /** Keyed by the peer's tab id. */
  readonly links: Map<string, 'direct' | 'relayed'>
  waiting: Waiting | null
  /** A `CellState` for each piece. */
  readonly cells: Uint8Array
  /** For each piece, the index of the row that sent it, or `UNKNOWN_SOURCE` or `MIRROR_SOURCE`. */
  readonly sources: Int16Array
  /** The id of the sending tab, keyed by the index of each piece in flight. */
  readonly inFlightSenders: Map<number, string>
  /** The sources of the corrupt copies that the tab received, keyed by piece index. */
  readonly corruptSources: Map<number, Set<number>>
  /** 0 while the tab is absent. */
  localPieceCount: number
  /** `localPieceCount` when the tab last left. */
  departurePieceCount: number
  receivedPieceCount: number
  reusedBytes: number
  /** The number of corrupt pieces that the tab sent. */
  corruptPieceCount: number
  /** Whether the tab had pieces before its read was observed to start. */
  wasStartMissed: boolean
  lastSampleAtMs: number
  startedAtMs: number | undefined
  /** The time from `startedAtMs` to each progress step, beginning with step 1. */
  stepTimesMs: number[]
}

/** A piece that crossed a link, between two row indexes. */
export interface TransferSample {
  readonly timestampMs: number
  readonly from: number
  readonly to: number
  readonly isRejected: boolean
}

export interface TransferTotals {
  /** The size of all verified pieces, as transferred and decoded. */
  wireBytes: number
  rawBytes: number
  /** The wire bytes that the publisher sent, duplicates included. */
  publisherBytes: number
  /** 1 for each piece that was transferred at least once. The next two fields count each such piece once. */
  readonly seenPieces: Uint8Array
  seenPieceCount: number
  seenWireBytes: number
}

export interface SwarmSnapshot {
  readonly pieceCount: number
  readonly publisherStoreId: string
  readonly rows: PeerRow[]
  readonly rowByTab: Map<string, PeerRow>
  /** For each piece, the number of connected tabs that have it. */
  readonly copies: Uint16Array
  /** A rate-limited sample of the latest transfers. */
  transfers: TransferSample[]
  totals: TransferTotals
}

export function createSwarmSnapshot(pieceCount: number, publisherStoreId: string): SwarmSnapshot {
  return {
    pieceCount,
    publisherStoreId,
    rows: [],
    rowByTab: new Map(),
    copies: new Uint16Array(pieceCount),
    transfers: [],
    totals: createTotals(pieceCount),
  }
}

export function createTotals(pieceCount: number): TransferTotals {
  const seenPieces = new Uint8Array(pieceCount)
  return { wireBytes: 0, rawBytes: 0, publisherBytes: 0, seenPieces, seenPieceCount: 0, seenWireBytes: 0 }
}

/** A new tab id takes over the row of an absent tab with the same store. */
export function getOrCreateRow(swarm: SwarmSnapshot, tab: string): PeerRow {
  const existing = swarm.rowByTab.get(tab)
  if (existing) return existing
  const row =
    swarm.rows.find((row) => !row.isPresent && parseStoreId(row.tab) === parseStoreId(tab)) ??
    addRow(swarm, tab)
  swarm.rowByTab.delete(row.tab)
  swarm.rowByTab.set(tab, Object.assign(row, { tab, isPresent: true }))
  return row
}

export function isStored(cell: number | undefined): boolean {
  return cell === CellState.memory || cell === CellState.disk
}

/** Whether the tab is in the room, or left after it began to read. */
export function isParticipant(row: PeerRow): boolean {
  return row.isPresent || row.startedAtMs !== undefined
}

/** For an absent tab, the number of pieces that it had when it left. */
export function getLastKnownPieceCount(row: PeerRow): number {
  return row.isPresent ? row.localPieceCount : row.departurePieceCount
}

const collator = new Intl.Collator(undefined, { numeric: true })

/** Returns the publisher's row (or that of `ownTab`, with no broadcast), then the participants' by label. */
export function listVisibleRows(swarm: SwarmSnapshot, ownTab?: string): PeerRow[] {
  const getPriority = (row: PeerRow) => Number(swarm.pieceCount === 0 ? row.tab === ownTab : row.isPublisher)
  return swarm.rows
    .filter((row) => row.isPublisher || isParticipant(row))
    .sort((a, b) => getPriority(b) - getPriority(a) || collator.compare(a.label, b.label))
}

function addRow(swarm: SwarmSnapshot, tab: string): PeerRow {
  const row: PeerRow = {
    index: swarm.rows.length,
    isPublisher: parseStoreId(tab) === swarm.publisherStoreId,
    tab,
    label: '',
    isPresent: true,
    uploadLimit: null,
    transferUploadLimit: null,
    links: new Map(),
    waiting: null,
    cells: new Uint8Array(swarm.pieceCount),
    sources: new Int16Array(swarm.pieceCount).fill(UNKNOWN_SOURCE),
    inFlightSenders: new Map(),
    corruptSources: new Map(),
    localPieceCount: 0,
    departurePieceCount: 0,
    receivedPieceCount: 0,
    reusedBytes: 0,
    corruptPieceCount: 0,
    wasStartMissed: false,
    lastSampleAtMs: -Infinity,
    startedAtMs: undefined,
    stepTimesMs: [],
  }
  swarm.rows.push(row)
  return row
}

function parseStoreId(tab: string): string {
  return tab.slice(0, tab.indexOf('.'))
}
