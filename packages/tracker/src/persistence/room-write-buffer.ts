import { type RoomId, TabcastError } from '#protocol'
import type { TrackerLogger } from '../logger.ts'
import type { RoomStorage } from './room-storage.ts'

const RETRY_INTERVAL_MS = 1000

/** A write-behind buffer for one room. Writes mutations in batches, and retries while the storage fails. */
export class RoomWriteBuffer {
  /** The error of the last write, if it failed. */
  lastError: unknown
  readonly #storage: RoomStorage
  readonly #room: RoomId
  readonly #logger: TrackerLogger
  #pendingMutations = new Map<string, string | null>()
  #lastWrite: Promise<unknown> = Promise.resolve()
  /** The write that has not started yet. Every `flush` until it starts shares it. */
  #nextWrite: Promise<void> | undefined
  #retryTimer: NodeJS.Timeout | undefined
  #isClosed = false

  constructor(storage: RoomStorage, room: RoomId, logger: TrackerLogger) {
    this.#storage = storage
    this.#room = room
    this.#logger = logger
  }

  put(key: string, value: string): void {
    this.#pendingMutations.set(key, value)
  }

  delete(key: string): void {
    // Cancelling a pending put bounds the buffer during an outage. If an earlier copy of the entry remains in
    // storage, it is deleted when the room is next loaded.
    if (!this.#pendingMutations.delete(key)) this.#pendingMutations.set(key, null)
  }

  assertQuota(bytes: number): void {
    this.#storage.assertQuota(bytes)
  }

  /** Resolves once all earlier mutations are durable. */
  flush(): Promise<void> {
    if (!this.#nextWrite) {
      this.#nextWrite = this.#lastWrite.then(() => this.#writeBatch())
      this.#lastWrite = this.#nextWrite.catch(() => {})
    }
    return this.#nextWrite
  }

  /** Makes a last attempt to write, without retries. */
  async close(): Promise<void> {
    this.#isClosed = true
    void this.flush()
    await this.#lastWrite
  }

  async #writeBatch(): Promise<void> {
    const batch = this.#pendingMutations
    this.#pendingMutations = new Map()
    this.#nextWrite = undefined
    clearTimeout(this.#retryTimer)
    try {
      if (batch.size > 0) await this.#storage.writeEntries(this.#room, batch)
      this.lastError = undefined
    } catch (cause) {
      this.lastError = cause
      this.#logger.error({ room: this.#room, err: cause }, 'could not store records')
      const newerMutations = this.#pendingMutations
      this.#pendingMutations = batch
      for (const [key, value] of newerMutations) {
        if (value === null) this.delete(key)
        else this.put(key, value)
      }
      if (!this.#isClosed) this.#retryTimer = setTimeout(() => void this.flush(), RETRY_INTERVAL_MS)
      throw new TabcastError(
        'tracker-unreachable',
        `The tracker forwarded the statements of room ${this.#room} but cannot write to its storage. It retries every ${RETRY_INTERVAL_MS} ms; see the tracker log.`,
      )
    }
  }
}
