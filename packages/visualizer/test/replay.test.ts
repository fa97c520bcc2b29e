import { expect, test } from 'vitest'
import { Playhead } from '../src/model/playhead.ts'
import { Recording } from '../src/model/recording.ts'
import { RoomRecorder } from '../src/model/room-recorder.ts'
import {
  createPiecesEvent,
  createTabEvent,
  createTransferEvent,
  EXCHANGE_EVENTS,
  PUBLISHER,
} from './events.ts'

function createRecording(events, maxEvents) {
  const recording = new Recording(2, 'p', maxEvents)
  for (const event of events) recording.add(event)
  return recording
}

const getCopiesAt = (replay, positionMs) => [...replay.seek(positionMs).swarm.copies]

test('a replay seeks in both directions, in timestamp order', () => {
  const replay = createRecording([
    ...EXCHANGE_EVENTS.slice(0, 6),
    ...EXCHANGE_EVENTS.slice(6).reverse(),
  ]).createReplay()
  expect([0, 1000, 3000, 2000, 999].map((ms) => getCopiesAt(replay, ms))).toEqual([
    [1, 1],
    [2, 1],
    [3, 3],
    [3, 2],
    [1, 1],
  ])
})

test('an idle hour takes one second of the replay', () => {
  const late = createRecording([...EXCHANGE_EVENTS, createTransferEvent('c.1', 0, 'a.1', 3_600_000)])
  expect(late.createReplay().durationMs).toBe(
    createRecording(EXCHANGE_EVENTS).createReplay().durationMs + 1000,
  )
})

test('a recording that outgrows its budget starts later and ends the same', () => {
  const recording = createRecording(EXCHANGE_EVENTS, 2)
  const replay = recording.createReplay()
  expect(getCopiesAt(replay, 0)).not.toEqual([1, 1])
  expect(replay.seek(replay.durationMs).swarm).toEqual(recording.live)
})

test('a replay does not advance while paused, and goes live at its end', () => {
  const playhead = new Playhead(createRecording(EXCHANGE_EVENTS))
  playhead.play(100)
  expect(playhead.advance(1100).timestampMs).toBe(2000)
  playhead.pause()
  expect(playhead.advance(9000).timestampMs).toBe(2000)
  playhead.play(9000)
  expect(playhead.advance(20_000)).toBeUndefined()
  expect(playhead.mode).toBe('live')
})

test('a recording starts with the tabs and the events that came before its record', () => {
  const recorder = new RoomRecorder()
  for (const event of [
    createTabEvent(PUBLISHER),
    createTabEvent('a.1'),
    createPiecesEvent(PUBLISHER, [0, 1]),
  ])
    recorder.add(event)
  const { live } = recorder.track({ id: 'b', pieceCount: 2, publisher: 'p' })
  expect(live.rows.map(({ label, localPieceCount }) => [label, localPieceCount])).toEqual([
    [PUBLISHER, 2],
    ['a.1', 0],
  ])

  recorder.recordDepartures(new Set(['a.1']), 0)
  expect([...live.copies]).toEqual([0, 0])
})

test('a name that is updated for hours does not grow the recorder', () => {
  const recorder = new RoomRecorder()
  const ids = Array.from({ length: 500 }, (_, version) => `v${version}`)
  for (const id of ids) recorder.track({ id, pieceCount: 2, publisher: 'p' })
  expect(ids.filter((id) => recorder.has(id))).toEqual(ids.slice(-64))
})

test('a replay starts with the publisher’s pieces, even if they were reported after the first read', () => {
  const events = EXCHANGE_EVENTS.map((event) => (event.type === 'pieces' ? { ...event, at: 1500 } : event))
  expect(getCopiesAt(createRecording(events).createReplay(), 0)).toEqual([1, 1])
})
