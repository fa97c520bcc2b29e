import { html, type TemplateResult } from 'lit'
import type { Scene } from './scene.ts'

/** `legend` maps the CSS class of each symbol to its meaning. */
export function renderPanel(title: unknown, legend: Record<string, string>, body: unknown): TemplateResult {
  return html`
    <figure>
      <figcaption>
        <strong>${title}</strong>
        ${Object.entries(legend).map(([className, name]) => html`<span class="key"><i class=${className}></i>${name}</span>`)}
      </figcaption>
      ${body}
    </figure>
  `
}

export function renderMeshCanvas({ rows, swarm }: Scene): TemplateResult {
  const presentRows = rows.filter((row) => row.isPresent)
  const relayed = presentRows.filter((row) => [...row.links.values()].includes('relayed'))
  const summary = `The mesh. Tabs: ${presentRows.length}. With a relayed link: ${relayed.length}.`
  return html`
    <div class="mesh ${swarm.pieceCount === 0 ? 'idle' : ''}" role="img" aria-label=${summary}>
      <canvas id="mesh"></canvas><canvas id="transfers"></canvas>
    </div>
  `
}

export function renderChartCanvas({ metrics }: Scene): TemplateResult {
  const summary = `Completion over time. ${metrics.completeCount} of ${metrics.readerCount} tabs have finished.`
  return html`<canvas id="chart" role="img" aria-label=${summary}></canvas>`
}

export const MESH_LEGEND = {
  'from-publisher': 'From publisher',
  'from-peer': 'From a peer',
  relayed: 'Relayed link',
}
export const CHART_LEGEND = { reader: 'Tabs', ideal: 'Ideal', server: 'One server' }
export const MATRIX_LEGEND = {
  missing: 'Missing',
  'in-flight': 'In flight',
  memory: 'In memory',
  disk: 'On disk',
  rejected: 'Rejected',
}
