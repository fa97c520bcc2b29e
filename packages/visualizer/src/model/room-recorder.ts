import type { Broadcast, RoomEvent } from 'tabcast'
import { applyEvent } from './apply-event.ts'
import { Recording } from './recording.ts'
import { createSwarmSnapshot, type SwarmSnapshot } from './swarm-snapshot.ts'

export type RecordedBroadcast = Pick<Broadcast, 'id' | 'pieceCount' | 'publisher'>

/** The most recently used broadcasts are recorded, and the first few of those keep their events for replay. */
const MAX_RECORDINGS = 64
const MAX_REPLAYABLE_RECORDINGS = 4
const MAX_EARLY_EVENTS = 10_000

/** Routes a room's telemetry to a recording for each broadcast. */
export class RoomRecorder {
  /** The tabs and their links, without a broadcast. */
  readonly room: SwarmSnapshot = createSwarmSnapshot(0, '')
  /** Ordered from least to most recently used. */
  readonly #recordings = new Map<string, Recording>()
  /** Events that arrived before their broadcast's record. */
  #earlyEvents: (RoomEvent & { id: string })[] = []

  add(event: RoomEvent): void {
    if (!('id' in event)) {
      applyEvent(this.room, event)
      for (const recording of this.#recordings.values()) recording.add(event)
      return
    }
    const recording = this.#recordings.get(event.id)
    if (recording) recording.add(event)
    else if (this.#earlyEvents.push(event) > 2 * MAX_EARLY_EVENTS)
      this.#earlyEvents.splice(0, MAX_EARLY_EVENTS)
  }

  has(id: string): boolean {
    return this.#recordings.has(id)
  }

  /** Returns the recording of `broadcast`, starting one if needed, and marks it as most recently used. */
  track(broadcast: RecordedBroadcast): Recording {
    const recording = this.#recordings.get(broadcast.id) ?? this.#startRecording(broadcast)
    this.#recordings.delete(broadcast.id)
    this.#recordings.set(broadcast.id, recording)
    for (const id of [...this.#recordings.keys()].slice(0, -MAX_RECORDINGS)) this.deleteRecording(id)
    for (const old of [...this.#recordings.values()].slice(0, -MAX_REPLAYABLE_RECORDINGS))
      old.dropOldestEvents(0)
    return recording
  }

  deleteRecording(id: string): void {
    this.#recordings.delete(id)
  }

  /** Adds the `left` events that were missed, for every present tab that is not in `tabs`. */
  recordDepartures(tabs: ReadonlySet<string>, timestampMs: number): void {
    for (const { tab, isPresent } of this.room.rows) {
      if (isPresent && !tabs.has(tab)) this.add({ type: 'left', tab, at: timestampMs })
    }
  }

  #startRecording({ id, pieceCount, publisher }: RecordedBroadcast): Recording {
    const recording = new Recording(pieceCount, publisher)
    for (const { tab, label, uploadLimit, links } of this.room.rows.filter((row) => row.isPresent)) {
      recording.add({
        type: 'tab',
        tab,
        at: 0,
        label,
        uploadBytesPerSecond: uploadLimit,
        driver: false,
        snapshot: false,
      })
      for (const [peer, state] of links) recording.add({ type: 'link', tab, at: 0, peer, state })
    }
    for (const event of this.#earlyEvents) if (event.id === id) recording.add(event)
    this.#earlyEvents = this.#earlyEvents.filter((event) => event.id !== id)
    return recording
  }
}
