import { hash } from 'node:crypto'
import { access, constants, mkdir, readdir, rm, stat, utimes, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { AppendLog, type DirectoryLock, ignoreErrorCodes, lockDirectory } from '#file-system'
import { formatBytes, fromBase64, KiB, type Milliseconds, type RoomId, TabcastError } from '#protocol'
import type { TrackerLogger } from '../logger.ts'
import type { TrackerConfig, TrackerLimits } from '../options.ts'
import { DAY_MS, type RoomMutations, type RoomStorage } from './room-storage.ts'

const FORMAT = 1
const FORMAT_DIRECTORY_PATTERN = /^rooms-v(\d+)$/
const LOG_FILE_PATTERN = /^[0-9a-f]{32}\.log(\.new)?$/
const EXPIRY_INTERVAL_MS = DAY_MS / 24
/** The allocation unit of most file systems. */
const BLOCK_BYTES = 4 * KiB
/** A log is compacted once it exceeds twice its live size by this much. */
const COMPACTION_SLACK_BYTES = 64 * KiB

type RoomLogRecord = readonly [key: string, value: string | null]

interface RoomFile {
  readonly path: string
  readonly size: number
  /** The last time that the room had a tab. */
  readonly mtimeMs: Milliseconds
}

/** Stores each room as an append log, `rooms-v1/<room id in hex>.log`. */
export class FileRoomStorage implements RoomStorage {
  readonly #directory: string
  /** An empty file whose modification time is that of the last expiry run. */
  readonly #clockPath: string
  readonly #limits: TrackerLimits
  readonly #logger: TrackerLogger
  readonly #allocatedBytesByPath = new Map<string, number>()
  /** Has an entry for each open room: the size of its live entries when its log was last read. */
  readonly #liveBytesByPath = new Map<string, number>()
  readonly #expiryTimer = setInterval(() => this.#expireInBackground(), EXPIRY_INTERVAL_MS).unref()
  #pendingExpiry: Promise<void> = Promise.resolve()
  #lastExpiryMs = 0
  #lock: DirectoryLock | undefined
  #usedBytes = 0

  private constructor(dataDirectory: string, { limits, logger }: TrackerConfig) {
    this.#directory = join(dataDirectory, `rooms-v${FORMAT}`)
    this.#clockPath = join(dataDirectory, 'tracker.clock')
    this.#limits = limits
    this.#logger = logger
  }

  static async open(dataDirectory: string, config: TrackerConfig): Promise<FileRoomStorage> {
    const storage = new FileRoomStorage(dataDirectory, config)
    try {
      await mkdir(dataDirectory, { recursive: true })
      await assertSupportedFormat(dataDirectory)
      storage.#lock = await lockDirectory(
        join(dataDirectory, 'tracker.lock'),
        'Stop that tracker, or give this one another data directory.',
      )
      await mkdir(storage.#directory, { recursive: true, mode: 0o700 })
      await storage.checkHealth()
      await storage.#expireRooms()
      return storage
    } catch (cause) {
      await storage.close()
      if (cause instanceof TabcastError) throw cause
      const message = `The tracker cannot store records in dataDirectory ${dataDirectory}: ${cause}`
      throw new TabcastError('bad-argument', message, { cause })
    }
  }

  get usedBytes(): number {
    return this.#usedBytes
  }

  async openRoom(room: RoomId): Promise<Map<string, string>> {
    await this.#pendingExpiry
    const log = this.#getLog(room)
    const entries = await this.#readEntries(log)
    const liveBytes = entries.entries().reduce((sum, [key, value]) => sum + key.length + value.length, 0)
    this.#liveBytesByPath.set(log.path, liveBytes)
    await this.#markUsed(log.path)
    return entries
  }

  async writeEntries(room: RoomId, mutations: RoomMutations): Promise<void> {
    await this.#assertLocked()
    const log = this.#getLog(room)
    // Deletions go last, so that a crash cannot persist one without the entry that replaces it.
    const records = [...mutations].sort(([, a], [, b]) => Number(a === null) - Number(b === null))
    const fileBytes = await log.append(records, { durable: true })
    this.#recordFileSize(log.path, fileBytes)
    const hasDoubled = fileBytes > 2 * (this.#liveBytesByPath.get(log.path) ?? 0) + COMPACTION_SLACK_BYTES
    const isNearQuota = this.#usedBytes > this.#limits.diskBytes - COMPACTION_SLACK_BYTES
    if (hasDoubled || (isNearQuota && records.some(([, value]) => value === null)))
      await this.#compactLog(log)
  }

  async closeRoom(room: RoomId): Promise<void> {
    const { path } = this.#getLog(room)
    await this.#markUsed(path)
    this.#liveBytesByPath.delete(path)
  }

  assertQuota(bytes: number): void {
    const { diskBytes } = this.#limits
    if (this.#usedBytes + bytes <= diskBytes) return
    throw new TabcastError(
      'quota',
      `The tracker's disk quota of ${formatBytes(diskBytes)} is reached. Destroy broadcasts that are no longer needed, or raise the quota.`,
    )
  }

  async checkHealth(): Promise<void> {
    await this.#assertLocked()
    await access(this.#directory, constants.W_OK)
  }

  async close(): Promise<void> {
    clearInterval(this.#expiryTimer)
    await this.#pendingExpiry
    await this.#lock?.release()
  }

  /** The file name is in hex, because room ids are case-sensitive and file systems may not be. */
  #getLog(room: RoomId): AppendLog<RoomLogRecord> {
    return new AppendLog(join(this.#directory, `${fromBase64(room).toHex()}.log`), {
      computeChecksum: (json) => hash('sha256', json).slice(0, 8),
    })
  }

  async #readEntries(log: AppendLog<RoomLogRecord>): Promise<Map<string, string>> {
    const { records, corruptLineCount } = await log.read()
    if (corruptLineCount > 0) this.#logger.warn({ file: log.path, corruptLineCount }, 'skipped corrupt lines')
    const entries = new Map<string, string>()
    for (const [key, value] of records) {
      if (value === null) entries.delete(key)
      else entries.set(key, value)
    }
    return entries
  }

  async #compactLog(log: AppendLog<RoomLogRecord>): Promise<void> {
    const fileBytes = await log.replace(await this.#readEntries(log))
    this.#recordFileSize(log.path, fileBytes)
    this.#liveBytesByPath.set(log.path, fileBytes)
  }

  /** `fileBytes` is 0 for a deleted file. */
  #recordFileSize(path: string, fileBytes: number): void {
    const allocatedBytes = Math.ceil(fileBytes / BLOCK_BYTES) * BLOCK_BYTES
    this.#usedBytes += allocatedBytes - (this.#allocatedBytesByPath.get(path) ?? 0)
    if (allocatedBytes > 0) this.#allocatedBytesByPath.set(path, allocatedBytes)
    else this.#allocatedBytesByPath.delete(path)
  }

  #expireInBackground(): void {
    this.#pendingExpiry = this.#expireRooms().catch((err) =>
      this.#logger.error({ err }, 'could not expire rooms'),
    )
  }

  /** Deletes the logs of abandoned rooms and the files of interrupted compactions, and measures the rest. */
  async #expireRooms(): Promise<void> {
    const files = await this.#listFiles()
    const nowMs = Date.now()
    const ttlMs = this.#limits.abandonedRoomDays * DAY_MS
    const skippedMs = await this.#measureSkippedTime(files, nowMs)
    if (skippedMs > ttlMs) {
      const skippedDays = Math.round(skippedMs / DAY_MS)
      this.#logger.warn(
        { skippedDays },
        'the clock has jumped or the tracker was down; no room expires for that time',
      )
    }
    let expiredRoomCount = 0
    for (const { path, size, mtimeMs } of files) {
      const isOpen = this.#liveBytesByPath.has(path.replace(/\.new$/, ''))
      const lastUsedMs = isOpen ? nowMs : Math.min(mtimeMs + skippedMs, nowMs)
      const isLog = path.endsWith('.log')
      const isLive = isOpen || (isLog && nowMs - lastUsedMs <= ttlMs)
      if (!isLive) await rm(path, { force: true })
      else if (lastUsedMs !== mtimeMs) await setModifiedTime(path, lastUsedMs)
      if (!isOpen) this.#recordFileSize(path, isLive ? size : 0)
      if (!isLive && isLog) expiredRoomCount++
    }
    if (expiredRoomCount > 0)
      this.#logger.info({ expiredRoomCount }, 'deleted the records of abandoned rooms')
    // Written last: if it is lost, the next run only extends the rooms' time to live.
    await writeFile(this.#clockPath, '')
    await setModifiedTime(this.#clockPath, nowMs)
    this.#lastExpiryMs = nowMs
  }

  async #listFiles(): Promise<RoomFile[]> {
    const files: RoomFile[] = []
    for (const name of await readdir(this.#directory)) {
      const path = join(this.#directory, name)
      const stats = LOG_FILE_PATTERN.test(name) && (await stat(path).catch(ignoreErrorCodes('ENOENT')))
      if (stats) files.push({ path, size: stats.size, mtimeMs: stats.mtimeMs })
    }
    return files
  }

  /**
   * Returns the time since the previous expiry run, if that is too long for a running tracker. Downtime and a wrong
   * clock cannot be told apart, and in neither could a tab have joined, so that time does not count toward expiry.
   */
  async #measureSkippedTime(files: RoomFile[], nowMs: Milliseconds): Promise<Milliseconds> {
    const clock = await stat(this.#clockPath).catch(ignoreErrorCodes('ENOENT'))
    const newestWriteMs = files.reduce((newest, { mtimeMs }) => Math.max(newest, mtimeMs), 0)
    const elapsedMs = nowMs - (clock?.mtimeMs ?? newestWriteMs)
    return files.length > 0 && elapsedMs > 2 * EXPIRY_INTERVAL_MS ? elapsedMs : 0
  }

  /** Never records a time before the last expiry run, in case the clock has been set back since. */
  #markUsed(path: string): Promise<void> {
    return setModifiedTime(path, Math.max(Date.now(), this.#lastExpiryMs))
  }

  async #assertLocked(): Promise<void> {
    if (!(await this.#lock?.isHeld()))
      throw new Error(`This process no longer holds the lock on ${this.#directory}.`)
  }
}

async function assertSupportedFormat(dataDirectory: string): Promise<void> {
  for (const name of await readdir(dataDirectory)) {
    const format = Number(FORMAT_DIRECTORY_PATTERN.exec(name)?.[1] ?? FORMAT)
    if (format === FORMAT) continue
    throw new TabcastError(
      'format',
      `${join(dataDirectory, name)} has records in format ${format}; this tracker expects format ${FORMAT}. Upgrade the tracker, or use another directory.`,
    )
  }
}

function setModifiedTime(path: string, timeMs: Milliseconds): Promise<void> {
  return utimes(path, new Date(timeMs), new Date(timeMs)).catch(ignoreErrorCodes('ENOENT'))
}
