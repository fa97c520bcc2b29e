import type { Mesh, RoomEvent } from 'tabcast'
import type { Recording } from './model/recording.ts'
import { type RecordedBroadcast, RoomRecorder } from './model/room-recorder.ts'

/** Telemetry continues this long in a hidden page, so that a short switch of tabs leaves no gap in the recording. */
const HIDDEN_TIMEOUT_MS = 60_000
/** Tabs send telemetry in batches. Drawing this far in the past lets each transfer's animation start on time. */
const DISPLAY_DELAY_MS = 250
/** A clock offset that falls by more than this means that the tracker's clock has changed. */
const MAX_CLOCK_JITTER_MS = 2000

/** Records a room's telemetry while the page is visible. */
export class RoomObserver {
  readonly recorder = new RoomRecorder()
  readonly #mesh: Mesh
  readonly #onChange: () => void
  readonly #abortController = new AbortController()
  readonly #unsubscribers: (() => void)[]
  #unsubscribeTelemetry: (() => void) | undefined
  #hiddenTimer: ReturnType<typeof setTimeout> | undefined
  #clockOffsetMs = -Infinity

  constructor(mesh: Mesh, onChange: () => void) {
    this.#mesh = mesh
    this.#onChange = onChange
    this.#unsubscribers = [
      mesh.on('broadcast', (broadcast) => this.recorder.track(broadcast)),
      mesh.on('removed', ({ id, reason }) => reason === 'unpersisted' || this.recorder.deleteRecording(id)),
      mesh.on('state', (state) => state === 'online' && this.#refreshTabList()),
    ]
    const { signal } = this.#abortController
    document.addEventListener('visibilitychange', () => this.#handleVisibilityChange(), { signal })
    this.#subscribeTelemetry()
    this.#handleVisibilityChange()
  }

  /** The time that is drawn, on the tracker's clock. */
  get displayTimeMs(): number {
    return performance.now() + this.#clockOffsetMs - DISPLAY_DELAY_MS
  }

  getRecording(broadcast: RecordedBroadcast): Recording {
    const wasTracked = this.recorder.has(broadcast.id)
    const recording = this.recorder.track(broadcast)
    // A new subscription makes every tab send a snapshot of its pieces.
    if (!wasTracked && this.#unsubscribeTelemetry) this.#subscribeTelemetry()
    return recording
  }

  stop(): void {
    this.#abortController.abort()
    clearTimeout(this.#hiddenTimer)
    this.#unsubscribeTelemetry?.()
    for (const unsubscribe of this.#unsubscribers) unsubscribe()
  }

  #subscribeTelemetry(): void {
    this.#unsubscribeTelemetry?.()
    this.#unsubscribeTelemetry = this.#mesh.on('room', (events) => this.#recordEvents(events))
  }

  #recordEvents(events: RoomEvent[]): void {
    for (const event of events) this.recorder.add(event)
    const ownEvent = events.findLast((event) => event.tab === this.#mesh.tabId)
    if (ownEvent) this.#updateClockOffset(ownEvent.at - performance.now())
    this.#onChange()
  }

  /** The largest offset comes from the event with the least delivery delay, and is the most accurate. */
  #updateClockOffset(offsetMs: number): void {
    if (offsetMs > this.#clockOffsetMs || offsetMs < this.#clockOffsetMs - MAX_CLOCK_JITTER_MS)
      this.#clockOffsetMs = offsetMs
  }

  #handleVisibilityChange(): void {
    clearTimeout(this.#hiddenTimer)
    if (document.hidden) {
      this.#hiddenTimer = setTimeout(() => {
        this.#unsubscribeTelemetry?.()
        this.#unsubscribeTelemetry = undefined
      }, HIDDEN_TIMEOUT_MS)
    } else if (!this.#unsubscribeTelemetry) {
      this.#subscribeTelemetry()
      this.#refreshTabList()
    }
  }

  #refreshTabList(): void {
    this.#mesh.tabs().then(
      (tabs) => {
        this.recorder.recordDepartures(
          new Set([this.#mesh.tabId, ...tabs.map((tab) => tab.id)]),
          this.displayTimeMs,
        )
        this.#onChange()
      },
      // The tracker is unreachable, and the next 'online' event retries.
      () => {},
    )
  }
}
