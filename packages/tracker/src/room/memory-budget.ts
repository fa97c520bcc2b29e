import { formatBytes, TabcastError } from '#protocol'

/** Counts the memory that tabs make the tracker retain. A room's budget also charges its parent, the process's. */
export class MemoryBudget {
  readonly #limitName: string
  readonly #limitBytes: number
  readonly #parent: MemoryBudget | undefined
  #usedBytes = 0

  constructor(limitName: string, limitBytes: number, parent?: MemoryBudget) {
    this.#limitName = limitName
    this.#limitBytes = limitBytes
    this.#parent = parent
  }

  get usedBytes(): number {
    return this.#usedBytes
  }

  /** Throws `'limit'` unless `bytes` more would fit. */
  assertCapacity(bytes: number): void {
    if (this.#usedBytes + bytes > this.#limitBytes) {
      throw new TabcastError(
        'limit',
        `The tracker's limit ${this.#limitName}, ${formatBytes(this.#limitBytes)} of memory, is reached. Destroy broadcasts that are no longer needed, or raise the limit.`,
      )
    }
    this.#parent?.assertCapacity(bytes)
  }

  allocate(bytes: number): void {
    this.assertCapacity(bytes)
    this.forceAllocate(bytes)
  }

  /** Counts `bytes` even if they exceed the limit. */
  forceAllocate(bytes: number): void {
    this.#usedBytes += bytes
    this.#parent?.forceAllocate(bytes)
  }

  free(bytes: number): void {
    this.forceAllocate(-bytes)
  }
}
