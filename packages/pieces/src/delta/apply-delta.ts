import { type Bytes, concatBytes } from '#protocol'

/** Returns the target, or `undefined` unless `delta` is well-formed and gives exactly `length` bytes. */
export function applyDelta(bases: readonly Bytes[], delta: Bytes, length: number): Bytes | undefined {
  const base = concatBytes(bases)
  const target = new Uint8Array(length)
  let offset = 0
  const readVarint = () => {
    let value = 0
    for (let shift = 0; shift < 35; shift += 7) {
      const byte = delta[offset++] ?? Number.NaN
      value += (byte % 0x80) * 2 ** shift
      if (byte < 0x80) return value
    }
    return Number.NaN
  }

  const copyCount = readVarint()
  if (!(3 * copyCount <= delta.length)) return undefined
  const instructionsStart = offset
  for (let index = 0; index < 3 * copyCount; index++) readVarint()
  let literalEnd = offset
  let targetEnd = 0
  let baseEnd = 0
  offset = instructionsStart
  for (let index = 0; index < copyCount; index++) {
    const [literalBytes, seek, copyBytes] = [readVarint(), readVarint(), readVarint()]
    const baseOffset = baseEnd + (seek % 2 ? -(seek + 1) / 2 : seek / 2)
    baseEnd = baseOffset + copyBytes
    // Also false for NaN, which `readVarint` returns for a malformed number.
    const isInRange =
      baseOffset >= 0 && baseEnd <= base.length && targetEnd + literalBytes + copyBytes <= length
    if (!isInRange) return undefined
    target.set(delta.subarray(literalEnd, literalEnd + literalBytes), targetEnd)
    target.set(base.subarray(baseOffset, baseEnd), targetEnd + literalBytes)
    literalEnd += literalBytes
    targetEnd += literalBytes + copyBytes
  }
  if (literalEnd > delta.length || delta.length - literalEnd !== length - targetEnd) return undefined
  target.set(delta.subarray(literalEnd), targetEnd)
  return target
}
