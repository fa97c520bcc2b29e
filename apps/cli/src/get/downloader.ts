import { join } from 'node:path'
import pLimit from 'p-limit'
import type { Broadcast, Mesh } from 'tabcast/node'
import { ignoreErrorCodes } from '#file-system'
import { getDisplayName, toJsonFields } from '../broadcasts.ts'
import type { RoomCredentials } from '../credentials.ts'
import { NameIndex } from '../name-index.ts'
import { formatCount, printError, printEvent, printWarning, withProgress } from '../terminal.ts'
import { runExecHook } from './exec-hook.ts'
import { type InstallResult, installVersion } from './install-version.ts'
import { type OutputTarget, resolveOutputTarget } from './output-target.ts'

/** The previous version stays cached, so that a rollback transfers no payload. */
const CACHED_OLDER_VERSION_COUNT = 1

export interface DownloadOptions {
  name?: string
  out?: string
  force?: true
  exec?: string
}

export interface DownloadResult extends InstallResult {
  readonly target: OutputTarget
  /** Stays `'pending'` while there are conflicts. */
  readonly hookStatus: 'pending' | 'succeeded' | 'failed'
}

/** Fetches broadcasts concurrently, and installs one at a time, because two may contain the same path. */
export class Downloader {
  readonly #mesh: Mesh
  readonly #nameIndex: NameIndex
  readonly #options: DownloadOptions
  readonly #installQueue = pLimit(1)
  /** The live versions of each name, by id. */
  readonly #versionsByName = new Map<string, Map<string, Broadcast>>()

  constructor(mesh: Mesh, credentials: RoomCredentials, options: DownloadOptions) {
    this.#mesh = mesh
    this.#nameIndex = new NameIndex(credentials)
    this.#options = options
  }

  /** Makes `broadcast` a candidate for eviction from the cache once newer versions are installed. */
  trackVersion(broadcast: Broadcast): void {
    if (broadcast.name === undefined) return
    this.#versionsByName.getOrInsert(broadcast.name, new Map()).set(broadcast.id, broadcast)
  }

  /**
   * Resolves with `undefined` if the target has had a newer version.
   * @param previous The result of an earlier call for `broadcast`. What it reported is not repeated.
   */
  async download(
    broadcast: Broadcast,
    { signal, previous }: { signal?: AbortSignal; previous?: DownloadResult } = {},
  ): Promise<DownloadResult | undefined> {
    this.#nameIndex.add(broadcast.name)
    await withProgress('fetching', getDisplayName(broadcast), (onProgress) =>
      broadcast.prefetch({ onProgress, signal }),
    )
    return this.#installQueue(() => {
      signal?.throwIfAborted()
      return this.#install(broadcast, previous)
    })
  }

  /** Evicts the versions before `broadcast` from the cache, except the newest `keepCount`. */
  async evictOlderVersions({ name, version }: Broadcast, keepCount: number): Promise<void> {
    const versions = this.#versionsByName.get(name ?? '') ?? new Map<string, Broadcast>()
    const olderVersions = [...versions.values()].filter((other) => other.version < version)
    for (const older of olderVersions.sort((a, b) => b.version - a.version).slice(keepCount)) {
      await older.evict().catch(ignoreErrorCodes('destroyed', 'expired'))
      versions.delete(older.id)
    }
  }

  async #install(broadcast: Broadcast, previous?: DownloadResult): Promise<DownloadResult | undefined> {
    const { name, out, force = false } = this.#options
    const target = await resolveOutputTarget(broadcast, out ?? '.', name !== undefined && out !== undefined)
    const path = join(target.root, target.entryName)
    const allowDowngrade = name === broadcast.id
    const result = await withProgress('writing', getDisplayName(broadcast), (onProgress) =>
      installVersion(broadcast, target, { roomId: this.#mesh.roomId, force, allowDowngrade, onProgress }),
    )
    if (!result) {
      printWarning('expired', `Skipped ${JSON.stringify(path)}: it has a newer version than ${broadcast.id}.`)
      return undefined
    }
    if (!previous) await this.evictOlderVersions(broadcast, CACHED_OLDER_VERSION_COUNT)
    this.#printResult(broadcast, target, result, previous)
    const hookStatus =
      previous && previous.hookStatus !== 'pending'
        ? previous.hookStatus
        : await this.#runHook(broadcast, path, result, previous !== undefined)
    return { ...result, target, hookStatus }
  }

  #printResult(
    broadcast: Broadcast,
    { root, entryName }: OutputTarget,
    { counts, conflicts }: InstallResult,
    previous: InstallResult | undefined,
  ): void {
    const newConflicts = [...conflicts].filter(
      ([path, { message }]) => previous?.conflicts.get(path)?.message !== message,
    )
    for (const [path, { message }] of newConflicts) {
      printWarning('conflict', `Skipped ${JSON.stringify(join(root, path))}: ${message}.`)
    }
    const { written, unchanged, removed } = counts
    if (previous?.conflicts.size === conflicts.size && written + removed + newConflicts.length === 0) return

    const summary = [
      `${formatCount(written, 'file')} written`,
      `${unchanged} unchanged`,
      `${removed} removed`,
    ]
    const canForce = conflicts.values().some(({ resolution }) => resolution === 'force')
    if (conflicts.size > 0) summary.push(`${conflicts.size} skipped${canForce ? ' (see --force)' : ''}`)
    const path = join(root, entryName)
    const fields = {
      ...toJsonFields(broadcast),
      path,
      ...counts,
      conflicts: Array.from(conflicts, ([path, { message }]) => ({
        path: join(root, path),
        reason: message,
      })),
      receivedBytes: this.#mesh.stats().receivedBytes,
    }
    printEvent('written', fields, `${getDisplayName(broadcast)} -> ${path}: ${summary.join(', ')}.`)
  }

  async #runHook(
    broadcast: Broadcast,
    path: string,
    { counts, conflicts }: InstallResult,
    isRetry: boolean,
  ): Promise<DownloadResult['hookStatus']> {
    const { exec } = this.#options
    if (exec === undefined) return 'succeeded'
    const subject = `${getDisplayName(broadcast)} (${broadcast.id})`
    if (conflicts.size > 0) {
      if (!isRetry) printWarning('exec', `Did not run --exec for ${subject}: the version is incomplete.`)
      return 'pending'
    }
    const failure = await runExecHook(exec, {
      ...toJsonFields(broadcast),
      room: this.#mesh.roomId,
      path,
      ...counts,
    })
    if (failure) printError('exec', `The --exec command for ${subject} ${failure}.`)
    return failure ? 'failed' : 'succeeded'
  }
}
