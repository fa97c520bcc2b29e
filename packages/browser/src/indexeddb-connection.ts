import { promisifyRequest } from 'idb-keyval'
import { TabcastError } from '#protocol'

const DATABASE_VERSION = 1
const UPGRADED_REASON = 'A newer version of Tabcast has taken the store over.'
/** How browsers fail a transaction on a connection that they have closed, with or without a `close` event. */
const CONNECTION_ERROR_NAMES = ['InvalidStateError', 'UnknownError', 'AbortError']
/** While Chromium clears a site's data, it aborts every attempt to open a database. */
const REOPEN_DELAYS_MS = [50, 250, 1000, 3000]

/** A database connection that reopens when the browser closes it, as Safari does in background tabs. */
export class IndexedDbConnection {
  readonly databaseName: string
  /** Called once if the database is deleted, cleared or upgraded. The connection is then closed for good. */
  onLost: ((reason: string) => void) | undefined
  #database: IDBDatabase | undefined
  #reopening: Promise<IDBDatabase> | undefined
  #isClosed = false

  private constructor(database: IDBDatabase) {
    this.databaseName = database.name
    this.#attach(database)
  }

  /** Creates the database with `tables` if it is missing. Rejects with `'format'` if its version is newer. */
  static async open(databaseName: string, tables: readonly string[]): Promise<IndexedDbConnection> {
    const request = indexedDB.open(databaseName, DATABASE_VERSION)
    request.onupgradeneeded = () => {
      for (const table of tables) request.result.createObjectStore(table)
    }
    try {
      return new IndexedDbConnection(await promisifyRequest(request))
    } catch (cause) {
      if (!isDomException(cause, 'VersionError')) throw cause
      throw new TabcastError(
        'format',
        `A newer version of Tabcast wrote the store '${databaseName}'. It was not modified. ` +
          'Update Tabcast, use another store, or delete this one.',
        { cause },
      )
    }
  }

  /** If `operation` fails because the connection was closed, runs it once more on a new connection. */
  async run<Result>(operation: (database: IDBDatabase) => Promise<Result>): Promise<Result> {
    const database = this.#database ?? (await this.#reopen())
    try {
      return await operation(database)
    } catch (error) {
      if (!CONNECTION_ERROR_NAMES.some((name) => isDomException(error, name))) throw error
      this.#detach(database)
      return operation(this.#database ?? (await this.#reopen()))
    }
  }

  close(): void {
    this.#isClosed = true
    if (this.#database) this.#detach(this.#database)
  }

  #attach(database: IDBDatabase): void {
    this.#database = database
    database.onclose = () => {
      this.#detach(database)
      // Reopens at once, to detect cleared data. After a failure the next `run` tries again.
      this.#reopen().catch(() => {})
    }
    database.onversionchange = ({ newVersion }) =>
      this.#handleLoss(newVersion === null ? 'The store was deleted.' : UPGRADED_REASON)
  }

  #detach(database: IDBDatabase): void {
    database.onclose = null
    database.close()
    if (this.#database === database) this.#database = undefined
  }

  #reopen(): Promise<IDBDatabase> {
    this.#reopening ??= this.#openWithRetries().finally(() => {
      this.#reopening = undefined
    })
    return this.#reopening
  }

  async #openWithRetries(): Promise<IDBDatabase> {
    for (const delayMs of REOPEN_DELAYS_MS) {
      try {
        return await this.#openExistingDatabase()
      } catch (error) {
        if (this.#isClosed) throw error
        await new Promise((resolve) => setTimeout(resolve, delayMs))
      }
    }
    return this.#openExistingDatabase()
  }

  async #openExistingDatabase(): Promise<IDBDatabase> {
    if (this.#isClosed) throw new Error(`The connection to ${this.databaseName} is closed`)
    const request = indexedDB.open(this.databaseName, DATABASE_VERSION)
    request.onupgradeneeded = () => {
      request.transaction?.abort()
      this.#handleLoss("The browser deleted the store, as it does when a site's data is cleared.")
    }
    const database = await promisifyRequest(request).catch((error: unknown) => {
      if (isDomException(error, 'VersionError')) this.#handleLoss(UPGRADED_REASON)
      throw error
    })
    if (this.#isClosed) database.close()
    else this.#attach(database)
    return database
  }

  #handleLoss(reason: string): void {
    if (this.#isClosed) return
    this.close()
    this.onLost?.(reason)
  }
}

export function isDomException(error: unknown, name: string): boolean {
  return error instanceof DOMException && error.name === name
}
