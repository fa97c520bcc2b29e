import { promisifyRequest } from 'idb-keyval'
import { describeValue } from '#client'
import { type RoomId, TabcastError } from '#protocol'
import { BlockManager } from '#storage'
import { getDatabaseName, openIndexedDbBackend } from './indexeddb-backend.ts'

export interface StoreInfo {
  /** As given to `connect`. */
  name: string
  room: RoomId
  /** The total size of its pieces, or 0 if this version cannot read it. */
  bytes: number
}

/**
 * Lists this origin's stores. There is one for each store name and room.
 *
 * @example
 * const usedBytes = (await listStores()).reduce((sum, store) => sum + store.bytes, 0)
 */
export async function listStores(): Promise<StoreInfo[]> {
  const stores: Promise<StoreInfo>[] = []
  for (const database of await indexedDB.databases()) {
    const [, room, name] = database.name?.match(/^tabcast\/([\w-]+)\/(.*)$/s) ?? []
    if (room === undefined || name === undefined) continue
    stores.push(
      measureStoreBytes(name, room)
        .catch(() => 0)
        .then((bytes) => ({ name, room, bytes })),
    )
  }
  return Promise.all(stores)
}

/**
 * Deletes a store, including its pinned and published broadcasts. Tabs that have it open emit a warning
 * and continue in memory.
 *
 * @example
 * for (const store of await listStores()) await deleteStore(store)
 */
export async function deleteStore(store: Pick<StoreInfo, 'name' | 'room'>): Promise<void> {
  if (typeof store?.name !== 'string' || typeof store.room !== 'string') {
    throw new TabcastError(
      'bad-argument',
      `Invalid store: expected { name, room } as listStores() returns it, received ${describeValue(store)}.`,
    )
  }
  await promisifyRequest(indexedDB.deleteDatabase(getDatabaseName(store.name, store.room)))
}

async function measureStoreBytes(name: string, room: RoomId): Promise<number> {
  const backend = await openIndexedDbBackend(name, room)
  let pieceBytes = 0
  await backend
    .transact((entries) => {
      pieceBytes = BlockManager.inspect(entries).pieceBytes
      return {}
    })
    .finally(() => backend.close())
  return pieceBytes
}
