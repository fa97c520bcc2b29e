/** Lists what `publish` would send, without reading any content. */
import { type BigIntStats, lstatSync, readdirSync, statSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { formatBytes, isHiddenPath, TabcastError } from 'tabcast/node'
import { getFileFingerprint, hasErrno } from '#file-system'
import { LIMITS } from '#protocol'
import { yieldToEventLoop } from '../event-loop.ts'
import { isSystemError } from '../exit.ts'
import { ExcludeRules, IGNORE_FILE_NAME } from './exclude-rules.ts'

export interface ScanOptions {
  readonly excludePatterns: string[]
  readonly includeHidden: boolean
  /** Skipped wherever they appear under the source: key files and Tabcast's data directory. */
  readonly privatePaths: string[]
}

export interface SkippedEntry {
  readonly path: string
  readonly reason: string
}

export interface SourceScan {
  readonly sourcePath: string
  readonly isDirectory: boolean
  /** By path relative to `sourcePath`, which is `''` if the source is a file. */
  readonly files: Map<string, BigIntStats>
  readonly directories: string[]
  readonly hiddenPaths: string[]
  readonly skippedEntries: SkippedEntry[]
  readonly unmatchedPatterns: { source: string; patterns: string[] }[]
}

/** Patterns that apply to the paths that start with `prefix`. */
interface ScopedRules {
  readonly prefix: string
  readonly rules: ExcludeRules
}

export async function scanSource(sourcePath: string, options: ScanOptions): Promise<SourceScan> {
  const rootStats = statSync(sourcePath, { bigint: true, throwIfNoEntry: false })
  if (!rootStats?.isFile() && !rootStats?.isDirectory()) {
    throw new TabcastError('bad-argument', `There is no file or directory at ${JSON.stringify(sourcePath)}.`)
  }
  const files = new Map<string, BigIntStats>()
  const directories: string[] = []
  const hiddenPaths: string[] = []
  const skippedEntries: SkippedEntry[] = []
  const argumentRules = ExcludeRules.fromArguments(options.excludePatterns, resolve(sourcePath))
  const allRules = [argumentRules]
  const privateInodes = new Set(
    options.privatePaths
      .flatMap((path) => statSync(path, { bigint: true, throwIfNoEntry: false }) ?? [])
      .map(getInodeKey),
  )

  /** @param outerRules Those of the enclosing directories' ignore files, innermost first. */
  async function scanDirectory(prefix: string, outerRules: ScopedRules[]): Promise<void> {
    const entries = readEntry(join(sourcePath, prefix), (path) => readdirSync(path, { withFileTypes: true }))
    const ownRules =
      entries?.some(({ name }) => name === IGNORE_FILE_NAME) &&
      readEntry(join(sourcePath, prefix, IGNORE_FILE_NAME), ExcludeRules.fromFile)
    if (ownRules) allRules.push(ownRules)
    const fileRules = ownRules ? [{ prefix, rules: ownRules }, ...outerRules] : outerRules
    const scopedRules = [{ prefix: '', rules: argumentRules }, ...fileRules]

    for (const entry of entries?.sort((a, b) => (a.name < b.name ? -1 : 1)) ?? []) {
      const path = prefix + entry.name
      const matchPath = entry.isDirectory() ? `${path}/` : path
      const verdict = scopedRules
        .map(({ prefix, rules }) => rules.evaluate(matchPath.slice(prefix.length)))
        .find(Boolean)
      if (verdict === 'exclude') continue
      if (verdict !== 'include' && !options.includeHidden && isHiddenPath(entry.name)) {
        if (entry.name !== IGNORE_FILE_NAME) hiddenPaths.push(path)
        continue
      }
      const stats = readEntry(join(sourcePath, path), (fullPath) => lstatSync(fullPath, { bigint: true }))
      const reason = getSkipReason(entry.name, stats, privateInodes)
      if (reason) skippedEntries.push({ path, reason })
      else if (stats?.isFile()) files.set(path, stats)
      else if (stats) {
        directories.push(path)
        await scanDirectory(`${path}/`, fileRules)
      }
      if (files.size > LIMITS.files) {
        throw new TabcastError(
          'limit',
          `${JSON.stringify(sourcePath)} has more than the limit of ${LIMITS.files} files. Split it, or use --exclude.`,
        )
      }
      await yieldToEventLoop()
    }
  }

  if (rootStats.isFile()) files.set('', rootStats)
  else await scanDirectory('', [])
  const totalBytes = sumFileSizes(files)
  if (totalBytes > LIMITS.broadcastBytes) {
    throw new TabcastError(
      'limit',
      `${JSON.stringify(sourcePath)} has ${formatBytes(totalBytes)}, and the limit is ${formatBytes(LIMITS.broadcastBytes)}.`,
    )
  }
  const unmatchedPatterns = allRules
    .map(({ source, unmatchedPatterns }) => ({ source, patterns: unmatchedPatterns }))
    .filter(({ patterns }) => patterns.length > 0)
  const isDirectory = rootStats.isDirectory()
  return { sourcePath, isDirectory, files, directories, hiddenPaths, skippedEntries, unmatchedPatterns }
}

export function sumFileSizes(files: SourceScan['files']): number {
  return files.values().reduce((sum, { size }) => sum + Number(size), 0)
}

/** Returns the paths that were created, modified or deleted between two scans. */
export function diffScans(before: SourceScan, after: SourceScan): string[] {
  const modifiedFiles = after.files.entries().flatMap(([path, stats]) => {
    const previous = before.files.get(path)
    return previous && getFileFingerprint(previous) !== getFileFingerprint(stats) ? [path] : []
  })
  const listPaths = ({ files, directories }: SourceScan) => new Set([...files.keys(), ...directories])
  return [...modifiedFiles, ...listPaths(before).symmetricDifference(listPaths(after))]
}

/** Converts a system error on an entry of the source to an error that names the entry and the remedy. */
export function toUnreadableError(path: string, cause: unknown): unknown {
  if (!isSystemError(cause)) return cause
  return new TabcastError(
    'unreadable',
    `Cannot read ${JSON.stringify(path)} (${cause.code}). Make it readable, or skip it with --exclude.`,
    { cause },
  )
}

/** Returns `undefined` if `path` was deleted during the scan, as temporary files often are. */
function readEntry<Result>(path: string, read: (path: string) => Result): Result | undefined {
  try {
    return read(path)
  } catch (error) {
    if (!hasErrno(error, 'ENOENT', 'ENOTDIR')) throw toUnreadableError(path, error)
  }
}

function getSkipReason(
  name: string,
  stats: BigIntStats | undefined,
  privateInodes: Set<string>,
): string | undefined {
  if (!stats) return name.includes('\uFFFD') ? 'its name is not UTF-8' : undefined
  if (privateInodes.has(getInodeKey(stats))) return "it holds a key or Tabcast's stores"
  if (stats.isSymbolicLink()) return 'it is a symbolic link'
  return stats.isFile() || stats.isDirectory() ? undefined : 'it is not a regular file'
}

const getInodeKey = ({ dev, ino }: BigIntStats): string => `${dev} ${ino}`
