/**
 * A Map that creates each value on first access. Until then it stores the factory function, so that
 * `structuredClone` throws instead of copying a placeholder. `new Map(lazyMap)` can be cloned.
 */
export class LazyMap<Value extends object> extends Map<string, Value | (() => Value)> {
  override get(key: string): Value | undefined {
    const stored = super.get(key)
    return stored && this.#resolveValue(key, stored)
  }

  override *entries(): MapIterator<[string, Value]> {
    for (const [key, stored] of super.entries()) yield [key, this.#resolveValue(key, stored)]
  }

  override *values(): MapIterator<Value> {
    for (const [, value] of this) yield value
  }

  override [Symbol.iterator](): MapIterator<[string, Value]> {
    return this.entries()
  }

  override forEach(callback: (value: Value, key: string, map: this) => void, thisArg?: unknown): void {
    for (const [key, value] of this) callback.call(thisArg, value, key, this)
  }

  #resolveValue(key: string, stored: Value | (() => Value)): Value {
    const value = typeof stored === 'function' ? stored() : stored
    this.set(key, value)
    return value
  }
}
