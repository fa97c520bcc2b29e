import { html, nothing, type TemplateResult } from 'lit'
import { getLastKnownPieceCount, type PeerRow } from '../model/swarm-snapshot.ts'
import { formatPercent } from './format.ts'
import { COPIES_HEIGHT, getRowLayout } from './matrix-painter.ts'
import type { Scene } from './scene.ts'

const KEY_STEPS: Record<string, number> = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -50,
  PageUp: 50,
  Home: -Infinity,
  End: Infinity,
}

export function renderMatrixTitle({ swarm, piece }: Scene, select: (piece: number) => void): TemplateResult {
  const { pieceCount, rows } = swarm
  const corruptPieces = [...new Set(rows.flatMap((row) => [...row.corruptSources.keys()]))].sort(
    (a, b) => a - b,
  )
  const nextCorruptPiece = corruptPieces.find((index) => index > (piece ?? -1)) ?? corruptPieces[0]
  return html`
    ${pieceCount.toLocaleString()} ${pieceCount === 1 ? 'piece' : 'pieces'} <small>Select one to trace it</small>
    ${nextCorruptPiece === undefined ? nothing : html`<button @click=${() => select(nextCorruptPiece)}>Trace a corrupt piece</button>`}
  `
}

/** Renders the row names, the canvas, and a slider over it that selects a piece. */
export function renderMatrix(scene: Scene, select: (piece: number | undefined) => void): TemplateResult {
  const { rows, piece, swarm } = scene
  const { pieceCount } = swarm
  const rowLayout = getRowLayout(rows.length)
  const selectClamped = (index: number) => select(Math.max(0, Math.min(pieceCount - 1, Math.floor(index))))
  const handleClick = ({ offsetX, currentTarget }: MouseEvent) => {
    if (currentTarget instanceof HTMLElement)
      selectClamped((pieceCount * offsetX) / currentTarget.clientWidth)
  }
  const handleKeyDown = (event: KeyboardEvent) => {
    const step = KEY_STEPS[event.key]
    if (event.key === 'Escape') select(undefined)
    if (step === undefined) return
    event.preventDefault()
    selectClamped((piece ?? -1) + step)
  }
  // Set as a property, since a strict content security policy forbids the `style` attribute.
  const sizes = `--row: ${rowLayout.height}px; --rows: ${rows.length}; --copies: ${COPIES_HEIGHT}px; --pieces: ${pieceCount}; --piece: ${piece ?? 0}`
  return html`
    <div class="matrix ${rowLayout.isLabeled ? '' : 'dense'}" .style=${sizes}>
      <ul class="rows" aria-label="Pieces held by each tab">
        ${rows.map((row) => renderRow(row, scene))}
      </ul>
      <span class="copies" aria-hidden="true">Copies</span>
      <div
        class="cells"
        role="slider"
        tabindex="0"
        aria-label="Piece to trace"
        aria-valuemin="1"
        aria-valuemax=${pieceCount}
        aria-valuenow=${(piece ?? 0) + 1}
        aria-valuetext=${piece === undefined ? 'None' : `Piece ${piece + 1} of ${pieceCount}`}
        @click=${handleClick}
        @keydown=${handleKeyDown}
      >
        <canvas id="matrix"></canvas>
        ${piece === undefined ? nothing : html`<span class="cursor"></span>`}
      </div>
    </div>
  `
}

function renderRow(row: PeerRow, { swarm, names, ownTab }: Scene): TemplateResult {
  const name = names[row.index]?.name
  const remarks = [
    name !== row.label && row.label,
    row.isPublisher && 'publisher',
    row.tab === ownTab && 'this tab',
    !row.isPresent && 'left',
    [...row.links.values()].includes('relayed') && 'relayed',
    row.waiting && `waiting for ${row.waiting}`,
    row.corruptPieceCount > 0 && `sent ${row.corruptPieceCount} corrupt`,
    row.corruptSources.size > 0 && `rejected ${row.corruptSources.size} corrupt`,
  ].filter(Boolean)
  return html`
    <li class="${row.tab === ownTab ? 'own' : ''} ${row.isPresent ? '' : 'departed'}" title=${[name, ...remarks].join(', ')}>
      <bdi>${name}</bdi>
      ${row.corruptPieceCount > 0 ? html`<i class="corrupt"></i>` : nothing}
      <span class="visually-hidden">${remarks.join(', ')}</span>
      <span>${formatPercent(getLastKnownPieceCount(row), swarm.pieceCount)}</span>
    </li>
  `
}
