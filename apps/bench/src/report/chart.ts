/** The README's chart: the time until the last reader is done, as bars. */
import { IMPLEMENTATIONS } from '../implementations.ts'
import { computeMedianRun, type Results } from '../results.ts'
import type { BenchmarkScenario } from '../scenario.ts'
import { formatSeconds } from './tables.ts'

const CHARTED_SCENARIOS = ['crowd-8', 'crowd-8-slow', 'crowd-16', 'real-json']

const WIDTH = 720
const MARGIN = 20
const BARS_LEFT = 190
const BARS_WIDTH = 450
const ROW_HEIGHT = 24
const PANEL_GAP = 18

// The chart has its own background, so it is readable if the page's theme differs from the system's.
const STYLE = `
  svg { --background: #ffffff; --text: #1f2328; --muted: #59636e; --tabcast: #0969da; --baseline: #9aa4af }
  @media (prefers-color-scheme: dark) {
    svg { --background: #0d1117; --text: #f0f6fc; --muted: #9ea7b3; --tabcast: #4493f8; --baseline: #59636e }
  }
  text { font: 13px system-ui, sans-serif; fill: var(--text); dominant-baseline: central }
  .background { fill: var(--background) }
  .muted { fill: var(--muted) }
  .strong { font-weight: 600 }
  .tabcast { fill: var(--tabcast) }
  .baseline { fill: var(--baseline) }`

const escapeXml = (text: string) => text.replaceAll('&', '&amp;').replaceAll('<', '&lt;')

const drawLabel = (x: number, y: number, text: string, className = '') =>
  `<text x="${x.toFixed(1)}" y="${y}" class="${className}">${escapeXml(text)}</text>`

function createBars({ name, implementations }: BenchmarkScenario, results: Results) {
  return implementations
    .flatMap((implementation) => {
      const run = computeMedianRun(results.series[`${name}/${implementation}`])
      return run
        ? [{ ...run, title: IMPLEMENTATIONS[implementation].title, isTabcast: implementation === 'tabcast' }]
        : []
    })
    .sort((a, b) => a.seconds - b.seconds)
}

export function drawChart(scenarios: BenchmarkScenario[], results: Results): string {
  const panels = scenarios
    .filter(({ name }) => CHARTED_SCENARIOS.includes(name))
    .map((scenario) => ({ summary: scenario.summary, bars: createBars(scenario, results) }))
    .filter(({ bars }) => bars.length > 0)
  const longestSeconds = Math.max(...panels.flatMap(({ bars }) => bars.map(({ seconds }) => seconds)))
  const title = 'Time until every reader holds a verified copy (shorter is better)'

  let y = MARGIN + ROW_HEIGHT / 2
  const shapes = [drawLabel(MARGIN, y, title, 'strong')]
  for (const { summary, bars } of panels) {
    y += ROW_HEIGHT + PANEL_GAP
    const lowerBound = bars[0]?.lowerBoundSeconds
    shapes.push(
      drawLabel(
        MARGIN,
        y,
        lowerBound ? `${summary}. One plain upload takes ${lowerBound.toFixed(1)} s.` : summary,
        'muted',
      ),
    )
    for (const { title, seconds, isTabcast } of bars) {
      y += ROW_HEIGHT
      const width = (BARS_WIDTH * seconds) / longestSeconds
      shapes.push(
        drawLabel(MARGIN, y, title, isTabcast ? 'strong' : ''),
        `<rect x="${BARS_LEFT}" y="${y - 8}" width="${width.toFixed(1)}" height="16" rx="2" class="${isTabcast ? 'tabcast' : 'baseline'}"/>`,
        drawLabel(BARS_LEFT + width + 6, y, formatSeconds(seconds), isTabcast ? 'strong' : ''),
      )
    }
  }
  const height = y + ROW_HEIGHT / 2 + MARGIN
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${height}" viewBox="0 0 ${WIDTH} ${height}" role="img">
<title>${title}</title>
<style>${STYLE}
</style>
<rect width="${WIDTH}" height="${height}" rx="6" class="background"/>
${shapes.join('\n')}
</svg>
`
}
