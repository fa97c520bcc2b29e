/** Targets for the medians of Tabcast's runs. */
import { availableParallelism } from 'node:os'
import { MiB } from '#protocol'
import { IMPLEMENTATIONS, type ImplementationName } from './implementations.ts'
import { getLowerBoundRatio, getMiBPerSecond, getReceivedMiB, type RunMetrics } from './metrics.ts'

/** The series that a target compares with. The defaults are the same scenario and `tabcast`. */
export interface Baseline {
  scenario?: string
  implementation?: ImplementationName
}

export interface TargetResult {
  description: string
  measured: string
  /** Absent if a metric or baseline was not measured. */
  met?: boolean
}

export interface Target {
  description: string
  evaluate(
    run: RunMetrics,
    getBaseline: (baseline: Baseline) => RunMetrics | undefined,
  ): Omit<TargetResult, 'description'>
}

/** The browsers' share of all cores above which the processor limits a run. The kernel uses the remainder. */
const SATURATED_UTILIZATION = 0.85

const formatT = (value: number) => `${value.toFixed(2)} T`
const formatFactor = (value: number) => `${value.toFixed(2)}×`
const formatPercent = (value: number) => `${Number((100 * value).toFixed(1))}%`

const describeBaseline = ({ scenario, implementation }: Baseline) =>
  [implementation && IMPLEMENTATIONS[implementation].title, scenario].filter(Boolean).join(' in ')

interface Threshold {
  operator: '≤' | '≥'
  limit: number
  format(value: number): string
  /** Follows the limit in `description`. */
  suffix?: string
  baseline?: Baseline
  measure(run: RunMetrics, baselineRun: RunMetrics): number
}

function createTarget({ operator, limit, format, suffix = '', baseline = {}, measure }: Threshold): Target {
  return {
    description: [operator, format(limit), suffix, describeBaseline(baseline)].filter(Boolean).join(' '),
    evaluate(run, getBaseline) {
      const baselineRun = getBaseline(baseline)
      const value = baselineRun ? measure(run, baselineRun) : NaN
      if (Number.isNaN(value)) return { measured: 'not measured' }
      return { measured: format(value), met: operator === '≤' ? value <= limit : value >= limit }
    },
  }
}

export const limitTime = (limit: number): Target =>
  createTarget({ operator: '≤', limit, format: formatT, measure: getLowerBoundRatio })

export const limitJoinerTime = (limit: number): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: formatT,
    suffix: 'for joiners',
    measure: ({ joinerSeconds = NaN, lowerBoundSeconds = NaN }) => joinerSeconds / lowerBoundSeconds,
  })

export const limitCopies = (limit: number): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: (value) => `${value.toFixed(2)} copies`,
    measure: ({ copies }) => copies,
  })

export const limitSendsPerMiB = (limit: number): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: (value) => `${Math.round(value)} sends`,
    suffix: 'per MiB received',
    measure: (run) => (run.sendCount ?? NaN) / getReceivedMiB(run),
  })

export const limitMemoryGrowth = (limitMiB: number): Target =>
  createTarget({
    operator: '≤',
    limit: limitMiB,
    format: (value) => `${Math.round(value)} MiB`,
    suffix: 'of memory growth per tab',
    measure: ({ memoryGrowthBytes = NaN }) => memoryGrowthBytes / MiB,
  })

export const limitLongestTask = (limitMs: number): Target =>
  createTarget({
    operator: '≤',
    limit: limitMs,
    format: (value) => `${value} ms`,
    suffix: 'for the longest main-thread task',
    measure: ({ longestTaskMs = NaN }) => longestTaskMs,
  })

export const limitRelativeTraffic = (limit: number, baseline: Baseline): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: formatFactor,
    suffix: 'the network bytes of',
    baseline,
    measure: (run, { networkBytes = NaN }) => (run.networkBytes ?? NaN) / networkBytes,
  })

/** The allowed time is `limit` times the baseline's, plus `toleranceMs`. */
export const limitRelativeTime = (limit: number, baseline: Baseline, toleranceMs = 0): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: formatFactor,
    suffix: toleranceMs ? `(after subtracting ${toleranceMs} ms) the time of` : 'the time of',
    baseline,
    measure: (run, { seconds }) => (run.seconds - toleranceMs / 1000) / seconds,
  })

export const limitRelativeLowerBoundRatio = (limit: number, baseline: Baseline): Target =>
  createTarget({
    operator: '≤',
    limit,
    format: formatFactor,
    suffix: 'the multiple of T of',
    baseline,
    measure: (run, baselineRun) => getLowerBoundRatio(run) / getLowerBoundRatio(baselineRun),
  })

export const requireSpeedup = (limit: number, implementation: ImplementationName): Target =>
  createTarget({
    operator: '≥',
    limit,
    format: formatFactor,
    suffix: 'as fast as',
    baseline: { implementation },
    measure: (run, { seconds }) => seconds / run.seconds,
  })

export const requireRelativeRate = (limit: number, baseline: Baseline): Target =>
  createTarget({
    operator: '≥',
    limit,
    format: formatPercent,
    suffix: 'of the rate of',
    baseline,
    measure: (run, baselineRun) => getMiBPerSecond(run) / getMiBPerSecond(baselineRun),
  })

export const requireEither = (first: Target, second: Target): Target => ({
  description: `${first.description}, or ${second.description}`,
  evaluate(run, getBaseline) {
    const [a, b] = [first.evaluate(run, getBaseline), second.evaluate(run, getBaseline)]
    return {
      measured: `${a.measured}; ${b.measured}`,
      met: a.met || b.met || (a.met === undefined ? a.met : b.met),
    }
  },
})

/** `target` can be met only by a run that the processor limited. */
export const requireSaturation = (target: Target): Target => ({
  description: `${target.description} with all cores saturated`,
  evaluate(run, getBaseline) {
    const utilization = (run.busyCores ?? 0) / availableParallelism()
    const { measured, met } = target.evaluate(run, getBaseline)
    return {
      measured: `${measured} at ${formatPercent(utilization)} utilization`,
      met: utilization >= SATURATED_UTILIZATION && met,
    }
  },
})
