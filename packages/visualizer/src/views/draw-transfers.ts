import type { TimedSnapshot } from '../model/replay.ts'
import type { PeerRow, TransferSample } from '../model/swarm-snapshot.ts'
import {
  computeLayout,
  getControlPoint,
  getPointOnCurve,
  type MeshLayout,
  type Point,
} from './mesh-layout.ts'
import { type Surface, strokeCross } from './surface.ts'

const ANIMATION_MS = 800
/** A fraction of the link's length. */
const TRAIL_FRACTION = 0.16

/** Draws the sampled transfers on a layer above the mesh. Returns whether any is still animating. */
export function drawTransfers(
  surface: Surface,
  rows: PeerRow[],
  { swarm, timestampMs }: TimedSnapshot,
): boolean {
  const layout = computeLayout(rows.length, surface.width, surface.height)
  const positions = new Map(rows.map((row, index) => [row.index, layout.positions[index]]))
  const transfers = swarm.transfers.filter(
    (transfer) => Math.abs(timestampMs - transfer.timestampMs) < ANIMATION_MS,
  )
  surface.context.clearRect(0, 0, surface.width, surface.height)
  for (const transfer of transfers) {
    const [from, to] = [positions.get(transfer.from), positions.get(transfer.to)]
    if (!from || !to || timestampMs < transfer.timestampMs) continue
    const style = getMarkerStyle(transfer, swarm.rows[transfer.from])
    drawMarker(surface, layout, {
      from,
      to,
      style,
      fraction: (timestampMs - transfer.timestampMs) / ANIMATION_MS,
    })
  }
  return transfers.length > 0
}

interface TransferMarker {
  readonly from: Point
  readonly to: Point
  readonly fraction: number
  readonly style: 'publisher' | 'disk' | 'rejected'
}

function getMarkerStyle(transfer: TransferSample, sender: PeerRow | undefined): TransferMarker['style'] {
  if (transfer.isRejected) return 'rejected'
  return sender?.isPublisher ? 'publisher' : 'disk'
}

function drawMarker(
  { context, palette }: Surface,
  layout: MeshLayout,
  { from, to, fraction, style }: TransferMarker,
): void {
  const controlPoint = getControlPoint(from, to, layout.center)
  // A marker moves between the nodes' edges, so that it never covers a tab's progress.
  const edgeFraction = Math.min(0.45, (layout.radius + 5) / Math.hypot(to.x - from.x, to.y - from.y))
  const getPoint = (progress: number) =>
    getPointOnCurve(from, controlPoint, to, edgeFraction + Math.max(0, progress) * (1 - 2 * edgeFraction))
  const { x, y } = getPoint(fraction)
  const size = Math.max(3.5, Math.min(7, layout.radius / 2.6))
  context.fillStyle = context.strokeStyle = palette[style]
  context.lineWidth = 2
  if (!layout.isCrowded) {
    const tail = getPoint(fraction - TRAIL_FRACTION)
    context.globalAlpha = 0.35
    context.beginPath()
    context.moveTo(tail.x, tail.y)
    context.lineTo(x, y)
    context.stroke()
    context.globalAlpha = 1
  }
  context.beginPath()
  if (style === 'rejected') strokeCross(context, x, y, 4)
  else if (style === 'publisher') context.arc(x, y, 0.68 * size, 0, 2 * Math.PI)
  else context.roundRect(x - size / 2, y - size / 2, size, size, size / 4)
  context.fill()
}
