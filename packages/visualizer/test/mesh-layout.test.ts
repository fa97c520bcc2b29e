import { expect, test } from 'vitest'
import { computeLayout, LABEL_WIDTH } from '../src/views/mesh-layout.ts'

test.for([
  [300, 290],
  [570, 310],
  [480, 420],
])('ring nodes fit in %i by %i without overlapping each other or their labels', ([width, height]) => {
  for (let count = 2; count <= 32; count++) {
    const { positions, radius, isLabeled } = computeLayout(count, width, height)
    for (const [index, { x, y }] of positions.entries()) {
      const next = positions[(index + 1) % count]
      expect(Math.hypot(next.x - x, next.y - y)).toBeGreaterThan(isLabeled ? 0.9 * LABEL_WIDTH : 2 * radius)
      expect(Math.min(x, y, width - x, height - y)).toBeGreaterThan(radius)
    }
  }
  expect(computeLayout(7, width, height).isLabeled).toBe(true)
})
