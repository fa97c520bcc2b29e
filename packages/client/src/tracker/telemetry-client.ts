import { createNanoEvents } from 'nanoevents'
import * as v from 'valibot'
import {
  BroadcastIdSchema,
  CountSchema,
  decodeMessagePack,
  encodeMessagePack,
  fromBase64,
  type Keyring,
  type Logger,
  PieceIndexSchema,
  type ServerEvents,
  type TabId,
  TabIdSchema,
  toBase64,
} from '#protocol'
import type { RoomEvent, TabEvent } from '../room-events.ts'
import type { TrackerClient } from './tracker-client.ts'

const FLUSH_INTERVAL_MS = 200
// These two limits keep a batch below the tracker's maximum message size.
const MAX_BATCH_EVENTS = 1000
const MAX_BATCH_PIECES = 32_768

const id = BroadcastIdSchema

/** Events from other tabs are untrusted, and reach the application only if they match this schema. */
const TabEventSchema: v.GenericSchema<TabEvent> = v.variant('type', [
  v.object({
    type: v.literal('tab'),
    label: v.string(),
    driver: v.boolean(),
    uploadBytesPerSecond: v.nullable(v.number()),
    snapshot: v.boolean(),
  }),
  v.object({
    type: v.literal('link'),
    peer: TabIdSchema,
    state: v.picklist(['direct', 'relayed', 'closed']),
  }),
  v.object({
    type: v.literal('read'),
    id,
    reading: v.boolean(),
    waiting: v.nullable(v.picklist(['tracker', 'holders', 'links', 'pieces', 'mirror', 'disk'])),
  }),
  v.object({
    type: v.literal('pieces'),
    id,
    pieces: v.array(PieceIndexSchema),
    state: v.picklist(['missing', 'memory', 'disk']),
  }),
  v.object({
    type: v.literal('transfer'),
    id,
    piece: PieceIndexSchema,
    from: v.union([TabIdSchema, v.literal('mirror')]),
    state: v.picklist(['in-flight', 'verified', 'rejected', 'duplicate']),
    wireBytes: CountSchema,
    rawBytes: CountSchema,
  }),
  v.object({ type: v.literal('reuse'), id, bytes: CountSchema }),
])

const EventBatchSchema = v.array(v.tuple([v.pipe(v.number(), v.finite()), TabEventSchema]))

/** Sends this tab's events while any tab of the room subscribes, and receives all tabs' events while this one does. */
export class TelemetryClient {
  /** `snapshot`: a new subscriber needs the current state recorded as events. */
  readonly events = createNanoEvents<{ snapshot(): void }>()
  readonly #tabId: TabId
  readonly #keyring: Keyring
  readonly #tracker: TrackerClient
  readonly #logger: Logger
  readonly #listeners = new Set<{ listener: (events: RoomEvent[]) => void }>()
  #isEnabled = false
  #batch: [timestampMs: number, event: TabEvent][] = []
  #batchPieceCount = 0
  #flushTimer: ReturnType<typeof setTimeout> | undefined

  constructor(tabId: TabId, keyring: Keyring, tracker: TrackerClient, logger: Logger) {
    this.#logger = logger
    this.#tabId = tabId
    this.#keyring = keyring
    this.#tracker = tracker
    tracker.on('telemetryBatch', (batches) => this.#handleBatches(batches))
    tracker.on('telemetryEnabled', (isEnabled) => {
      this.#isEnabled = isEnabled
      if (isEnabled && tracker.isOnline) this.events.emit('snapshot')
    })
    tracker.events.on('state', (state) => {
      if (state !== 'online') this.#isEnabled = false
      else if (this.#listeners.size > 0) tracker.notify('subscribeTelemetry', { enabled: true })
      else if (this.#isEnabled) this.events.emit('snapshot')
    })
  }

  subscribe(listener: (events: RoomEvent[]) => void): () => void {
    const entry = { listener }
    this.#listeners.add(entry)
    this.#tracker.notify('subscribeTelemetry', { enabled: true })
    return () => {
      if (this.#listeners.delete(entry) && this.#listeners.size === 0)
        this.#tracker.notify('subscribeTelemetry', { enabled: false })
    }
  }

  recordEvent(event: TabEvent): void {
    this.#logEvent(event)
    if (!this.#isEnabled) return
    if (event.type === 'pieces' && event.pieces.length > MAX_BATCH_PIECES) {
      this.recordEvent({ ...event, pieces: event.pieces.slice(0, MAX_BATCH_PIECES) })
      this.recordEvent({ ...event, pieces: event.pieces.slice(MAX_BATCH_PIECES) })
      return
    }
    this.#batch.push([this.#tracker.now(), event])
    this.#batchPieceCount += event.type === 'pieces' ? event.pieces.length : 0
    if (this.#batch.length >= MAX_BATCH_EVENTS || this.#batchPieceCount >= MAX_BATCH_PIECES) this.flush()
    else this.#flushTimer ??= setTimeout(() => this.flush(), FLUSH_INTERVAL_MS)
  }

  flush(): void {
    clearTimeout(this.#flushTimer)
    this.#flushTimer = undefined
    this.#batchPieceCount = 0
    if (this.#batch.length === 0) return
    const ciphertext = this.#keyring.encrypt(`trace ${this.#tabId}`, encodeMessagePack(this.#batch.splice(0)))
    this.#tracker.notify('telemetry', { ciphertext: toBase64(ciphertext) })
  }

  /** Skips the events that occur for every piece. */
  #logEvent(event: TabEvent): void {
    if (event.type === 'link') this.#logger.debug({ peer: event.peer, state: event.state }, 'link changed')
    else if (event.type === 'read') {
      this.#logger.debug({ id: event.id, reading: event.reading, waiting: event.waiting }, 'read changed')
    } else if (event.type === 'transfer' && event.state === 'rejected') {
      this.#logger.warn({ id: event.id, piece: event.piece, from: event.from }, 'piece failed verification')
    }
  }

  #handleBatches(batches: ServerEvents['telemetryBatch']): void {
    const events = batches.flatMap(({ from: tab, ciphertext }): RoomEvent[] => {
      if (ciphertext === null) return [{ type: 'left', tab, at: this.#tracker.now() }]
      const bytes = this.#keyring.decrypt(`trace ${tab}`, fromBase64(ciphertext))
      return (
        (bytes && decodeMessagePack(EventBatchSchema, bytes))?.map(([at, event]) => ({
          ...event,
          tab,
          at,
        })) ?? []
      )
    })
    for (const { listener } of this.#listeners) queueMicrotask(() => listener(events))
  }
}
