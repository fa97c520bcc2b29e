import { html, nothing, type TemplateResult } from 'lit'
import { formatBytes } from 'tabcast'
import { buildPieceTree, type PieceTreeNode } from '../model/piece-tree.ts'
import { MIRROR_SOURCE } from '../model/swarm-snapshot.ts'
import type { Scene } from './scene.ts'

/** The pieces from the manifest, or a message to show until it is fetched. */
export type PieceListing = readonly { hash: string; length: number }[] | string

export function renderPiece(
  { swarm, names }: Scene,
  piece: number,
  listing: PieceListing,
  onClose: () => void,
): TemplateResult {
  const pieceRef = typeof listing === 'string' ? undefined : listing[piece]
  const copyCount = swarm.copies[piece]
  const getName = (source: number) =>
    source === MIRROR_SOURCE ? 'HTTP mirror' : (names[source]?.name ?? 'Another tab')
  const renderNodes = (nodes: PieceTreeNode[]): unknown =>
    nodes.length === 0 ? nothing : html`<ul>${nodes.map(renderNode)}</ul>`
  const renderNode = ({ holder, children }: PieceTreeNode) => {
    const isOrigin = holder === 'mirror' || holder.isPublisher
    const name = getName(holder === 'mirror' ? MIRROR_SOURCE : holder.index)
    return html`<li><bdi class=${isOrigin ? 'source' : ''}>${name}</bdi>${renderNodes(children)}</li>`
  }
  const corruptions = swarm.rows.flatMap((row) =>
    Array.from(
      row.corruptSources.get(piece) ?? [],
      (source) =>
        html`<p class="corruption"><i class="corrupt"></i><span><bdi>${getName(source)}</bdi> sent a corrupt copy to <bdi>${getName(row.index)}</bdi>, which rejected it.</span></p>`,
    ),
  )
  return html`
    <section class="piece" aria-label="Selected piece">
      <header>
        <strong>Piece ${piece + 1}</strong>
        <span>${pieceRef && `${formatBytes(pieceRef.length)} · `}${copyCount} ${copyCount === 1 ? 'copy' : 'copies'}</span>
        <button @click=${onClose}>Close</button>
      </header>
      <p>${pieceRef ? html`SHA-256 <code>${pieceRef.hash}</code>` : listing}</p>
      ${corruptions}
      <div class="tree" role="group" tabindex="0" aria-label="Who passed it to whom">${renderNodes(buildPieceTree(swarm, piece))}</div>
    </section>
  `
}
