export interface ByteRange {
  start: number
  /** Exclusive. */
  end: number
}

/** Resolves a `Range` header against `size` bytes. Returns `undefined` for a malformed or multipart range. */
export function parseRange(header: string | null, size: number): ByteRange | 'unsatisfiable' | undefined {
  const [, first, last] = /^bytes=(\d*)-(\d*)$/i.exec(header ?? '') ?? []
  if (!first && !last) return undefined
  if (first && last && Number(last) < Number(first)) return undefined
  const start = first ? Number(first) : Math.max(0, size - Number(last))
  const end = first && last ? Math.min(Number(last) + 1, size) : size
  return start < end ? { start, end } : 'unsatisfiable'
}
