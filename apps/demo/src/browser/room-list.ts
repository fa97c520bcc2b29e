import { createRoom, executorKeyOf } from 'tabcast'
import { SharedValue } from './shared-value.ts'

/** In IndexedDB, the key of the browser's first room. In `sessionStorage`, the key of the tab's room. */
export const DRIVER_KEY_ITEM = 'tabcast:driver-key'

const COLORS =
  'Amber Azure Coral Crimson Golden Indigo Ivory Jade Lilac Olive Pearl Ruby Saffron Silver Teal Violet'.split(
    ' ',
  )
const TREES =
  'Alder Aspen Beech Birch Cedar Cypress Elm Hazel Juniper Larch Maple Oak Pine Rowan Spruce Willow'.split(
    ' ',
  )

export interface SavedRoom {
  /** Identifies the room. */
  readonly executorKey: string
  readonly driverKey?: string
  /** Absent until a driver names the room. */
  readonly name?: string
}

/** An unnamed room gets a name derived from its key, so that every member sees the same one. */
export function getRoomName({ executorKey, name }: SavedRoom): string {
  const selectWord = (words: string[], offset: number) => words[executorKey.charCodeAt(offset) % words.length]
  return name ?? `${selectWord(COLORS, 5)} ${selectWord(TREES, 6)}`
}

/** The rooms that this browser has joined, the most recently entered first. */
export class RoomList {
  readonly #rooms = new SharedValue<SavedRoom[]>('tabcast:rooms', [])
  readonly #firstDriverKey = new SharedValue(DRIVER_KEY_ITEM, '')

  get rooms(): SavedRoom[] {
    return this.#rooms.value
  }

  async refresh(): Promise<void> {
    const [rooms, driverKey] = await Promise.all([this.#rooms.refresh(), this.#firstDriverKey.refresh()])
    // Version 0.1 stored this key and no list.
    if (driverKey && !rooms.some((room) => room.driverKey === driverKey)) await this.add(driverKey)
  }

  /** Returns the key of the last room that this browser drove, creating a room if there is none. */
  async getDefaultKey(): Promise<string> {
    const lastKey = this.rooms.find((room) => room.driverKey)?.driverKey
    return lastKey ?? this.#firstDriverKey.update((key) => key || createRoom().driverKey)
  }

  /** Moves the room of `key` to the front. An executor key never replaces a saved driver key. */
  async add(key: string): Promise<SavedRoom> {
    const executorKey = executorKeyOf(key)
    let room: SavedRoom = key === executorKey ? { executorKey } : { executorKey, driverKey: key }
    await this.#rooms.update((rooms) => {
      room = { ...rooms.find((saved) => saved.executorKey === executorKey), ...room }
      return [room, ...rooms.filter((saved) => saved.executorKey !== executorKey)]
    })
    return room
  }

  async rename({ executorKey }: SavedRoom, name: string): Promise<void> {
    await this.#rooms.update((rooms) =>
      rooms.map((room) => (room.executorKey === executorKey ? { ...room, name } : room)),
    )
  }

  async remove({ executorKey, driverKey }: SavedRoom): Promise<void> {
    if ((await this.#firstDriverKey.refresh()) === driverKey) await this.#firstDriverKey.delete()
    await this.#rooms.update((rooms) => rooms.filter((room) => room.executorKey !== executorKey))
  }
}
