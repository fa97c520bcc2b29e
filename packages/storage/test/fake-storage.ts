import { TabcastError } from '#protocol'
import { FlushError } from '#storage'

/** In-memory tables on which several tabs can open a backend, with a quota and injectable faults. */
export class FakeStorage {
  entries = new Map()
  packs = new Map()
  quotaBytes = Number.POSITIVE_INFINITY
  isFlushFailing = false
  failingReadCount = 0
  transactionCount = 0
  packReadCount = 0
  #resumed = Promise.resolve()
  #connections = new Set()

  get packBytes() {
    return [...this.packs.values()].reduce((sum, pack) => sum + pack.length, 0)
  }

  /** Blocks every transaction until the returned function is called. */
  pause() {
    const { promise, resolve } = Promise.withResolvers()
    this.#resumed = promise
    return resolve
  }

  closeAllBackends() {
    for (const { listener } of this.#connections) listener.onClosed('The store was deleted.')
  }

  openBackend = async () => {
    const connection = { externalChanges: new Map(this.entries), listener: undefined }
    this.#connections.add(connection)
    return {
      listen: (listener) => {
        connection.listener = listener
      },
      transact: async (plan) => {
        await this.#resumed
        this.transactionCount++
        const { externalChanges } = connection
        connection.externalChanges = new Map()
        const batch = plan(externalChanges)
        this.#commit(connection, batch)
        if (batch.durable && this.isFlushFailing) throw new FlushError(new Error('EIO'))
      },
      readPacks: async (keys) => {
        if (this.failingReadCount-- > 0) throw new Error('EMFILE: too many open files')
        this.packReadCount += keys.length
        return keys.map((key) => this.packs.get(key)?.slice())
      },
      estimateFreeBytes: async () => this.quotaBytes - this.packBytes,
      close: async () => {
        this.#connections.delete(connection)
      },
    }
  }

  #commit(writer, { entries = new Map(), packs = new Map() }) {
    const addedBytes = [...packs.values()].reduce((sum, pack) => sum + (pack?.length ?? 0), 0)
    if ([...entries.values()].some(Boolean) && this.packBytes + addedBytes > this.quotaBytes) {
      throw new TabcastError('quota', 'The disk is full.')
    }
    applyMutations(this.entries, entries)
    applyMutations(this.packs, packs)
    for (const connection of this.#connections) {
      if (connection === writer || entries.size === 0) continue
      for (const [key, value] of entries) connection.externalChanges.set(key, value)
      connection.listener?.onExternalChange()
    }
  }
}

function applyMutations(table, mutations) {
  for (const [key, value] of mutations) {
    if (value) table.set(key, value.slice())
    else table.delete(key)
  }
}
