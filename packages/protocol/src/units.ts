export const KiB = 1024
export const MiB = 1024 * KiB
export const GiB = 1024 * MiB

export type Milliseconds = number

/** Bytes over a plain `ArrayBuffer`, which is what `Blob`, WebCrypto and data channels accept. */
export type Bytes = Uint8Array<ArrayBuffer>

/** Formats a byte count for display, such as `1.5 MiB`. */
export function formatBytes(bytes: number): string {
  const [unit, name] = (
    [
      [GiB, 'GiB'],
      [MiB, 'MiB'],
      [KiB, 'KiB'],
    ] as const
  ).find(([unit]) => bytes >= unit) ?? [1, 'B']
  return `${Number((bytes / unit).toFixed(1))} ${name}`
}

/**
 * Parses a size such as `1.5 MiB` or `200k`, in powers of 1,024. Returns `undefined` if invalid or under one byte.
 */
export function parseBytes(text: string): number | undefined {
  const [, amount, unit = 'b'] = text.toLowerCase().match(/^\s*([\d.]+)\s*(?:([kmgt])i?)?b?\s*$/) ?? []
  const bytes = Math.round(Number(amount) * KiB ** 'bkmgt'.indexOf(unit))
  return bytes >= 1 ? bytes : undefined
}
