const COLOR_NAMES = ['ink', 'muted', 'line', 'surface', 'memory', 'disk', 'publisher', 'rejected'] as const

/** The element's CSS colors and font, resolved for a canvas. */
export type Palette = Record<(typeof COLOR_NAMES)[number] | 'font', string>

/** @param probe An element that inherits the custom properties. Its `color` is overwritten. */
export function resolvePalette(probe: HTMLElement): Palette {
  const style = getComputedStyle(probe)
  const colors = COLOR_NAMES.map((name) => {
    probe.style.color = `var(--${name})`
    return [name, style.color]
  })
  return { ...Object.fromEntries(colors), font: style.fontFamily }
}

/** A 2D context that is scaled to CSS pixels. */
export interface Surface {
  readonly context: CanvasRenderingContext2D
  readonly width: number
  readonly height: number
  readonly palette: Palette
}

/** Resizes the bitmap of `canvas` to its displayed size, which clears it if that size has changed. */
export function createSurface(canvas: HTMLCanvasElement, palette: Palette): Surface | undefined {
  const { clientWidth: width, clientHeight: height } = canvas
  const context = canvas.getContext('2d')
  if (!context || width === 0 || height === 0) return undefined
  const pixels = {
    width: Math.round(width * devicePixelRatio),
    height: Math.round(height * devicePixelRatio),
  }
  if (canvas.width !== pixels.width || canvas.height !== pixels.height) Object.assign(canvas, pixels)
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0)
  return { context, width, height, palette }
}

export function strokeCross(context: CanvasRenderingContext2D, x: number, y: number, halfSize: number): void {
  context.beginPath()
  context.moveTo(x - halfSize, y - halfSize)
  context.lineTo(x + halfSize, y + halfSize)
  context.moveTo(x + halfSize, y - halfSize)
  context.lineTo(x - halfSize, y + halfSize)
  context.stroke()
}
