import { CellState } from '../model/swarm-snapshot.ts'
import type { Scene } from './scene.ts'
import { type Palette, type Surface, strokeCross } from './surface.ts'

const MIN_COLUMN_WIDTH = 2
const MAX_LABELED_ROWS = 36
/** The height of the bar chart of copy counts under the rows. */
export const COPIES_HEIGHT = 34

/** Each state has its own height, so that it does not depend on color alone. */
const CELL_STYLES: Record<number, { color: keyof Palette; height: number }> = {
  [CellState.missing]: { color: 'line', height: 0.14 },
  [CellState.inFlight]: { color: 'publisher', height: 0.42 },
  [CellState.memory]: { color: 'memory', height: 0.72 },
  [CellState.disk]: { color: 'disk', height: 1 },
}

export function getRowLayout(count: number): { height: number; isLabeled: boolean } {
  if (count > MAX_LABELED_ROWS) return { height: Math.max(1, Math.floor(440 / count)), isLabeled: false }
  return { height: count > 12 ? 16 : 22, isLabeled: true }
}

/** With more pieces than columns, each column shows the first piece of its range. */
function countColumns(pieceCount: number, width: number): number {
  return Math.min(pieceCount, Math.floor(width / MIN_COLUMN_WIDTH))
}

/** Paints the piece matrix, redrawing only the cells that changed. */
export class MatrixPainter {
  #paintedCells = new Uint8Array()
  #paintedLayoutKey = ''
  #context: CanvasRenderingContext2D | undefined

  paint(surface: Surface, { swarm, rows }: Scene): void {
    const { context, width, height, palette } = surface
    const columns = countColumns(swarm.pieceCount, width)
    const piecesPerColumn = swarm.pieceCount / columns
    const rowHeight = getRowLayout(rows.length).height
    const layoutKey = [width, height, devicePixelRatio, columns, rows.length, palette.disk].join()
    if (layoutKey !== this.#paintedLayoutKey || context !== this.#context) {
      this.#context = context
      this.#paintedLayoutKey = layoutKey
      this.#paintedCells = new Uint8Array(rows.length * columns).fill(0xff)
      context.clearRect(0, 0, width, height)
    }

    const snapToPixel = (x: number) => Math.round(x * devicePixelRatio) / devicePixelRatio
    const gap = width / columns >= 4 ? 1 : 0
    const spans = Array.from({ length: columns }, (_, column) => {
      const x = snapToPixel((column * width) / columns)
      return {
        x,
        width: snapToPixel(((column + 1) * width) / columns) - x - gap,
        piece: Math.ceil(column * piecesPerColumn),
      }
    })

    let cellIndex = 0
    for (const [rowIndex, row] of rows.entries()) {
      // A valid copy soon replaces a corrupt one, so the mark persists.
      const rejectedSpans = new Set(
        [...row.corruptSources.keys()].map((piece) => spans[Math.floor(piece / piecesPerColumn)]),
      )
      for (const span of spans) {
        const cell =
          rejectedSpans.size > 0 && rejectedSpans.has(span)
            ? CellState.rejected
            : (row.cells[span.piece] ?? CellState.missing)
        if (this.#paintedCells[cellIndex] !== cell)
          paintCell(surface, cell, { ...span, y: rowIndex * rowHeight, height: rowHeight })
        this.#paintedCells[cellIndex++] = cell
      }
    }

    context.clearRect(0, height - COPIES_HEIGHT, width, COPIES_HEIGHT)
    for (const span of spans) {
      const copies = swarm.copies[span.piece] ?? 0
      const barHeight = Math.max(2, ((COPIES_HEIGHT - 8) * copies) / rows.length)
      context.fillStyle = copies === 0 ? palette.rejected : palette.muted
      context.globalAlpha = copies === 0 ? 1 : 0.45
      context.fillRect(span.x, height - barHeight, span.width, barHeight)
    }
    context.globalAlpha = 1
  }
}

function paintCell(
  { context, palette }: Surface,
  cell: number,
  box: Record<'x' | 'y' | 'width' | 'height', number>,
): void {
  const { x, y, width, height } = box
  const maxBarHeight = height > 8 ? height - 6 : height
  const style = CELL_STYLES[cell]
  context.clearRect(x, y, width, height)
  if (style) {
    const barHeight = Math.max(1, Math.round(maxBarHeight * style.height))
    context.fillStyle = palette[style.color]
    context.fillRect(x, y + Math.floor((height - barHeight) / 2), width, barHeight)
    return
  }
  // A rejected piece is a split bar, with a cross if the cell is large enough.
  context.fillStyle = context.strokeStyle = palette.rejected
  context.fillRect(x, y, width, Math.ceil(height / 4))
  context.fillRect(x, y + height - Math.ceil(height / 4), width, Math.ceil(height / 4))
  context.lineWidth = 1
  if (width >= 4 && height > 8)
    strokeCross(context, x + width / 2, y + height / 2, Math.min(3, width / 2 - 0.5))
}
