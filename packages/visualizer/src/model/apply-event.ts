import type { RoomEvent } from 'tabcast'
import {
  CellState,
  createTotals,
  getOrCreateRow,
  isStored,
  MIRROR_SOURCE,
  type PeerRow,
  PROGRESS_STEPS,
  type SwarmSnapshot,
  UNKNOWN_SOURCE,
} from './swarm-snapshot.ts'

type PieceTransferEvent = Extract<RoomEvent, { type: 'transfer' }>

/** At a higher rate, markers would blur together and samples would be dropped before they are drawn. */
const MAX_SAMPLES_PER_SECOND = 400
const RETAINED_SAMPLES = 2 * MAX_SAMPLES_PER_SECOND

/** Updates `swarm` with `event`, which must concern the swarm's broadcast or no broadcast. */
export function applyEvent(swarm: SwarmSnapshot, event: RoomEvent): void {
  if (event.type === 'left' && !swarm.rowByTab.get(event.tab)?.isPresent) return
  const row = getOrCreateRow(swarm, event.tab)
  switch (event.type) {
    case 'tab':
      if (event.snapshot) clearCurrentState(swarm, row)
      row.isPresent = true
      row.label = event.label
      row.uploadLimit = event.uploadBytesPerSecond
      break
    case 'left':
      row.departurePieceCount = row.localPieceCount
      clearCurrentState(swarm, row)
      row.isPresent = false
      break
    case 'link':
      if (event.state === 'closed') {
        row.links.delete(event.peer)
        cancelInFlightPieces(swarm, row, event.peer)
      } else row.links.set(event.peer, event.state)
      break
    case 'read':
      row.waiting = event.reading ? event.waiting : null
      if (!event.reading) cancelInFlightPieces(swarm, row)
      else if (!row.isPublisher) row.startedAtMs ??= event.at
      break
    case 'pieces':
      for (const piece of event.pieces) setCell(swarm, row, piece, CellState[event.state])
      if (event.state !== 'missing') row.wasStartMissed ||= row.startedAtMs === undefined
      else if (row.localPieceCount === 0) resetHistory(swarm, row)
      break
    case 'transfer':
      if (event.piece < swarm.pieceCount) applyTransfer(swarm, row, event)
      break
    case 'reuse':
      row.reusedBytes += event.bytes
      break
  }
  recordProgressSteps(swarm, row, event.at)
}

function applyTransfer(swarm: SwarmSnapshot, row: PeerRow, event: PieceTransferEvent): void {
  const { piece, state } = event
  const isMissing = !isStored(row.cells[piece])
  row.startedAtMs ??= event.at
  if (state === 'in-flight') {
    if (!isMissing) return
    setCell(swarm, row, piece, CellState.inFlight)
    row.inFlightSenders.set(piece, event.from)
    return
  }

  const sender = swarm.rowByTab.get(event.from)
  const source = event.from === 'mirror' ? MIRROR_SOURCE : (sender?.index ?? UNKNOWN_SOURCE)
  if (sender) {
    if (sender.isPublisher) swarm.totals.publisherBytes += event.wireBytes
    sender.transferUploadLimit = sender.uploadLimit
    sampleTransfer(swarm, sender, row, event)
  }

  if (state === 'rejected') {
    row.corruptSources.set(piece, new Set(row.corruptSources.get(piece)).add(source))
    if (sender) sender.corruptPieceCount++
    if (isMissing) setCell(swarm, row, piece, CellState.rejected)
  } else if (state === 'verified') {
    if (isMissing) setCell(swarm, row, piece, CellState.memory)
    row.sources[piece] = source
    row.transferUploadLimit = row.uploadLimit
    row.receivedPieceCount++
    addToTotals(swarm, event)
  }
}

function sampleTransfer(
  swarm: SwarmSnapshot,
  sender: PeerRow,
  row: PeerRow,
  event: PieceTransferEvent,
): void {
  const isRejected = event.state === 'rejected'
  const minIntervalMs = (1000 * swarm.rows.length) / MAX_SAMPLES_PER_SECOND
  if (!isRejected && Math.abs(event.at - row.lastSampleAtMs) < minIntervalMs) return
  row.lastSampleAtMs = event.at
  swarm.transfers.push({ timestampMs: event.at, from: sender.index, to: row.index, isRejected })
  if (swarm.transfers.length > 2 * RETAINED_SAMPLES)
    swarm.transfers = swarm.transfers.slice(-RETAINED_SAMPLES)
}

function addToTotals({ totals }: SwarmSnapshot, { piece, wireBytes, rawBytes }: PieceTransferEvent): void {
  totals.wireBytes += wireBytes
  totals.rawBytes += rawBytes
  if (totals.seenPieces[piece]) return
  totals.seenPieces[piece] = 1
  totals.seenPieceCount++
  totals.seenWireBytes += wireBytes
}

function setCell(swarm: SwarmSnapshot, row: PeerRow, piece: number, cell: CellState): void {
  const copyCount = swarm.copies[piece]
  if (copyCount === undefined) return
  const previous = row.cells[piece]
  const delta = Number(isStored(cell)) - Number(isStored(previous))
  if (previous === CellState.inFlight) row.inFlightSenders.delete(piece)
  row.cells[piece] = cell
  row.localPieceCount += delta
  swarm.copies[piece] = copyCount + delta
}

/** Marks the pieces in flight from `peer`, or from any tab, as missing. */
function cancelInFlightPieces(swarm: SwarmSnapshot, row: PeerRow, peer?: string): void {
  for (const [piece, sender] of row.inFlightSenders) {
    if (peer === undefined || sender === peer) setCell(swarm, row, piece, CellState.missing)
  }
}

/** Clears the fields that a tab's snapshot reports, and keeps its history. */
function clearCurrentState(swarm: SwarmSnapshot, row: PeerRow): void {
  for (let piece = 0; piece < swarm.pieceCount; piece++) setCell(swarm, row, piece, CellState.missing)
  row.links.clear()
  row.waiting = null
}

/** Restarts the timing of a tab that dropped its copy. Once all have, as after an unpersist, the totals restart too. */
function resetHistory(swarm: SwarmSnapshot, row: PeerRow): void {
  Object.assign(row, {
    startedAtMs: undefined,
    stepTimesMs: [],
    receivedPieceCount: 0,
    reusedBytes: 0,
    wasStartMissed: false,
  })
  row.sources.fill(UNKNOWN_SOURCE)
  row.corruptSources.clear()
  if (swarm.rows.every((other) => other.isPublisher || other.localPieceCount === 0))
    swarm.totals = createTotals(swarm.pieceCount)
}

function recordProgressSteps(swarm: SwarmSnapshot, row: PeerRow, timestampMs: number): void {
  if (row.startedAtMs === undefined) return
  const stepCount = Math.floor((row.localPieceCount * PROGRESS_STEPS) / swarm.pieceCount)
  while (row.stepTimesMs.length < stepCount) row.stepTimesMs.push(Math.max(0, timestampMs - row.startedAtMs))
}
