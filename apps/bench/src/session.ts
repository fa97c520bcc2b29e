/** Executes a plan, printing and saving each result when it is available. */
import { availableParallelism, cpus, release, totalmem } from 'node:os'
import { captureOutput, findChromium } from '#harness'
import { formatBytes, GiB } from '#protocol'
import { runBrowserTrial } from './browser-trial.ts'
import { IMPLEMENTATIONS, type ImplementationName } from './implementations.ts'
import type { BenchmarkPlan } from './options.ts'
import type { LibraryName } from './page/adapter.ts'
import { ROOT_DIRECTORY } from './paths.ts'
import {
  createSeriesRows,
  formatRun,
  formatTargetResult,
  formatTextTable,
  SERIES_HEADER,
} from './report/tables.ts'
import {
  createResults,
  evaluateTargets,
  LOCAL_RESULTS_FILE,
  mergeResults,
  type Provenance,
  type Results,
  readResults,
  writeResults,
} from './results.ts'
import { runRsyncTrial } from './rsync-trial.ts'
import type { BenchmarkScenario } from './scenario.ts'
import { sweepPieceLength } from './sweep.ts'
import { Testbed } from './testbed/testbed.ts'
import { runVisitorTrial } from './visitor-trial.ts'

const DEFAULT_RUN_COUNT = 5

export const getLibraries = ({ scenarios }: BenchmarkPlan): Set<LibraryName> =>
  new Set(
    scenarios
      .flatMap(({ implementations }) => implementations)
      .flatMap((name) => IMPLEMENTATIONS[name].tabConfig?.library ?? []),
  )

async function getProvenance(): Promise<Provenance> {
  const browser = (await captureOutput(findChromium(), ['--version'])).match(/^\D*\d+/)?.[0]
  const hardware = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / GiB)} GiB`
  return {
    date: new Date().toISOString().slice(0, 10),
    commit: (await captureOutput('git', ['-C', ROOT_DIRECTORY, 'describe', '--always', '--dirty'])).trim(),
    machine: `${hardware}, Linux ${release().split('-')[0]}, ${browser}, Node ${process.versions.node}`,
  }
}

class BenchmarkSession {
  readonly #plan: BenchmarkPlan
  readonly #provenance: Provenance
  readonly #newResults = createResults()

  constructor(plan: BenchmarkPlan, provenance: Provenance) {
    this.#plan = plan
    this.#provenance = provenance
  }

  get hasFailures(): boolean {
    return Object.values(this.#newResults.series).some(({ failures }) => failures.length > 0)
  }

  async runScenarios(): Promise<void> {
    const { scenarios, options } = this.#plan
    if (scenarios.length === 0) return
    await using testbed = await Testbed.start(getLibraries(this.#plan), options.otherBuild)
    for (const signal of ['SIGINT', 'SIGTERM'])
      process.once(signal, () => testbed[Symbol.asyncDispose]().finally(() => process.exit(1)))
    const overrides = [
      options.readers && `${options.readers} readers`,
      options.size && formatBytes(options.size),
    ]
    for (const scenario of scenarios) {
      console.log(
        `\n${scenario.name}: ${[scenario.summary, ...overrides.filter(Boolean)].join('; changed to ')}`,
      )
      if (options.sweep) await sweepPieceLength(testbed, scenario, options.runs)
      else await this.#runScenario(testbed, scenario)
    }
  }

  async runExperiments(): Promise<void> {
    for (const { name, summary, run } of this.#plan.experiments) {
      console.log(`\n${name}: ${summary}`)
      const result = await run(this.#getComparableResults())
      this.#newResults.experiments[name] = { ...this.#provenance, ...result }
      this.#saveResults()
      console.log(`\n${formatTextTable(result.rows)}`)
    }
  }

  /** Runs last, since a target can depend on a scenario later in the plan. */
  printTargets(): void {
    const results = this.#getComparableResults()
    const lines = [
      ...this.#plan.scenarios
        .filter(({ name }) => this.#newResults.series[`${name}/tabcast`])
        .flatMap(({ name, targets }) =>
          evaluateTargets(name, targets, results).map((result) => formatTargetResult(name, result)),
        ),
      ...Object.entries(this.#newResults.experiments).flatMap(([name, { targetResults }]) =>
        targetResults.map((result) => formatTargetResult(name, result)),
      ),
    ]
    if (lines.length > 0) console.log(`\nTargets\n${lines.join('\n')}`)
  }

  /** Includes the results of earlier invocations only if this one runs the scenarios unmodified. */
  #getComparableResults(): Results {
    return this.#plan.isStandard
      ? mergeResults(readResults(LOCAL_RESULTS_FILE), this.#newResults)
      : this.#newResults
  }

  #saveResults(): void {
    if (this.#plan.isStandard) writeResults(LOCAL_RESULTS_FILE, this.#getComparableResults())
  }

  #getRunCount(
    { runCount = DEFAULT_RUN_COUNT }: BenchmarkScenario,
    implementation: ImplementationName,
  ): number {
    const { runs = runCount, baselineRuns = Infinity } = this.#plan.options
    if (IMPLEMENTATIONS[implementation].runsOnce) return 1
    return implementation === 'tabcast' ? runs : Math.min(runs, baselineRuns)
  }

  async #runScenario(testbed: Testbed, scenario: BenchmarkScenario): Promise<void> {
    const maxRunCount = Math.max(...scenario.implementations.map((name) => this.#getRunCount(scenario, name)))
    // The implementations are interleaved, so that drift in the machine's speed affects them equally.
    for (let runNumber = 1; runNumber <= maxRunCount; runNumber++) {
      for (const name of scenario.implementations) {
        if (runNumber <= this.#getRunCount(scenario, name))
          await this.#runTrial(testbed, scenario, name, runNumber)
      }
    }
    if (maxRunCount > 1)
      console.log(
        `\n${formatTextTable([SERIES_HEADER, ...createSeriesRows(scenario.name, this.#newResults)])}`,
      )
  }

  async #runTrial(
    testbed: Testbed,
    scenario: BenchmarkScenario,
    implementation: ImplementationName,
    seed: number,
  ): Promise<void> {
    const { pieceSize: pieceBytes, trace, profile } = this.#plan.options
    const key = `${scenario.name}/${implementation}` as const
    const series = this.#newResults.series[key] ?? { ...this.#provenance, runs: [], failures: [] }
    this.#newResults.series[key] = series
    const label = `  ${implementation.padEnd(9)} #${seed}:`
    try {
      await testbed.reset()
      const runTrial =
        implementation === 'rsync' ? runRsyncTrial : scenario.cdn ? runVisitorTrial : runBrowserTrial
      const run = await runTrial(testbed, { scenario, implementation, seed, pieceBytes, trace, profile })
      series.runs.push(run)
      console.log(label, formatRun(run))
    } catch (error) {
      // A run interrupted by a signal is not a failure of the implementation.
      if (testbed.isClosed) throw error
      series.failures.push(String(error).split('\n')[0] ?? '')
      console.error(label, 'failed:', error)
    }
    this.#saveResults()
  }
}

/** Returns whether every run finished with the correct bytes. A missed target is not a failure. */
export async function runPlan(plan: BenchmarkPlan): Promise<boolean> {
  const session = new BenchmarkSession(plan, await getProvenance())
  await session.runScenarios()
  await session.runExperiments()
  session.printTargets()
  return !session.hasFailures
}
