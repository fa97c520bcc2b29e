import { existsSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { Command, InvalidArgumentError } from 'commander'
import { parseBytes } from '#protocol'
import { EXPERIMENTS, type Experiment } from './experiments.ts'
import { IMPLEMENTATIONS, type ImplementationName, isImplementationName } from './implementations.ts'
import type { BenchmarkScenario } from './scenario.ts'
import { SCENARIOS } from './scenarios.ts'
import { limitRelativeTime } from './targets.ts'

export interface BenchmarkOptions {
  implementations?: ImplementationName[]
  otherBuild?: string
  runs?: number
  baselineRuns?: number
  readers?: number
  size?: number
  pieceSize?: number
  plainHttp?: boolean
  sweep?: boolean
  trace?: boolean
  profile?: string
  build: boolean
  report?: boolean
}

export interface BenchmarkPlan {
  scenarios: BenchmarkScenario[]
  experiments: Experiment[]
  options: BenchmarkOptions
  /** No option modifies or instruments the scenarios, so their results are saved for `--report`. */
  isStandard: boolean
}

const IMPLEMENTATION_LIST = Object.keys(IMPLEMENTATIONS).join(', ')

function parseSize(text: string): number {
  const bytes = parseBytes(text)
  if (bytes) return bytes
  throw new InvalidArgumentError('Expected a size such as 200KiB or 8MiB.')
}

function parseCount(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text)
  throw new InvalidArgumentError('Expected a positive integer.')
}

function parseImplementations(text: string): ImplementationName[] {
  const names = text.split(',')
  if (names.every(isImplementationName)) return names
  throw new InvalidArgumentError(`Expected any of ${IMPLEMENTATION_LIST}.`)
}

function parseBuildDirectory(path: string): string {
  if (existsSync(join(path, 'node/tracker.js'))) return resolve(path)
  throw new InvalidArgumentError('Expected the dist directory of a built checkout, with node/tracker.js.')
}

function applyOptions(scenario: BenchmarkScenario, options: BenchmarkOptions): BenchmarkScenario {
  const { payload, targets } = scenario
  const { otherBuild, size, sweep } = options
  const implementations = new Set(options.implementations ?? scenario.implementations)
  if (otherBuild) implementations.add('other')
  return {
    ...scenario,
    implementations: sweep ? ['tuned'] : [...implementations],
    targets: otherBuild ? [...targets, limitRelativeTime(1, { implementation: 'other' })] : targets,
    readerCount: options.readers ?? scenario.readerCount,
    payload: size && payload.kind !== 'package' ? { ...payload, bytes: size } : payload,
    usesPlainHttp: options.plainHttp ?? scenario.usesPlainHttp,
  }
}

export function parsePlan(argv: string[]): BenchmarkPlan {
  const benchmarks = [...SCENARIOS, ...EXPERIMENTS]
  const allNames = benchmarks.map(({ name }) => name)
  const command = new Command('npm run bench --')
    .argument('[scenario...]', 'default: all')
    .option('-i, --implementations <names>', `comma-separated: ${IMPLEMENTATION_LIST}`, parseImplementations)
    .option(
      '--other-build <dist>',
      'also measure this build of Tabcast, with its own tracker',
      parseBuildDirectory,
    )
    .option(
      '-n, --runs <count>',
      'runs of each implementation, except the slow ones that run once',
      parseCount,
    )
    .option('--baseline-runs <count>', 'maximum runs of each implementation other than Tabcast', parseCount)
    .option('--readers <count>', 'override the number of readers', parseCount)
    .option('--size <bytes>', 'override the size of a random payload', parseSize)
    .option('--piece-size <bytes>', 'override the length of a piece, message or record', parseSize)
    .option('--plain-http', 'serve a page that is not a secure context')
    .option('--sweep', "find WebTorrent's fastest piece length from 16 KiB to 1 MiB")
    .option('--trace', 'print the timeline of each run')
    .option('--profile <tab>', "profile one tab's main thread: source, reader-1, ...")
    .option('--no-build', 'use the existing dist/')
    .option(
      '--report',
      'write docs/benchmarks.md and its chart from the saved results; alone, measure nothing',
    )
    .addHelpText(
      'after',
      `\nScenarios:\n${benchmarks.map(({ name, summary }) => `  ${name.padEnd(15)}${summary}`).join('\n')}`,
    )
    .parse(argv, { from: 'user' })

  const options = command.opts<BenchmarkOptions>()
  const unknownName = command.args.find((name) => !allNames.includes(name))
  if (unknownName) command.error(`Unknown scenario ${unknownName}: expected any of ${allNames.join(', ')}.`)
  if (options.implementations?.includes('other') && !options.otherBuild)
    command.error('The implementation "other" requires --other-build.')
  const names = command.args.length > 0 || options.report ? command.args : allNames
  const selectNamed = <Item extends { name: string }>(items: Item[]) =>
    names.flatMap((name) => items.filter((item) => item.name === name))

  const { readers, size, pieceSize, plainHttp, trace, profile } = options
  return {
    scenarios: selectNamed(SCENARIOS).map((scenario) => applyOptions(scenario, options)),
    experiments: selectNamed(EXPERIMENTS),
    options,
    isStandard: !(readers || size || pieceSize || plainHttp || trace || profile),
  }
}
