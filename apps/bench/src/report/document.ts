/** `--report`: writes the results section of docs/benchmarks.md, and the chart. */
import { readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { EXPERIMENTS } from '../experiments.ts'
import { ROOT_DIRECTORY } from '../paths.ts'
import { computeMedianRun, type Results } from '../results.ts'
import type { BenchmarkScenario } from '../scenario.ts'
import { SCENARIOS } from '../scenarios.ts'
import { drawChart } from './chart.ts'
import { createSeriesRows, formatMarkdownTable, formatSeconds, SERIES_HEADER } from './tables.ts'

const DOCUMENT_FILE = join(ROOT_DIRECTORY, 'docs/benchmarks.md')
const CHART_FILE = join(ROOT_DIRECTORY, 'docs/benchmarks.svg')
const GENERATED_SECTION = /(?<=<!-- results:start -->\n).*(?=<!-- results:end -->)/s

const formatCode = (name: string) => `\`${name}\``
const joinDistinct = (texts: string[]) => [...new Set(texts)].sort().join('; ')

function createScenarioRows({ name, summary }: BenchmarkScenario, results: Results): string[][] {
  const lowerBound = computeMedianRun(results.series[`${name}/tabcast`])?.lowerBoundSeconds
  const description = `${formatCode(name)}: ${summary}${lowerBound ? ` (T = ${formatSeconds(lowerBound)})` : ''}`
  return createSeriesRows(name, results).map((row, index) => [index === 0 ? description : '', ...row])
}

function formatResultsSection(results: Results): string {
  const provenances = [...Object.values(results.series), ...Object.values(results.experiments)]
  const unmeasured = [
    ...SCENARIOS.filter(({ name }) => createSeriesRows(name, results).length === 0),
    ...EXPERIMENTS.filter(({ name }) => !results.experiments[name]),
  ]
  return [
    `Measured on ${joinDistinct(provenances.map(({ date }) => date))}. Machine: ${joinDistinct(provenances.map(({ machine }) => machine))}.`,
    formatMarkdownTable([
      ['Scenario', ...SERIES_HEADER],
      ...SCENARIOS.flatMap((scenario) => createScenarioRows(scenario, results)),
    ]),
    ...EXPERIMENTS.flatMap(({ name, summary }) => {
      const rows = results.experiments[name]?.rows
      return rows ? [`### ${formatCode(name)}: ${summary}`, formatMarkdownTable(rows)] : []
    }),
    ...(unmeasured.length > 0
      ? [`Not measured: ${unmeasured.map(({ name }) => formatCode(name)).join(', ')}.`]
      : []),
  ].join('\n\n')
}

/** Returns the paths of the written files. */
export async function writeReport(results: Results): Promise<string[]> {
  const markdown = await readFile(DOCUMENT_FILE, 'utf8')
  await writeFile(
    DOCUMENT_FILE,
    markdown.replace(GENERATED_SECTION, () => `${formatResultsSection(results)}\n`),
  )
  await writeFile(CHART_FILE, drawChart(SCENARIOS, results))
  return [DOCUMENT_FILE, CHART_FILE]
}
