import { getClassName } from './views.ts'

/** The key of a step into a Map's key instead of its value. */
export const MAP_KEY = Symbol()

const MAX_FORMATTED_STEPS = 24

/** The path from the root of a value to the part that is being serialized, for error messages. */
export class ValuePath {
  readonly #parents: object[] = []
  readonly #keys: unknown[] = []

  get depth(): number {
    return this.#parents.length
  }

  push(parent: object, key: unknown): void {
    this.#parents.push(parent)
    this.#keys.push(key)
  }

  pop(): void {
    this.#parents.pop()
    this.#keys.pop()
  }

  /** Formats the path as an expression, such as `value.get("Oslo").rows[2]`. */
  toString(): string {
    const steps = this.#parents.map((parent, depth) => formatStep(parent, this.#keys[depth]))
    const excessCount = steps.length - MAX_FORMATTED_STEPS
    if (excessCount > 0) steps.splice(MAX_FORMATTED_STEPS / 2, excessCount, '…')
    return `value${steps.join('')}`
  }
}

function formatStep(parent: object, key: unknown): string {
  if (key === MAP_KEY) return '.keys()[…]'
  const text = typeof key === 'string' ? JSON.stringify(key) : Object(key) === key ? '…' : String(key)
  if (getClassName(parent) === 'Map') return `.get(${text})`
  return typeof key === 'string' && /^[a-z_$][\w$]*$/i.test(key) ? `.${key}` : `[${text}]`
}
