/** Reads the files of a scan, and builds the value to publish. */
import { createHash } from 'node:crypto'
import { type BigIntStats, statSync } from 'node:fs'
import { join, posix } from 'node:path'
import { type Folder, folder, type Progress, TabcastError } from 'tabcast/node'
import { DiskFile } from '#file-system'
import { computeDigest, readChunks } from '../digest.ts'
import { yieldToEventLoop } from '../event-loop.ts'
import type { DigestCache, FileSummary } from './digest-cache.ts'
import { encodeKeyNeedles, KeyDetector } from './key-detector.ts'
import { type SkippedEntry, type SourceScan, sumFileSizes, toUnreadableError } from './source-scanner.ts'

export interface SourceSnapshot {
  readonly value: File | Folder
  /** The path is `''` if the source is a file. */
  readonly files: [path: string, file: DiskFile][]
  readonly emptyDirectories: string[]
  /** Covers paths, contents, executable bits and empty directories, but not modification times. */
  readonly digest: string
  /** Those of the scan, and the files that contain the driver key. */
  readonly skippedEntries: SkippedEntry[]
}

export class SnapshotBuilder {
  readonly #keyNeedles: Buffer[]
  readonly #digestCache: DigestCache | undefined

  constructor(driverKey: string | undefined, digestCache?: DigestCache) {
    this.#digestCache = digestCache
    this.#keyNeedles = driverKey === undefined ? [] : encodeKeyNeedles(driverKey)
  }

  /**
   * Rejects with `'unreadable'` if a file has changed since `scan`.
   * @param copyPaths Maps the path of a file that keeps changing to a copy, which is read instead.
   */
  async build(
    scan: SourceScan,
    onProgress: (progress: Progress) => void,
    copyPaths = new Map<string, string>(),
  ): Promise<SourceSnapshot> {
    const totalBytes = sumFileSizes(scan.files)
    const files: SourceSnapshot['files'] = []
    const skippedEntries = [...scan.skippedEntries]
    const hash = createHash('sha256')
    let bytes = 0
    const onRead = (byteCount: number) => {
      bytes += byteCount
      onProgress({ bytes, totalBytes, waiting: undefined })
    }

    for (const [path, scannedStats] of scan.files) {
      const copyPath = copyPaths.get(path)
      const stats: BigIntStats = copyPath ? statSync(copyPath, { bigint: true }) : scannedStats
      const sourceFilePath = join(scan.sourcePath, path)
      const file = new DiskFile(copyPath ?? sourceFilePath, stats)
      const summarize = () =>
        this.#summarizeFile(file, onRead).catch((error) => {
          throw toUnreadableError(sourceFilePath, error)
        })
      const summary = await (this.#digestCache?.getOrCompute(path, stats, summarize) ?? summarize())
      await yieldToEventLoop()
      if (summary.containsKey && !scan.isDirectory) {
        throw new TabcastError(
          'bad-argument',
          `Cannot publish ${JSON.stringify(scan.sourcePath)}: it contains the room's driver key, which would let every reader publish.`,
        )
      }
      if (summary.containsKey) skippedEntries.push({ path, reason: "it contains the room's driver key" })
      else {
        hash.update(`${path || `/${file.name}`}\0${summary.digest}${file.executable ? ' executable' : ''}\0`)
        files.push([path, file])
      }
    }
    await this.#digestCache?.save(scan.files)

    const parents = new Set([...files.map(([path]) => path), ...scan.directories].map(posix.dirname))
    const emptyDirectories = scan.directories.filter((path) => !parents.has(path))
    for (const path of emptyDirectories) hash.update(`${path}/\0`)
    const value = (!scan.isDirectory && files[0]?.[1]) || folder(files, { directories: emptyDirectories })
    return { value, files, emptyDirectories, digest: hash.digest('base64url'), skippedEntries }
  }

  async #summarizeFile(file: File, onRead: (byteCount: number) => void): Promise<FileSummary> {
    const keyDetector = new KeyDetector(this.#keyNeedles)
    const digest = await computeDigest(readChunks(file), (chunk) => {
      keyDetector.update(chunk)
      onRead(chunk.length)
    })
    return { digest, containsKey: keyDetector.isFound }
  }
}
