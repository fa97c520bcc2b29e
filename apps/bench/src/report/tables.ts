/** Formats results for a terminal or as Markdown. The first row of a table is its header. */
import { formatBytes } from '#protocol'
import { IMPLEMENTATIONS, isImplementationName } from '../implementations.ts'
import { getLowerBoundRatio, getMiBPerSecond, getReceivedMiB, type RunMetrics } from '../metrics.ts'
import { computeMedianRun, type Results } from '../results.ts'
import type { TargetResult } from '../targets.ts'

export function formatTextTable(rows: string[][]): string {
  const getWidth = (column: number) => Math.max(...rows.map((row) => row[column]?.length ?? 0))
  const padCell = (cell: string, column: number) =>
    column === 0 ? cell.padEnd(getWidth(0)) : cell.padStart(getWidth(column))
  return rows.map((row) => row.map(padCell).join('  ').trimEnd()).join('\n')
}

export function formatMarkdownTable([header = [], ...rows]: string[][]): string {
  const formatRow = (row: string[]) => `| ${row.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`
  return [header, header.map(() => '---'), ...rows].map(formatRow).join('\n')
}

export const formatSeconds = (seconds: number): string =>
  seconds < 1 ? `${(1000 * seconds).toFixed(0)} ms` : `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`

/** A cell is empty if its formatter returns a falsy value. */
const COLUMNS: Record<string, (run: RunMetrics) => string | 0 | undefined> = {
  Time: ({ seconds }) => formatSeconds(seconds),
  '× T': (run) => run.lowerBoundSeconds && getLowerBoundRatio(run).toFixed(2),
  Copies: ({ readerCount, copies }) => readerCount && copies.toFixed(2),
  'MiB/s': (run) => getMiBPerSecond(run).toFixed(1),
  'Sends/MiB': (run) => run.sendCount && (run.sendCount / getReceivedMiB(run)).toFixed(1),
  'CPU s/MiB': (run) => run.processorSeconds && (run.processorSeconds / getReceivedMiB(run)).toFixed(3),
  'Busy cores': ({ busyCores }) => busyCores?.toFixed(1),
  'Traffic/reader': ({ networkBytes, readerCount }) =>
    readerCount && networkBytes && formatBytes(Math.round(networkBytes / readerCount)),
  Relayed: ({ relayedBytes }) => relayedBytes && formatBytes(relayedBytes),
}

export const formatRun = (run: RunMetrics): string =>
  Object.entries(COLUMNS)
    .flatMap(([name, format]) => {
      const cell = format(run)
      if (!cell) return []
      return name === 'Time'
        ? cell
        : `${cell} ${name.replace(/^[A-Z](?=[a-z]{2})/, (letter) => letter.toLowerCase())}`
    })
    .join(', ')

export const SERIES_HEADER = ['Implementation', ...Object.keys(COLUMNS), 'Range', 'Runs']

/** Creates a row of medians for each implementation that was measured in the scenario. */
export function createSeriesRows(scenarioName: string, results: Results): string[][] {
  return Object.keys(IMPLEMENTATIONS)
    .filter(isImplementationName)
    .flatMap((name) => {
      const series = results.series[`${scenarioName}/${name}`]
      if (!series) return []
      const { runs, failures } = series
      const median = computeMedianRun(series)
      const times = runs.map(({ seconds }) => seconds)
      return [
        [
          IMPLEMENTATIONS[name].title,
          ...Object.values(COLUMNS).map((format) => (median && format(median)) || ''),
          runs.length > 1
            ? `${formatSeconds(Math.min(...times))} to ${formatSeconds(Math.max(...times))}`
            : '',
          failures.length > 0 ? `${runs.length}, and ${failures.length} failed` : `${runs.length}`,
        ],
      ]
    })
}

export function formatTargetResult(
  scenarioName: string,
  { description, measured, met }: TargetResult,
): string {
  const status = met ? 'met' : 'missed'
  return `${(met === undefined ? 'unknown' : status).padEnd(8)}${scenarioName.padEnd(14)}${description}: ${measured}`
}
