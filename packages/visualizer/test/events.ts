import { applyEvent } from '../src/model/apply-event.ts'
import { createSwarmSnapshot } from '../src/model/swarm-snapshot.ts'

export const PUBLISHER = 'p.1'

export const createTabEvent = (tab, uploadBytesPerSecond = null, at = 0) => ({
  type: 'tab',
  tab,
  at,
  label: tab,
  driver: false,
  uploadBytesPerSecond,
  snapshot: true,
})
export const createLeftEvent = (tab, at = 0) => ({ type: 'left', tab, at })
export const createReadEvent = (tab, at = 0, reading = true) => ({
  type: 'read',
  id: 'b',
  tab,
  at,
  reading,
  waiting: null,
})
export const createPiecesEvent = (tab, pieces, state = 'disk', at = 0) => ({
  type: 'pieces',
  id: 'b',
  tab,
  at,
  pieces,
  state,
})
export const createTransferEvent = (tab, piece, from, at = 0, state = 'verified') => ({
  type: 'transfer',
  id: 'b',
  tab,
  at,
  piece,
  from,
  state,
  wireBytes: 100,
  rawBytes: 250,
})

export function createSwarm(pieceCount, events) {
  const swarm = createSwarmSnapshot(pieceCount, 'p')
  for (const event of events) applyEvent(swarm, event)
  return swarm
}

/** The publisher sends one piece to each of two readers, who exchange them. Every upload limit is 100 B/s. */
export const EXCHANGE_EVENTS = [
  createTabEvent(PUBLISHER, 100),
  createPiecesEvent(PUBLISHER, [0, 1]),
  createTabEvent('a.1', 100),
  createTabEvent('b.1', 100),
  createReadEvent('a.1', 1000),
  createReadEvent('b.1', 1000),
  createTransferEvent('a.1', 0, PUBLISHER, 2000),
  createTransferEvent('b.1', 1, PUBLISHER, 3000),
  createTransferEvent('b.1', 0, 'a.1', 3000),
  createTransferEvent('a.1', 1, 'b.1', 4000),
]
