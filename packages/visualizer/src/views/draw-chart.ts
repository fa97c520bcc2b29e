import { PROGRESS_STEPS } from '../model/swarm-snapshot.ts'
import { formatDuration } from './format.ts'
import type { Scene } from './scene.ts'
import type { Surface } from './surface.ts'

const MARGIN = { left: 38, right: 14, top: 8, bottom: 22 }
const MAX_LINES = 40

/** Returns the smallest of 1, 2 or 5 times a power of ten that divides `spanMs` into at most five steps. */
function computeTickStepMs(spanMs: number): number {
  const power = 10 ** Math.floor(Math.log10(spanMs / 5))
  return power * ([1, 2, 5].find((factor) => 5 * factor * power >= spanMs) ?? 10)
}

/** Draws each reader's progress from the start of its read, and the theoretical bounds. */
export function drawChart({ context, width, height, palette }: Surface, { rows, metrics }: Scene): void {
  const readers = rows.filter((row) => row.receivedPieceCount > 0)
  const lastMs = Math.max(0, ...readers.map((row) => row.stepTimesMs.at(-1) ?? 0))
  const spanMs = Math.max(500, 1.04 * lastMs, 1.3 * (metrics.idealMs ?? 0))
  const x = (ms: number) => MARGIN.left + (ms / spanMs) * (width - MARGIN.left - MARGIN.right)
  const y = (fraction: number) => MARGIN.top + (1 - fraction) * (height - MARGIN.top - MARGIN.bottom)

  context.clearRect(0, 0, width, height)
  context.font = `11px ${palette.font}`
  context.textBaseline = 'middle'
  context.textAlign = 'right'
  for (const fraction of [0, 0.5, 1]) {
    context.fillStyle = palette.line
    context.fillRect(x(0), Math.round(y(fraction)), x(spanMs) - x(0), 1)
    context.fillStyle = palette.muted
    context.fillText(`${100 * fraction}%`, x(0) - 7, y(fraction))
  }
  context.textAlign = 'center'
  for (let ms = 0; ms <= spanMs; ms += computeTickStepMs(spanMs))
    context.fillText(formatDuration(ms), x(ms), height - 7)

  context.save()
  context.lineJoin = 'round'
  context.lineWidth = 1.75
  context.strokeStyle = palette.disk
  context.globalAlpha = readers.length > 1 ? 0.6 : 1
  const stride = Math.ceil(readers.length / MAX_LINES)
  for (const row of readers.filter((_, index) => index % stride === 0)) {
    context.beginPath()
    context.moveTo(x(0), y(0))
    for (const [step, ms] of row.stepTimesMs.entries()) context.lineTo(x(ms), y((step + 1) / PROGRESS_STEPS))
    context.stroke()
  }
  context.globalAlpha = 1
  /** Draws a line that reaches 100% at `endMs`. */
  const drawConstantRate = (endMs: number, color: string, dashes: number[]) => {
    const untilMs = Math.min(endMs, spanMs)
    context.strokeStyle = color
    context.setLineDash(dashes)
    context.beginPath()
    context.moveTo(x(0), y(0))
    context.lineTo(x(untilMs), y(untilMs / endMs))
    context.stroke()
  }
  const { idealMs, singleServerMs } = metrics
  if (idealMs !== undefined) drawConstantRate(idealMs, palette.ink, [5, 4])
  if (singleServerMs !== undefined) drawConstantRate(singleServerMs, palette.publisher, [2, 3])
  if (singleServerMs !== undefined && singleServerMs > 2 * spanMs) {
    context.textAlign = 'right'
    const label = [
      `One server would take ${formatDuration(singleServerMs)}`,
      x(spanMs),
      y(spanMs / singleServerMs) - 11,
    ] as const
    context.strokeStyle = palette.surface
    context.lineWidth = 5
    context.setLineDash([])
    context.strokeText(...label)
    context.fillText(...label)
  }
  context.restore()
}
