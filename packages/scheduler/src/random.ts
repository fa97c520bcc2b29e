/** Returns a number in [0, 1), as `Math.random` does. Tests and the simulator pass a seeded one. */
export type RandomSource = () => number

/** Returns an integer in [0, `bound`). */
export function drawInteger(random: RandomSource, bound: number): number {
  return Math.floor(random() * bound)
}
