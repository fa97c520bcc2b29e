/** Searches content for a driver key, in ASCII or UTF-16, across chunk boundaries. */
export class KeyDetector {
  isFound = false
  readonly #needles: Buffer[]
  readonly #overlapBytes: number
  #previousTail: Buffer = Buffer.alloc(0)

  /** @param needles The result of `encodeKeyNeedles`. */
  constructor(needles: Buffer[]) {
    this.#needles = needles
    this.#overlapBytes = Math.max(0, ...needles.map(({ length }) => length))
  }

  update(chunk: Uint8Array): void {
    const bytes = Buffer.from(chunk.buffer, chunk.byteOffset, chunk.length)
    const boundary = Buffer.concat([this.#previousTail, bytes.subarray(0, this.#overlapBytes)])
    this.isFound ||= this.#needles.some((needle) => bytes.includes(needle) || boundary.includes(needle))
    const recentBytes = bytes.length > this.#overlapBytes ? bytes : boundary
    this.#previousTail = recentBytes.subarray(-this.#overlapBytes)
  }
}

export function encodeKeyNeedles(driverKey: string): Buffer[] {
  const secret = driverKey.slice(driverKey.indexOf('_') + 1)
  // Without its last NUL byte, little-endian UTF-16 also occurs in big-endian text.
  return [Buffer.from(secret), Buffer.from(secret, 'utf16le').subarray(0, -1)]
}
