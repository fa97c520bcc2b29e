import { type Bytes, type RoomId, TabcastError } from '#protocol'
import { Room, type RoomContext } from './room.ts'

interface RoomEntry {
  readonly room: Room
  readonly loaded: Promise<void>
  /** Members, and sessions that are joining. */
  referenceCount: number
}

/** The rooms in memory. A room is loaded for its first member, and unloaded after its last. */
export class RoomRegistry {
  readonly #context: RoomContext
  readonly #entries = new Map<RoomId, RoomEntry>()
  readonly #pendingUnloads = new Map<RoomId, Promise<void>>()

  constructor(context: RoomContext) {
    this.#context = context
    context.storage.events?.on('reconnected', () => {
      for (const room of this.listRooms()) room.rewriteEntries()
    })
    context.storage.events?.on('openedElsewhere', (id) => {
      const members = this.#entries.get(id)?.room.members
      if (members)
        context.logger.warn({ room: id }, 'another process has opened the room; disconnecting its tabs')
      for (const member of members?.values() ?? []) member.connection.close()
    })
  }

  listRooms(): Room[] {
    return Array.from(this.#entries.values(), ({ room }) => room)
  }

  /** The room stays loaded until `release`, which must be called exactly once, even if `room` rejects. */
  acquireRoom(id: RoomId, driverPublicKey: Bytes): { room: Promise<Room>; release(): void } {
    const entry = this.#entries.get(id) ?? this.#createEntry(id, driverPublicKey)
    entry.referenceCount++
    return {
      room: entry.loaded.then(() => entry.room),
      release: () => {
        if (--entry.referenceCount === 0) this.#unloadRoom(entry)
      },
    }
  }

  /** Resolves once every released room has been written to storage. */
  async waitUntilUnloaded(): Promise<void> {
    await Promise.all(this.#pendingUnloads.values())
  }

  #createEntry(id: RoomId, driverPublicKey: Bytes): RoomEntry {
    const { limits } = this.#context
    if (this.#entries.size >= limits.rooms) {
      throw new TabcastError('limit', `The tracker is at its limit of ${limits.rooms} rooms.`)
    }
    const room = new Room(id, driverPublicKey, this.#context)
    const entry = { room, loaded: this.#loadRoom(room), referenceCount: 0 }
    this.#entries.set(id, entry)
    return entry
  }

  async #loadRoom(room: Room): Promise<void> {
    await this.#pendingUnloads.get(room.id)
    try {
      await room.load()
    } catch (cause) {
      this.#context.logger.error({ room: room.id, err: cause }, 'could not load a room')
      if (this.#entries.get(room.id)?.room === room) this.#entries.delete(room.id)
      if (cause instanceof TabcastError) throw cause
      throw new TabcastError(
        'tracker-unreachable',
        `The tracker cannot read its storage for room ${room.id}; see the tracker log.`,
      )
    }
  }

  #unloadRoom(entry: RoomEntry): void {
    const { room, loaded } = entry
    if (this.#entries.get(room.id) !== entry) return
    const unloaded: Promise<void> = loaded
      .then(() => room.unload())
      .catch((err) => this.#context.logger.warn({ room: room.id, err }, 'could not unload a room'))
      .finally(() => this.#pendingUnloads.get(room.id) === unloaded && this.#pendingUnloads.delete(room.id))
    this.#entries.delete(room.id)
    this.#pendingUnloads.set(room.id, unloaded)
  }
}
