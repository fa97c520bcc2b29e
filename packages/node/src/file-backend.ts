import { mkdir, readdir, readFile, rm, stat, statfs, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import pLimit from 'p-limit'
import {
  type DirectoryLock,
  hasErrno,
  ignoreErrorCodes,
  lockDirectory,
  syncDirectory,
  syncFile,
} from '#file-system'
import { type Bytes, TabcastError } from '#protocol'
import {
  FlushError,
  type Mutations,
  type StorageBackend,
  type StorageBackendListener,
  type WriteBatch,
} from '#storage'
import { KeyValueLog } from './key-value-log.ts'

/** The log also lists the pack files, under keys with this prefix, so that one line commits both tables. */
const PACK_KEY_PREFIX = '#'
const NO_MUTATIONS: Mutations = new Map()
const EMPTY_VALUE = new Uint8Array()
/** Well below the usual limit on open file descriptors. */
const MAX_OPEN_FILES = 32
/** Operating systems write dirty pages back after about 30 s. */
const MAX_WRITEBACK_DELAY_MS = 120_000

export const STORE_FILES = { log: 'tabcast.log', packs: 'tabcast.packs', lock: 'tabcast.lock' }

/**
 * Opens the backend in `directory`, creating it with owner-only permissions if it is missing.
 * Rejects with `'refused'` while another process has it open.
 */
export async function openFileBackend(directory: string): Promise<StorageBackend> {
  const packDirectory = join(directory, STORE_FILES.packs)
  await mkdir(packDirectory, { recursive: true, mode: 0o700 })
  const lock = await lockDirectory(
    join(directory, STORE_FILES.lock),
    'Stop that process, or use another store.',
  )
  try {
    const log = new KeyValueLog(join(directory, STORE_FILES.log))
    const entries = await log.open()
    const orphanPacks = (await readdir(packDirectory)).filter((name) => !entries.has(PACK_KEY_PREFIX + name))
    await mapFiles(orphanPacks, (name) => rm(join(packDirectory, name), { force: true, recursive: true }))
    const initialEntries = new Map([...entries].filter(([key]) => !key.startsWith(PACK_KEY_PREFIX)))
    return new FileBackend(packDirectory, lock, log, initialEntries)
  } catch (error) {
    await lock.release()
    throw error
  }
}

/** Each pack is a file, which is written before the log lists it and deleted after the log records its deletion. */
class FileBackend implements StorageBackend {
  readonly #packDirectory: string
  readonly #lock: DirectoryLock
  readonly #log: KeyValueLog
  readonly #unsyncedPacks = new Set<string>()
  /** The stored entries, until the first transaction receives them. No other process writes while the lock is held. */
  #externalChanges: Mutations
  /** Deletions that could not be logged because the disk was full. They are logged with the next transaction. */
  #unloggedDeletions = NO_MUTATIONS
  #hasCheckedInheritedPacks = false
  #listener: StorageBackendListener | undefined

  constructor(packDirectory: string, lock: DirectoryLock, log: KeyValueLog, initialEntries: Mutations) {
    this.#packDirectory = packDirectory
    this.#lock = lock
    this.#log = log
    this.#externalChanges = initialEntries
  }

  listen(listener: StorageBackendListener): void {
    this.#listener = listener
  }

  async transact(plan: (externalChanges: Mutations) => WriteBatch): Promise<void> {
    await this.#assertLockHeld()
    const externalChanges = this.#externalChanges
    this.#externalChanges = NO_MUTATIONS
    const { entries = NO_MUTATIONS, packs = NO_MUTATIONS, durable = false } = plan(externalChanges)
    if (entries.size + packs.size === 0) return

    const mutations = new Map([...this.#unloggedDeletions, ...entries])
    for (const [name, bytes] of packs) mutations.set(PACK_KEY_PREFIX + name, bytes && EMPTY_VALUE)
    const addedPacks = [...packs.keys()].filter((name) => packs.get(name))
    try {
      await mapFiles(addedPacks, (name) => this.#writePack(name, packs.get(name) ?? EMPTY_VALUE))
      if (durable) await this.#syncPacks()
      await this.#log.append(mutations)
      this.#unloggedDeletions = NO_MUTATIONS
    } catch (cause) {
      await this.#deletePacks(addedPacks)
      if (!hasErrno(cause, 'ENOSPC', 'EDQUOT')) throw cause
      if (mutations.values().some(Boolean)) throw new TabcastError('quota', 'The disk is full.', { cause })
      this.#unloggedDeletions = mutations
    }
    if (durable) {
      await this.#log.sync().catch((cause: unknown) => {
        throw new FlushError(cause)
      })
    }
    await this.#deletePacks([...packs.keys()].filter((name) => !packs.get(name)))
    // The transaction is committed, and an uncompacted log remains valid.
    await this.#log.compactIfNeeded().catch(() => {})
  }

  readPacks(keys: readonly string[]): Promise<(Bytes | undefined)[]> {
    return mapFiles(keys, async (name) => {
      const content = await readFile(join(this.#packDirectory, name)).catch(ignoreErrorCodes('ENOENT'))
      return content && new Uint8Array(content.buffer, content.byteOffset, content.length)
    })
  }

  async estimateFreeBytes(): Promise<number> {
    const stats = await statfs(this.#packDirectory).catch(() => undefined)
    return stats?.blocks ? stats.bavail * stats.bsize : Number.POSITIVE_INFINITY
  }

  close(): Promise<void> {
    return this.#lock.release()
  }

  async #assertLockHeld(): Promise<void> {
    if (await this.#lock.isHeld()) return
    const reason = "The store's directory was deleted, or another process has taken it over."
    await this.close()
    this.#listener?.onClosed(reason)
    throw new Error(reason)
  }

  async #writePack(name: string, bytes: Bytes): Promise<void> {
    this.#unsyncedPacks.add(name)
    await writeFile(join(this.#packDirectory, name), bytes, { mode: 0o600 })
  }

  /** A previous process may have left packs that the kernel has not written back yet. */
  async #findInheritedUnsyncedPacks(): Promise<void> {
    await mapFiles(await readdir(this.#packDirectory), async (name) => {
      const { mtimeMs } = await stat(join(this.#packDirectory, name))
      if (Date.now() - mtimeMs < MAX_WRITEBACK_DELAY_MS) this.#unsyncedPacks.add(name)
    })
    this.#hasCheckedInheritedPacks = true
  }

  async #syncPacks(): Promise<void> {
    if (!this.#hasCheckedInheritedPacks) await this.#findInheritedUnsyncedPacks()
    if (this.#unsyncedPacks.size === 0) return
    await mapFiles([...this.#unsyncedPacks], (name) =>
      syncFile(join(this.#packDirectory, name)).catch(ignoreErrorCodes('ENOENT')),
    )
    await syncDirectory(this.#packDirectory)
    this.#unsyncedPacks.clear()
  }

  /** A file that cannot be deleted now is deleted as an orphan when the backend is next opened. */
  async #deletePacks(names: readonly string[]): Promise<void> {
    for (const name of names) this.#unsyncedPacks.delete(name)
    await mapFiles(names, (name) => rm(join(this.#packDirectory, name)).catch(() => {}))
  }
}

/** Maps with bounded concurrency. Rejects only after every call has settled, so that a rollback races with none. */
export async function mapFiles<Result>(
  names: readonly string[],
  mapper: (name: string) => Promise<Result>,
): Promise<Result[]> {
  const limit = pLimit(MAX_OPEN_FILES)
  const results = names.map((name) => limit(mapper, name))
  await Promise.allSettled(results)
  return Promise.all(results)
}
