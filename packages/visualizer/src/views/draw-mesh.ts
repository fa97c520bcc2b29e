import type { PeerRow } from '../model/swarm-snapshot.ts'
import { formatPercent } from './format.ts'
import { computeLayout, getControlPoint, LABEL_WIDTH, type MeshLayout, type Point } from './mesh-layout.ts'
import type { Scene } from './scene.ts'
import { type Surface, strokeCross } from './surface.ts'

/** An idle room is drawn with at least this many nodes, the unused ones as placeholders. */
const MIN_IDLE_NODES = 7
const MIN_TEXT_RADIUS = 8
const FULL_TURN = 2 * Math.PI

interface MeshDrawing extends Surface, MeshLayout {
  readonly scene: Scene
  getPosition(row: PeerRow | undefined): Point | undefined
}

/** Draws the tabs and their links. */
export function drawMesh(surface: Surface, scene: Scene): void {
  const count = scene.rows.length
  const isIdle = scene.swarm.pieceCount === 0 || count === 1
  const layout = computeLayout(
    isIdle ? Math.max(count, MIN_IDLE_NODES) : count,
    surface.width,
    surface.height,
  )
  const positions = new Map(scene.rows.map((row, index) => [row, layout.positions[index]]))
  const drawing: MeshDrawing = {
    ...surface,
    ...layout,
    scene,
    getPosition: (row) => row && positions.get(row),
  }
  surface.context.clearRect(0, 0, surface.width, surface.height)
  if (isIdle) drawPlaceholders(drawing)
  drawLinks(drawing, 'direct')
  drawLinks(drawing, 'relayed')
  if (scene.piece !== undefined) drawPathsOfPiece(drawing, scene.piece)
  for (const [row, position] of positions) if (position) drawTab(drawing, row, position)
}

function traceLink(
  { context, center, getPosition }: MeshDrawing,
  from: PeerRow | undefined,
  to: PeerRow | undefined,
): void {
  const [a, b] = [getPosition(from), getPosition(to)]
  if (a && b) traceCurve(context, a, b, center)
}

function traceCurve(context: CanvasRenderingContext2D, a: Point, b: Point, center: Point): void {
  const controlPoint = getControlPoint(a, b, center)
  context.moveTo(a.x, a.y)
  context.quadraticCurveTo(controlPoint.x, controlPoint.y, b.x, b.y)
}

function drawLinks(drawing: MeshDrawing, route: 'direct' | 'relayed'): void {
  const { context, palette, scene } = drawing
  context.save()
  context.strokeStyle = palette.muted
  context.globalAlpha = route === 'relayed' ? 0.9 : Math.max(0.12, 0.3 - scene.rows.length / 800)
  // One-pixel lines take the rasterizer's fast path, which a thousand links need.
  context.lineWidth = drawing.isCrowded ? 1 / devicePixelRatio : 1
  context.setLineDash(route === 'relayed' ? [3, 4] : [])
  context.beginPath()
  for (const row of scene.rows) {
    for (const [tab, state] of row.links) {
      const peer = scene.swarm.rowByTab.get(tab)
      const drawnFromPeer = tab < row.tab && peer?.links.has(row.tab)
      if (state === route && peer?.isPresent && !drawnFromPeer) traceLink(drawing, row, peer)
    }
  }
  context.stroke()
  context.restore()
}

function drawPathsOfPiece(drawing: MeshDrawing, piece: number): void {
  const { context, palette, scene } = drawing
  context.strokeStyle = palette.ink
  context.lineWidth = drawing.isCrowded ? 1 : 2
  context.beginPath()
  for (const row of scene.rows) traceLink(drawing, scene.swarm.rows[row.sources[piece] ?? -1], row)
  context.stroke()
}

/** Draws the unused nodes, with dotted edges until there are real links. */
function drawPlaceholders({
  context,
  palette,
  positions,
  radius,
  center,
  isLabeled,
  scene,
}: MeshDrawing): void {
  const placeholders = positions.slice(scene.rows.length)
  context.save()
  context.strokeStyle = palette.muted
  context.fillStyle = palette.surface
  context.setLineDash([1, 5])
  context.lineCap = 'round'
  context.lineWidth = 1.2
  context.globalAlpha = 0.45
  context.beginPath()
  const webPositions = isLabeled && scene.rows.every((row) => row.links.size === 0) ? positions : []
  for (const [index, position] of webPositions.entries()) {
    for (const other of webPositions.slice(0, index)) traceCurve(context, position, other, center)
  }
  context.stroke()
  context.globalAlpha = 1
  context.setLineDash([3, 5])
  for (const { x, y } of placeholders) {
    context.beginPath()
    context.arc(x, y, radius, 0, FULL_TURN)
    context.fill()
    context.stroke()
  }
  context.restore()
}

function drawTab(drawing: MeshDrawing, row: PeerRow, { x, y }: Point): void {
  const { context, palette, radius, scene } = drawing
  const { pieceCount } = scene.swarm
  const color = row.isPublisher ? palette.publisher : palette.disk
  const traceRing = (fraction: number) => {
    context.beginPath()
    context.arc(x, y, radius, -FULL_TURN / 4, (fraction - 1 / 4) * FULL_TURN)
  }
  context.save()
  context.lineWidth = Math.max(2, Math.min(4, radius / 6))
  const isFilled = pieceCount === 0 ? row.tab === scene.ownTab : row.isPublisher && row.isPresent
  context.fillStyle = isFilled ? color : palette.surface
  context.strokeStyle = row.localPieceCount === pieceCount ? color : palette.line
  if (!row.isPresent) context.setLineDash([3, 3])
  traceRing(1)
  context.fill()
  context.stroke()
  if (row.localPieceCount > 0) {
    context.strokeStyle = color
    context.lineCap = 'round'
    traceRing(row.localPieceCount / pieceCount)
    context.stroke()
  }
  context.restore()

  context.textAlign = 'center'
  context.textBaseline = 'middle'
  if (row.isPublisher && row.isPresent) drawBeacon(drawing, { x, y })
  else if (!drawing.isLabeled && !drawing.isCrowded && radius >= MIN_TEXT_RADIUS) {
    // There is no space for a label outside the node, and its ring already shows the progress.
    context.font = `600 ${radius >= 18 ? 13 : 11}px ${palette.font}`
    context.fillStyle = isFilled ? palette.surface : row.isPresent ? palette.ink : palette.muted
    context.fillText(scene.names[row.index]?.abbreviation ?? '', x, y + 0.5, 1.6 * radius)
  } else if (pieceCount === 0) drawWindow(drawing, { x, y }, isFilled ? palette.surface : color)
  else if (radius >= 14) {
    context.font = `600 ${radius >= 22 ? 12 : 11}px ${palette.font}`
    context.fillStyle = row.isPresent ? palette.ink : palette.muted
    context.fillText(
      row.isPresent ? formatPercent(row.localPieceCount, pieceCount) : 'left',
      x,
      y + 0.5,
      1.6 * radius,
    )
  }
  if (row.corruptPieceCount > 0) drawCorruptionMark(drawing, { x, y })
  if (drawing.isLabeled) drawLabel(drawing, row, { x, y })
}

/** Draws a cross on the node's inner edge, where it cannot be mistaken for a neighbor's. */
function drawCorruptionMark({ context, palette, radius, center }: MeshDrawing, { x, y }: Point): void {
  const angle = Math.atan2(center.y - y, center.x - x)
  const mark = { x: x + (radius + 3) * Math.cos(angle), y: y + (radius + 3) * Math.sin(angle) }
  context.fillStyle = palette.surface
  context.beginPath()
  context.arc(mark.x, mark.y, 7, 0, FULL_TURN)
  context.fill()
  context.strokeStyle = palette.rejected
  context.lineWidth = 2.5
  strokeCross(context, mark.x, mark.y, 4)
}

/** Draws the publisher's icon. */
function drawBeacon({ context, palette, radius }: MeshDrawing, { x, y }: Point): void {
  context.fillStyle = context.strokeStyle = palette.surface
  context.lineWidth = radius / 11
  context.beginPath()
  context.arc(x, y, 0.15 * radius, 0, FULL_TURN)
  context.fill()
  for (const distance of [0.4, 0.66]) {
    for (const side of [0, FULL_TURN / 2]) {
      context.beginPath()
      context.arc(x, y, distance * radius, side - FULL_TURN / 9, side + FULL_TURN / 9)
      context.stroke()
    }
  }
}

/** Draws the icon of a tab that has no progress to show. */
function drawWindow({ context, radius }: MeshDrawing, { x, y }: Point, color: string): void {
  const [left, top, width] = [x - 0.48 * radius, y - 0.38 * radius, 0.96 * radius]
  context.strokeStyle = color
  context.lineWidth = radius / 13
  context.beginPath()
  context.roundRect(left, top, width, 0.76 * radius, radius / 8)
  context.moveTo(left, top + radius / 4)
  context.lineTo(left + width, top + radius / 4)
  context.stroke()
}

function drawLabel(
  { context, palette, radius, center, scene }: MeshDrawing,
  row: PeerRow,
  { x, y }: Point,
): void {
  const isOwn = row.tab === scene.ownTab
  const offset = (y < center.y - radius ? -1 : 1) * (radius + 14)
  context.font = `${isOwn ? 650 : 450} 12px ${palette.font}`
  context.fillStyle = isOwn ? palette.ink : palette.muted
  context.fillText(scene.names[row.index]?.name ?? '', x, y + offset, LABEL_WIDTH - 4)
}
