import { html, type TemplateResult } from 'lit'
import { formatBytes } from 'tabcast'
import type { TransferMetrics } from '../model/metrics.ts'
import { formatDuration } from './format.ts'

const COVERAGE_NOTES: Record<TransferMetrics['coverage'], string | undefined> = {
  complete: undefined,
  'late-start': 'This tab did not see every piece arrive, so it cannot give the other figures.',
  gap: 'Some transfers were not reported to this tab, so the amounts are lower bounds.',
}

export function renderMetrics(metrics: TransferMetrics): TemplateResult {
  const { completeCount, readerCount, departedCount, elapsedMs, idealMs, publisherCopies, summedTabCount } =
    metrics
  const note = COVERAGE_NOTES[metrics.coverage]
  const renderSum = (name: string, bytes: number | undefined) => {
    const [amount, unit] = bytes === undefined ? [] : formatBytes(bytes).split(' ')
    return renderMetric(name, amount, summedTabCount > 1 ? `${unit} over ${summedTabCount} tabs` : unit)
  }
  const time = elapsedMs === undefined ? undefined : formatDuration(elapsedMs)
  return html`
    <dl class="metrics">
      ${renderMetric('Tabs that have it', String(completeCount), `of ${readerCount}${departedCount > 0 ? `, ${departedCount} left` : ''}`)}
      ${renderMetric('Time', time, idealMs === undefined ? '' : `ideal: ${formatDuration(idealMs)}`)}
      ${renderMetric('Publisher sent', formatCopies(publisherCopies), 'copies')}
      ${renderSum('Saved by compression', metrics.compressionSavedBytes)} ${renderSum('Saved by reuse', metrics.reusedBytes)}
    </dl>
    ${note && html`<p class="note">${note}</p>`}
  `
}

function renderMetric(name: string, value: string | undefined, unit: string | undefined): TemplateResult {
  return html`<div><dt>${name}</dt><dd><b>${value ?? '–'}</b> ${value && unit}</dd></div>`
}

function formatCopies(copies: number | undefined): string | undefined {
  return copies && copies < 0.005 ? '<0.01' : copies?.toFixed(2)
}
