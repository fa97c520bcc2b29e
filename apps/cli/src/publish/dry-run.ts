import { formatBytes } from 'tabcast/node'
import { formatCount, printEvent, printWarning, withProgress } from '../terminal.ts'
import { SkipReporter } from './skip-reporter.ts'
import { SnapshotBuilder } from './snapshot.ts'
import type { SourceScan } from './source-scanner.ts'

const SIZE_COLUMN_WIDTH = 10

/** Reads every file as a publish would, and prints what it would send. */
export async function printDryRun(
  scan: SourceScan,
  name: string,
  driverKey: string | undefined,
): Promise<void> {
  const snapshot = await withProgress('hashing', name, (onProgress) =>
    new SnapshotBuilder(driverKey).build(scan, onProgress),
  )
  new SkipReporter().report(scan, snapshot)
  if (driverKey === undefined) {
    printWarning('bad-key', 'No room was specified, so files were not checked for its driver key.')
  }
  const { emptyDirectories, skippedEntries } = snapshot
  const files = snapshot.files.map(([path, { name, size, executable }]) => ({
    path: path || name,
    size,
    executable,
  }))
  const size = files.reduce((sum, file) => sum + file.size, 0)
  const skipped = [...scan.hiddenPaths.map((path) => ({ path, reason: 'it is hidden' })), ...skippedEntries]
  const formatRow = (sizeText: string, path: string) => `${sizeText.padStart(SIZE_COLUMN_WIDTH)}  ${path}`
  printEvent(
    'dry-run',
    { name, size, files, emptyDirectories, skipped },
    files.map((file) => formatRow(formatBytes(file.size), file.path)),
    emptyDirectories.map((path) => formatRow('', `${path}/`)),
    `Would publish ${name}: ${formatCount(files.length, 'file')}, ${formatBytes(size)}.`,
  )
}
