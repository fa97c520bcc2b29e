/** The schema of `results.json`. */
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import type { ImplementationName } from './implementations.ts'
import { computeMedian, type RunMetrics } from './metrics.ts'
import { OUTPUT_DIRECTORY, ROOT_DIRECTORY } from './paths.ts'
import type { Target, TargetResult } from './targets.ts'

export interface Provenance {
  date: string
  commit: string
  machine: string
}

/** The runs of one implementation in one scenario. */
export interface Series extends Provenance {
  runs: RunMetrics[]
  /** The error message of each failed run. */
  failures: string[]
}

/** The output of an experiment. `rows[0]` is the table's header. */
export interface ExperimentResult {
  rows: string[][]
  targetResults: TargetResult[]
}

export interface Results {
  series: Record<`${string}/${ImplementationName}`, Series>
  experiments: Record<string, ExperimentResult & Provenance>
}

export const PUBLISHED_RESULTS_FILE = join(ROOT_DIRECTORY, 'apps/bench/results.json')
export const LOCAL_RESULTS_FILE = join(OUTPUT_DIRECTORY, 'results.json')

export const createResults = (): Results => ({ series: {}, experiments: {} })

export const readResults = (file: string): Results =>
  existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : createResults()

/** Omits the series of `--other-build`, which are comparable only within one invocation. */
export function writeResults(file: string, results: Results): void {
  const series = Object.fromEntries(Object.entries(results.series).filter(([key]) => !key.endsWith('/other')))
  mkdirSync(dirname(file), { recursive: true })
  writeFileSync(file, `${JSON.stringify({ ...results, series }, null, 2)}\n`)
}

export const mergeResults = (older: Results, newer: Results): Results => ({
  series: { ...older.series, ...newer.series },
  experiments: { ...older.experiments, ...newer.experiments },
})

/** Computes the median of each metric independently. */
export function computeMedianRun(series: Series | undefined): RunMetrics | undefined {
  const runs: Record<string, number>[] = series?.runs ?? []
  if (!runs[0]) return undefined
  const medians = Object.keys(runs[0]).map((key) => [key, computeMedian(runs.map((run) => run[key] ?? NaN))])
  return Object.fromEntries(medians)
}

export function evaluateTargets(scenarioName: string, targets: Target[], results: Results): TargetResult[] {
  const series = results.series[`${scenarioName}/tabcast`]
  if (!series) return []
  const run = computeMedianRun(series)
  return targets.map(({ description, evaluate }) => {
    // The median of only the successful runs would be biased.
    if (!run || series.failures.length > 0) return { description, measured: 'a run failed', met: false }
    return {
      description,
      ...evaluate(run, ({ scenario = scenarioName, implementation = 'tabcast' }) =>
        computeMedianRun(results.series[`${scenario}/${implementation}`]),
      ),
    }
  })
}
