import { html, svg, type TemplateResult } from 'lit'

const READER_COUNT = 4
const PIECE_COUNT = 12

type PieceOrigin = 'missing' | 'seeded' | 'swapped'

const isSeeded = (reader: number, piece: number) => piece % READER_COUNT === reader

const STEPS: [title: string, text: string, getOrigin: (reader: number, piece: number) => PieceOrigin][] = [
  ['Cut', 'The publisher cuts it into pieces, each named by its checksum.', () => 'missing'],
  [
    'Seed',
    'Each piece leaves the publisher once, for one of the other tabs.',
    (reader, piece) => (isSeeded(reader, piece) ? 'seeded' : 'missing'),
  ],
  [
    'Swap',
    'The tabs trade the rest, in about the time of one upload.',
    (reader, piece) => (isSeeded(reader, piece) ? 'seeded' : 'swapped'),
  ],
]

export const HOW_IT_WORKS = html`
  <ol class="how" aria-label="How it works">
    ${STEPS.map(([title, text, getOrigin]) => html`<li>${renderDiagram(getOrigin)}<p><strong>${title}.</strong> ${text}</p></li>`)}
  </ol>
`

/** A small piece matrix: the publisher's row, then one for each reader. */
function renderDiagram(getOrigin: (reader: number, piece: number) => PieceOrigin): TemplateResult {
  const renderRow = (y: number, getRowOrigin: (piece: number) => PieceOrigin) =>
    Array.from(
      { length: PIECE_COUNT },
      (_, piece) =>
        svg`<rect class=${getRowOrigin(piece)} x=${18 * piece} y=${y} width="15" height="9" rx="2.5" />`,
    )
  return html`
    <svg viewBox="0 0 213 63" aria-hidden="true">
      ${renderRow(0, () => 'seeded')}
      ${Array.from({ length: READER_COUNT }, (_, reader) => renderRow(18 + 12 * reader, (piece) => getOrigin(reader, piece)))}
    </svg>
  `
}
