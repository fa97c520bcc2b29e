export interface Point {
  readonly x: number
  readonly y: number
}

export interface MeshLayout {
  readonly center: Point
  /** One position for each tab. The first is the publisher's. */
  readonly positions: Point[]
  readonly radius: number
  /** Whether there are too many tabs for a ring. */
  readonly isCrowded: boolean
  readonly isLabeled: boolean
}

const MAX_RING_NODES = 32
export const LABEL_WIDTH = 80
const LABEL_MARGIN = 24
const UNLABELED_MARGIN = 6
const GOLDEN_ANGLE = Math.PI * (3 - Math.sqrt(5))
const RING_STEPS = 360

/** Lays out up to `MAX_RING_NODES` on an ellipse with the publisher at the left, and more in a sunflower pattern. */
export function computeLayout(count: number, width: number, height: number): MeshLayout {
  const center = { x: width / 2, y: height / 2 }
  const isCrowded = count > MAX_RING_NODES
  const maxRadius = isCrowded
    ? Math.sqrt((width * height) / count) / 3.6
    : (0.95 * Math.min(width, 1.4 * height)) / count
  const radius = Math.max(3, Math.min(maxRadius, Math.max(21, Math.min(width, height) / 13.5)))
  const computeRadii = (margin: number): Point => {
    const y = center.y - radius - margin
    return { x: Math.min(center.x - radius - margin, 2.2 * y), y }
  }
  const isLabeled =
    !isCrowded && (computeArcLengths(computeRadii(LABEL_MARGIN)).at(-1) ?? 0) >= count * LABEL_WIDTH
  const radii = computeRadii(isLabeled ? LABEL_MARGIN : UNLABELED_MARGIN)
  const offsets = isCrowded ? computeSunflowerOffsets(count, radii) : computeRingOffsets(count, radii)
  const positions = offsets.map(({ x, y }) => ({ x: center.x + x, y: center.y + y }))
  return { center, positions, radius, isCrowded, isLabeled }
}

/** Spaces nodes by arc length, since equal angles would cluster them at the ellipse's ends. */
function computeRingOffsets(count: number, radii: Point): Point[] {
  const lengths = computeArcLengths(radii)
  const spacing = (lengths.at(-1) ?? 0) / count
  const findStep = (index: number) => lengths.findIndex((length) => length >= index * spacing)
  return Array.from({ length: count }, (_, index) => getEllipsePoint(radii, getAngle(findStep(index))))
}

function computeSunflowerOffsets(count: number, radii: Point): Point[] {
  return Array.from({ length: count }, (_, index) =>
    getEllipsePoint(radii, index * GOLDEN_ANGLE, Math.sqrt(index / (count - 1))),
  )
}

/** Returns the ellipse's arc length from its left end to each of `RING_STEPS` steps. */
function computeArcLengths({ x, y }: Point): number[] {
  let length = 0
  return Array.from({ length: RING_STEPS + 1 }, (_, step) => {
    if (step > 0)
      length += getAngle(1) * Math.hypot(x * Math.sin(getAngle(step)), y * Math.cos(getAngle(step)))
    return length
  })
}

function getAngle(step: number): number {
  return (2 * Math.PI * step) / RING_STEPS
}

function getEllipsePoint(radii: Point, angle: number, scale = 1): Point {
  return { x: -scale * radii.x * Math.cos(angle), y: -scale * radii.y * Math.sin(angle) }
}

/** Returns the control point of a link's curve, which bends toward `center` to avoid other nodes. */
export function getControlPoint(a: Point, b: Point, center: Point): Point {
  return { x: 0.35 * (a.x + b.x) + 0.3 * center.x, y: 0.35 * (a.y + b.y) + 0.3 * center.y }
}

export function getPointOnCurve(a: Point, controlPoint: Point, b: Point, fraction: number): Point {
  const [start, middle, end] = [(1 - fraction) ** 2, 2 * fraction * (1 - fraction), fraction ** 2]
  return {
    x: start * a.x + middle * controlPoint.x + end * b.x,
    y: start * a.y + middle * controlPoint.y + end * b.y,
  }
}
