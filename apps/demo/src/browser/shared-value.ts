import { createStore, del, get, update } from 'idb-keyval'

const database = createStore('demo-tabs', 'items')

/**
 * A value that all tabs of this browser share. It is in IndexedDB because `localStorage` has no transactions, and
 * loses its last seconds of writes when the browser is killed.
 */
export class SharedValue<Value> {
  /** The result of the last `refresh()` or `update()` in this tab. */
  value: Value
  readonly #key: string
  readonly #defaultValue: Value

  constructor(key: string, defaultValue: Value) {
    this.#key = key
    this.value = this.#defaultValue = defaultValue
  }

  async refresh(): Promise<Value> {
    this.value = (await get<Value>(this.#key, database)) ?? this.#defaultValue
    return this.value
  }

  /** Applies `transform` to the stored value in one transaction, and returns the result. */
  async update(transform: (value: Value) => Value): Promise<Value> {
    let result = this.value
    const updater = (stored: Value | undefined) => {
      result = transform(stored ?? this.#defaultValue)
      return result
    }
    await update(this.#key, updater, database)
    this.value = result
    return result
  }

  /** Writes in the background. A failure is ignored, since the mesh already warns of an unusable disk. */
  save(value: Value): void {
    this.update(() => value).catch(() => {})
  }

  delete(): Promise<void> {
    this.value = this.#defaultValue
    return del(this.#key, database)
  }
}
