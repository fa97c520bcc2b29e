import { hash } from 'node:crypto'
import type { BigIntStats } from 'node:fs'
import { mkdir } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { defaultDirectory } from 'tabcast/node'
import { AppendLog, getFileFingerprint } from '#file-system'
import type { RoomId } from '#protocol'

/** The coarsest timestamp resolution (FAT). A file this young could be modified again without a new fingerprint. */
const MIN_FILE_AGE_MS = 2000

export interface FileSummary {
  readonly digest: string
  readonly containsKey: boolean
}

type DigestRecord = [path: string, fingerprint: string, digest: string, containsKey: boolean]

export function getDigestCacheDirectory(roomId: RoomId): string {
  return join(defaultDirectory(), 'digests', roomId)
}

/** Lets `publish` hash only the files that changed since its last snapshot, also across runs. Losing it costs only time. */
export class DigestCache {
  readonly #log: AppendLog<DigestRecord>
  #recordByPath: Map<string, DigestRecord> | undefined
  #isDirty = false

  /** The caller must hold the lock of `name`'s publisher store. */
  constructor(roomId: RoomId, name: string) {
    this.#log = new AppendLog(join(getDigestCacheDirectory(roomId), hash('sha256', name).slice(0, 32)))
  }

  async getOrCompute(
    path: string,
    stats: BigIntStats,
    compute: () => Promise<FileSummary>,
  ): Promise<FileSummary> {
    this.#recordByPath ??= new Map((await this.#log.read()).records.map((record) => [record[0], record]))
    const fingerprint = getFileFingerprint(stats)
    const record = this.#recordByPath.get(path)
    if (record?.[1] === fingerprint) return { digest: record[2], containsKey: record[3] }
    const ageMs = Date.now() - Math.max(Number(stats.ctimeMs), Number(stats.mtimeMs))
    const summary = await compute()
    if (ageMs >= MIN_FILE_AGE_MS) {
      this.#recordByPath.set(path, [path, fingerprint, summary.digest, summary.containsKey])
      this.#isDirty = true
    }
    return summary
  }

  /** Drops the records of all paths but `currentPaths`. Ignores a write error, such as a full disk. */
  async save(currentPaths: { has(path: string): boolean }): Promise<void> {
    if (!this.#recordByPath || !this.#isDirty) return
    this.#isDirty = false
    for (const path of this.#recordByPath.keys()) if (!currentPaths.has(path)) this.#recordByPath.delete(path)
    const records = this.#recordByPath.values()
    await mkdir(dirname(this.#log.path), { recursive: true, mode: 0o700 })
      .then(() => this.#log.replace(records))
      .catch(() => {})
  }
}
