/** `publish --watch`. It polls, which also works on network drives and for directories that are replaced by a rename. */
import { constants } from 'node:fs'
import { copyFile, mkdir, mkdtempDisposable, utimes } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { basename, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { FileChangedError, hasErrno } from '#file-system'
import { hasErrorCode } from '../connection.ts'
import { stopSignal } from '../exit.ts'
import { RetryPolicy } from '../retry.ts'
import { printWarning } from '../terminal.ts'
import { formatList } from './skip-reporter.ts'
import { diffScans, type SourceScan } from './source-scanner.ts'

const MIN_SCAN_INTERVAL_MS = 300
/** The maximum fraction of time spent scanning. */
const SCAN_DUTY_CYCLE = 0.1
/** After this long without two equal scans, the files that keep changing are published as they are. */
const DEBOUNCE_TIMEOUT_MS = 10_000

interface WatchCallbacks {
  scan(): Promise<SourceScan>
  publish(scan: SourceScan, copyPaths: Map<string, string>): Promise<void>
}

/** Publishes `initialScan` and then each change, until a stop request. Only an invalid initial source is fatal. */
export async function watchSource(initialScan: SourceScan, callbacks: WatchCallbacks): Promise<never> {
  const retryPolicy = new RetryPolicy()
  const reportedPaths = new Set<string>()
  /** The files that changed since the source was last stable for a whole publish. */
  const volatilePaths = new Set<string>()
  let previousScan = initialScan
  let publishedScan: SourceScan | undefined
  let failure: { scan: SourceScan; retryAtMs: number } | undefined
  let deadlineMs = Number.POSITIVE_INFINITY

  for (let intervalMs = 0; ; await sleep(intervalMs, undefined, { signal: stopSignal })) {
    const isInitial = intervalMs === 0
    const startMs = performance.now()
    let scan = previousScan
    try {
      intervalMs = MIN_SCAN_INTERVAL_MS
      if (!isInitial) scan = await callbacks.scan()
      intervalMs = Math.max(intervalMs, (performance.now() - startMs) / SCAN_DUTY_CYCLE)
      const changedPaths = diffScans(previousScan, scan)
      previousScan = scan
      if (publishedScan && diffScans(publishedScan, scan).length === 0) {
        deadlineMs = Number.POSITIVE_INFINITY
        continue
      }
      if (failure && startMs < failure.retryAtMs && diffScans(failure.scan, scan).length === 0) continue
      for (const path of changedPaths) volatilePaths.add(path)
      deadlineMs = Math.min(deadlineMs, startMs + DEBOUNCE_TIMEOUT_MS)
      const isOverdue = startMs >= deadlineMs
      if (changedPaths.length > 0 && !isOverdue) continue

      const unreportedPaths = changedPaths.filter((path) => scan.files.has(path) && !reportedPaths.has(path))
      for (const path of unreportedPaths) reportedPaths.add(path)
      if (unreportedPaths.length > 0) warnOfVolatileFiles(scan, unreportedPaths)
      await publishWithCopies(scan, isOverdue ? volatilePaths : new Set(), callbacks)
      publishedScan = scan
      failure = undefined
      retryPolicy.reset()
    } catch (error) {
      // The next scan finds the change. The deadline keeps running, so this cannot repeat indefinitely.
      if (isFileChangedError(error)) continue
      if (isInitial && hasErrorCode(error, 'bad-argument', 'bad-path', 'limit', 'unreadable')) throw error
      retryPolicy.reportFailure(error)
      failure = { scan, retryAtMs: performance.now() + retryPolicy.takeDelayMs() }
    }
    volatilePaths.clear()
    deadlineMs = Number.POSITIVE_INFINITY
  }
}

/** Returns whether a file was modified or deleted between a scan and a read. */
export function isFileChangedError(error: unknown): boolean {
  return error instanceof FileChangedError || (error instanceof Error && isFileChangedError(error.cause))
}

/** A publish reads each file twice, so a file that keeps changing is published from a temporary copy. */
async function publishWithCopies(
  scan: SourceScan,
  volatilePaths: Set<string>,
  { publish }: WatchCallbacks,
): Promise<void> {
  if (volatilePaths.size === 0) return publish(scan, new Map())
  await using temporaryDirectory = await mkdtempDisposable(join(tmpdir(), 'tabcast-'))
  const files = new Map(scan.files)
  const copyPaths = new Map<string, string>()
  for (const [index, path] of [...volatilePaths].entries()) {
    const stats = files.get(path)
    if (!stats) continue
    const sourceFilePath = resolve(scan.sourcePath, path)
    // The copy keeps the file's name, from which its media type is derived.
    const copyDirectory = join(temporaryDirectory.path, String(index))
    const copyPath = join(copyDirectory, basename(sourceFilePath))
    await mkdir(copyDirectory)
    try {
      await copyFile(sourceFilePath, copyPath, constants.COPYFILE_FICLONE)
      await utimes(copyPath, stats.atime, stats.mtime)
      copyPaths.set(path, copyPath)
    } catch (error) {
      if (!hasErrno(error, 'ENOENT')) throw error
      files.delete(path)
    }
  }
  await publish({ ...scan, files }, copyPaths)
}

function warnOfVolatileFiles({ sourcePath }: SourceScan, paths: string[]): void {
  printWarning(
    'unstable',
    `Still changing after ${DEBOUNCE_TIMEOUT_MS / 1000} s, and published as is: ${formatList(paths.map((path) => path || sourcePath))}. --exclude avoids the delay.`,
  )
}
