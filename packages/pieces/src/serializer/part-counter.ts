import { LIMITS, TabcastError } from '#protocol'

/** Counts the parts of a structured value. An empty array serializes to 2 bytes, so bytes do not bound the heap. */
export class PartCounter {
  #itemCount = 0
  #objectCount = 0
  #blobCount = 0

  /** Call it before the items of a container are allocated or visited. */
  addItems(count: number): void {
    this.#itemCount += count
    if (this.#itemCount > LIMITS.structuredItems) throw createLimitError(LIMITS.structuredItems, 'items')
  }

  addObject(): void {
    if (++this.#objectCount > LIMITS.structuredObjects) {
      throw createLimitError(LIMITS.structuredObjects, 'objects and arrays')
    }
  }

  addBlob(): void {
    if (++this.#blobCount > LIMITS.files) throw createLimitError(LIMITS.files, 'Blobs')
  }
}

function createLimitError(limit: number, parts: string): TabcastError {
  return new TabcastError(
    'limit',
    `The value exceeds the limit of ${limit} ${parts}. Store its data in typed arrays, or split it into several broadcasts.`,
  )
}
