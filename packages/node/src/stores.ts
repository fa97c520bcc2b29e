import { createHash } from 'node:crypto'
import { readdir, rm, rmdir, stat } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import envPaths from 'env-paths'
import pMap from 'p-map'
import * as v from 'valibot'
import { parseOptionsObject } from '#client'
import { ignoreErrorCodes, isDirectoryLocked, lockDirectory } from '#file-system'
import { type RoomId, TabcastError } from '#protocol'
import { BlockManager, type BroadcastUsage } from '#storage'
import { mapFiles, STORE_FILES } from './file-backend.ts'
import { KeyValueLog } from './key-value-log.ts'

const ROOMS_DIRECTORY = 'rooms'

const optionalString = v.optional(v.string('a string'))
const ListStoresOptionsSchema = v.object({
  directory: optionalString,
  room: optionalString,
  name: optionalString,
})
const STORE_DIRECTORY_PATTERN = /^([\w-]{0,40})-[0-9a-f]{12}$/

export interface NodeStoreInfo {
  /** The first 40 characters of the store's name, with `-` for each run of characters other than `\w` and `-`. */
  name: string
  room: RoomId
  path: string
  /** The total size of its files. */
  diskBytes: number
  /** Whether a running process has it open. */
  isInUse: boolean
  /** Newest first. `undefined` if the store is corrupt or in a newer format. */
  broadcasts: BroadcastUsage[] | undefined
}

export interface ListStoresOptions {
  /** Default: `defaultDirectory()`. */
  directory?: string
  /** Lists only the stores of this room. */
  room?: RoomId
  /** Lists only the stores with exactly this name, as given to `connect`. */
  name?: string
}

/**
 * The default of `connect`'s `directory`: `TABCAST_HOME`, or the platform's user data directory.
 *
 * @example
 * console.log(`Pieces are in ${defaultDirectory()}`)
 */
export function defaultDirectory(): string {
  return process.env.TABCAST_HOME || envPaths('tabcast', { suffix: '' }).data
}

/** The hash keeps names distinct after sanitizing, and on case-insensitive file systems. */
export function getStoreDirectory(directory: string, room: RoomId, name: string): string {
  const sanitizedName = name.replace(/[^\w-]+/g, '-').slice(0, 40)
  const hash = createHash('sha256').update(name).digest('hex').slice(0, 12)
  return join(directory, ROOMS_DIRECTORY, room, `${sanitizedName}-${hash}`)
}

/**
 * Lists the stores in a directory. It writes nothing and needs no key, and other processes may have them open.
 *
 * @example
 * for (const { name, diskBytes } of await listStores()) console.log(name, formatBytes(diskBytes))
 */
export async function listStores(options?: ListStoresOptions): Promise<NodeStoreInfo[]> {
  const { directory, room, name } = parseOptionsObject(ListStoresOptionsSchema, options)
  const root = resolve(directory ?? defaultDirectory())
  const roomPaths = await listSubdirectories(join(root, ROOMS_DIRECTORY))
  const storePaths = await pMap(
    roomPaths.filter((path) => room === undefined || basename(path) === room),
    listSubdirectories,
  )
  const selectedPaths = storePaths
    .flat()
    .filter(isStorePath)
    .filter((path) => name === undefined || path === getStoreDirectory(root, basename(dirname(path)), name))
  return pMap(selectedPaths, inspectStore, { concurrency: 1 })
}

/**
 * Deletes a store, including its pinned and published broadcasts. Rejects with `'refused'` if a process has it open.
 *
 * @example
 * for (const store of await listStores()) if (!store.isInUse) await deleteStore(store)
 */
export async function deleteStore(store: Pick<NodeStoreInfo, 'path'>): Promise<void> {
  const path = store?.path
  if (typeof path !== 'string' || !isStorePath(path)) {
    throw new TabcastError(
      'bad-argument',
      `Invalid argument path: expected the path of a store from listStores(), received ${JSON.stringify(path)}.`,
    )
  }
  const lock = await lockDirectory(join(path, STORE_FILES.lock), 'Stop that process first.').catch(
    ignoreErrorCodes('ENOENT'),
  )
  if (!lock) return
  try {
    // The log goes first, so that an interrupted deletion leaves only orphan packs.
    for (const name of [STORE_FILES.log, `${STORE_FILES.log}.new`, STORE_FILES.packs]) {
      await rm(join(path, name), { recursive: true, force: true })
    }
  } finally {
    await lock.release()
  }
  for (const directory of [path, dirname(path)])
    await rmdir(directory).catch(ignoreErrorCodes('ENOENT', 'ENOTEMPTY'))
}

function isStorePath(path: string): boolean {
  return STORE_DIRECTORY_PATTERN.test(basename(path)) && basename(resolve(path, '../..')) === ROOMS_DIRECTORY
}

async function listSubdirectories(directory: string): Promise<string[]> {
  const entries = (await readdir(directory, { withFileTypes: true }).catch(ignoreErrorCodes('ENOENT'))) ?? []
  return entries
    .filter((entry) => entry.isDirectory())
    .map(({ name }) => join(directory, name))
    .sort()
}

async function inspectStore(path: string): Promise<NodeStoreInfo> {
  const relativePaths = (await readdir(path, { recursive: true }).catch(ignoreErrorCodes('ENOENT'))) ?? []
  const stats = await mapFiles(relativePaths, (name) =>
    stat(join(path, name)).catch(ignoreErrorCodes('ENOENT')),
  )
  return {
    name: STORE_DIRECTORY_PATTERN.exec(basename(path))?.[1] ?? '',
    room: basename(dirname(path)),
    path,
    diskBytes: stats.reduce((sum, file) => sum + (file?.isFile() ? file.size : 0), 0),
    isInUse: await isDirectoryLocked(join(path, STORE_FILES.lock)),
    broadcasts: await new KeyValueLog(join(path, STORE_FILES.log))
      .read()
      .then((entries) => BlockManager.inspect(entries).broadcasts)
      .catch(() => undefined),
  }
}
