import { getMany, promisifyRequest } from 'idb-keyval'
import { type Bytes, MiB, type RoomId, TabcastError } from '#protocol'
import {
  FlushError,
  type Mutations,
  type StorageBackend,
  type StorageBackendListener,
  type WriteBatch,
} from '#storage'
import { IndexedDbConnection, isDomException } from './indexeddb-connection.ts'

const TABLES = ['entries', 'packs', 'journal']
/** A tab that is more than this many transactions behind rereads all entries. */
const MAX_JOURNAL_RECORDS = 256
/** To prevent fingerprinting, Chromium reports at most this much free space, whatever the real quota is. */
const MAX_REPORTED_FREE_BYTES = 10 * 1024 * MiB
const NO_MUTATIONS: Mutations = new Map()

/** The keys that one transaction changed. `token` distinguishes it from the same `number` before the journal was cleared. */
interface ChangeRecord {
  readonly number: number
  readonly token: number
  readonly keys: readonly string[]
}

type TransactionPlan = (externalChanges: Mutations) => WriteBatch

export function getDatabaseName(storeName: string, room: RoomId): string {
  return `tabcast/${room}/${storeName}`
}

/** Opens the backend of one store and room. All tabs of the origin that open the same pair share it. */
export async function openIndexedDbBackend(storeName: string, room: RoomId): Promise<StorageBackend> {
  return new IndexedDbBackend(await IndexedDbConnection.open(getDatabaseName(storeName, room), TABLES))
}

class IndexedDbBackend implements StorageBackend {
  readonly #connection: IndexedDbConnection
  readonly #channel: BroadcastChannel
  /** The keys of the entries that `plan` has received or written. */
  readonly #knownKeys = new Set<string>()
  #lastChange: ChangeRecord | undefined
  #hasRequestedPersistence = false

  constructor(connection: IndexedDbConnection) {
    this.#connection = connection
    this.#channel = new BroadcastChannel(connection.databaseName)
  }

  listen(listener: StorageBackendListener): void {
    this.#channel.onmessage = () => listener.onExternalChange()
    this.#connection.onLost = (reason) => {
      void this.close()
      listener.onClosed(reason)
    }
  }

  async transact(plan: TransactionPlan): Promise<void> {
    let batch: WriteBatch = {}
    const captureBatch: TransactionPlan = (externalChanges) => {
      batch = plan(externalChanges)
      return batch
    }
    try {
      await this.#connection.run((database) => this.#runTransaction(database, captureBatch, 'append'))
    } catch (cause) {
      if (!isDomException(cause, 'QuotaExceededError'))
        throw cause ?? new Error('The transaction was aborted')
      const values = [...(batch.entries?.values() ?? []), ...(batch.packs?.values() ?? [])]
      if (values.some(Boolean)) throw new TabcastError('quota', "The browser's storage is full.", { cause })
      // A full disk refuses even a journal record, but allows deletions. Without a journal, other tabs reread all entries.
      await this.#connection.run((database) => this.#runTransaction(database, plan, 'clear'))
    }
    if (!batch.durable) return
    await this.#connection.run(flushDatabase).catch((cause: unknown) => {
      throw new FlushError(cause)
    })
  }

  async readPacks(keys: readonly string[]): Promise<(Bytes | undefined)[]> {
    try {
      const values = await this.#connection.run((database) =>
        getMany([...keys], async (mode, callback) =>
          callback(database.transaction('packs', mode).objectStore('packs')),
        ),
      )
      return values.map(asBytes)
    } catch (error) {
      // Chromium's error for a large value whose backing file is missing.
      if (!isDomException(error, 'NotReadableError')) throw error
      if (keys.length === 1) return [undefined]
      return (await Promise.all(keys.map((key) => this.readPacks([key])))).flat()
    }
  }

  async estimateFreeBytes(): Promise<number> {
    const { quota = Number.POSITIVE_INFINITY, usage = 0 } =
      (await navigator.storage?.estimate().catch(() => {})) ?? {}
    return quota - usage < MAX_REPORTED_FREE_BYTES ? Math.max(0, quota - usage) : Number.POSITIVE_INFINITY
  }

  requestPersistence(): void {
    if (!this.#hasRequestedPersistence) navigator.storage?.persist?.().catch(() => {})
    this.#hasRequestedPersistence = true
  }

  async close(): Promise<void> {
    this.#channel.onmessage = null
    this.#channel.close()
    this.#connection.close()
  }

  async #runTransaction(
    database: IDBDatabase,
    plan: TransactionPlan,
    journalMode: 'append' | 'clear',
  ): Promise<void> {
    const transaction = database.transaction(TABLES, 'readwrite', { durability: 'relaxed' })
    const entryTable = transaction.objectStore('entries')
    const journal = transaction.objectStore('journal')
    const writeBatch = async (): Promise<{ entries: Mutations; change: ChangeRecord } | undefined> => {
      const { entries = NO_MUTATIONS, packs = NO_MUTATIONS } = plan(
        await this.#readExternalChanges(entryTable, journal),
      )
      if (entries.size + packs.size === 0) return undefined
      const change = {
        number: (this.#lastChange?.number ?? 0) + 1,
        token: Math.random(),
        keys: [...entries.keys()],
      }
      applyMutations(transaction.objectStore('packs'), packs)
      applyMutations(entryTable, entries)
      if (journalMode === 'clear') journal.clear()
      else journal.put(change, change.number)
      if (change.number > MAX_JOURNAL_RECORDS) journal.delete(change.number - MAX_JOURNAL_RECORDS)
      transaction.commit()
      return { entries, change }
    }
    const completion = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve
      transaction.onabort = () => reject(transaction.error)
    })
    const write = writeBatch().catch((error: unknown) => {
      if (!transaction.error) transaction.abort()
      throw transaction.error ?? error
    })
    const [committed] = await Promise.all([write, completion])
    if (!committed) return
    this.#recordChange(committed.entries, committed.change)
    if (this.#channel.onmessage) this.#channel.postMessage(null)
  }

  async #readExternalChanges(entryTable: IDBObjectStore, journal: IDBObjectStore): Promise<Mutations> {
    const lastChange = this.#lastChange
    const [firstChange, ...laterChanges] = lastChange
      ? await promisifyRequest<ChangeRecord[]>(journal.getAll(IDBKeyRange.lowerBound(lastChange.number)))
      : []
    const mutations = new Map<string, Bytes | undefined>()
    if (lastChange && firstChange?.token === lastChange.token) {
      const keys = [...new Set(laterChanges.flatMap((change) => change.keys))]
      const values = await Promise.all(keys.map((key) => promisifyRequest<unknown>(entryTable.get(key))))
      for (const [index, key] of keys.entries()) mutations.set(key, asBytes(values[index]))
      this.#recordChange(mutations, laterChanges.at(-1) ?? lastChange)
    } else {
      const [keys, values, newestCursor] = await Promise.all([
        promisifyRequest(entryTable.getAllKeys()),
        promisifyRequest<unknown[]>(entryTable.getAll()),
        promisifyRequest(journal.openCursor(null, 'prev')),
      ])
      for (const key of this.#knownKeys) mutations.set(key, undefined)
      for (const [index, key] of keys.entries()) mutations.set(String(key), asBytes(values[index]))
      this.#recordChange(mutations, newestCursor?.value)
    }
    return mutations
  }

  #recordChange(mutations: Mutations, change: ChangeRecord | undefined): void {
    this.#lastChange = change
    for (const [key, value] of mutations) {
      if (value) this.#knownKeys.add(key)
      else this.#knownKeys.delete(key)
    }
  }
}

/**
 * A transaction's durability is fixed before its batch is known, so a strict transaction follows and flushes both.
 * It must write a value: Chromium skips the fsync for a transaction that changes nothing.
 */
async function flushDatabase(database: IDBDatabase): Promise<void> {
  const transaction = database.transaction('journal', 'readwrite', { durability: 'strict' })
  const emptyChange: ChangeRecord = { number: 0, token: Math.random(), keys: [] }
  transaction.objectStore('journal').put(emptyChange, emptyChange.number)
  await promisifyRequest(transaction)
}

function applyMutations(table: IDBObjectStore, mutations: Mutations): void {
  for (const [key, value] of mutations) {
    if (value) table.put(value, key)
    else table.delete(key)
  }
}

function asBytes(value: unknown): Bytes | undefined {
  return value instanceof Uint8Array ? (value as Bytes) : undefined
}
