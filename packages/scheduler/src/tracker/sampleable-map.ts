import { drawInteger, type RandomSource } from '../random.ts'

/** A map whose values can be sampled at random without iterating over all of them. */
export class SampleableMap<Key, Value> {
  readonly #random: RandomSource
  readonly #indexByKey = new Map<Key, number>()
  readonly #entries: { key: Key; value: Value }[] = []

  constructor(random: RandomSource) {
    this.#random = random
  }

  get size(): number {
    return this.#entries.length
  }

  get(key: Key): Value | undefined {
    const index = this.#indexByKey.get(key)
    return index === undefined ? undefined : this.#entries[index]?.value
  }

  values(): Value[] {
    return this.#entries.map(({ value }) => value)
  }

  /** `key` must not be in the map. */
  add(key: Key, value: Value): void {
    this.#indexByKey.set(key, this.#entries.push({ key, value }) - 1)
  }

  delete(key: Key): void {
    const index = this.#indexByKey.get(key)
    if (index === undefined) return
    this.#indexByKey.delete(key)
    const last = this.#entries.pop()
    if (!last || last.key === key) return
    this.#entries[index] = last
    this.#indexByKey.set(last.key, index)
  }

  /** Returns up to `count` values that satisfy `predicate`, in random order, after testing at most `maxProbes`. */
  sample(count: number, predicate: (value: Value) => boolean, maxProbes = this.size): Value[] {
    const { size } = this
    const found: Value[] = []
    if (size === 0) return found
    // A stride that is coprime to the size visits every index once.
    let stride: number
    do stride = drawInteger(this.#random, size) + 1
    while (computeGcd(stride, size) !== 1)
    let index = drawInteger(this.#random, size)
    for (let probesLeft = Math.min(size, maxProbes); probesLeft > 0 && found.length < count; probesLeft--) {
      const entry = this.#entries[index]
      if (entry && predicate(entry.value)) found.push(entry.value)
      index = (index + stride) % size
    }
    return found
  }
}

const computeGcd = (a: number, b: number): number => (b === 0 ? a : computeGcd(b, a % b))
