import { type RoomId, type ServerEvents, TRACKER_BATCH_BYTES } from '#protocol'
import { MulticastGroup, type RoomMember } from './room-member.ts'
import { createThrottle } from './throttle.ts'

const FLUSH_INTERVAL_MS = 200
/** The JSON overhead of one batch entry. */
const ENTRY_OVERHEAD_BYTES = 64

/** Forwards the members' encrypted telemetry to the subscribed members, in batches. */
export class TelemetryRelay {
  readonly #subscribers: MulticastGroup
  readonly #scheduleFlush = createThrottle(
    () => this.#flushBatch(),
    () => FLUSH_INTERVAL_MS,
  )
  readonly #scheduleStateEvent: () => void
  #batch: ServerEvents['telemetryBatch'] = []
  #batchBytes = 0

  constructor(room: RoomId, allMembers: MulticastGroup) {
    this.#subscribers = new MulticastGroup(`${room} telemetry`)
    // Throttled, so that members who subscribe together trigger one round of snapshots.
    this.#scheduleStateEvent = createThrottle(
      () => allMembers.send('telemetryEnabled', this.hasSubscribers),
      () => FLUSH_INTERVAL_MS,
    )
  }

  get hasSubscribers(): boolean {
    return this.#subscribers.size > 0
  }

  subscribe(member: RoomMember): void {
    this.#subscribers.add(member)
    this.#scheduleStateEvent()
  }

  unsubscribe(member: RoomMember): void {
    if (this.#subscribers.delete(member) && !this.hasSubscribers) this.#scheduleStateEvent()
  }

  forwardEvents(member: RoomMember, ciphertext: string | null): void {
    if (!this.hasSubscribers) return
    const entryBytes = ENTRY_OVERHEAD_BYTES + (ciphertext?.length ?? 0)
    if (this.#batchBytes + entryBytes > TRACKER_BATCH_BYTES) this.#flushBatch()
    this.#batch.push({ from: member.id, ciphertext })
    this.#batchBytes += entryBytes
    this.#scheduleFlush()
  }

  removeMember(member: RoomMember): void {
    this.unsubscribe(member)
    this.forwardEvents(member, null)
  }

  #flushBatch(): void {
    if (this.#batch.length > 0) this.#subscribers.send('telemetryBatch', this.#batch)
    this.#batch = []
    this.#batchBytes = 0
  }
}
