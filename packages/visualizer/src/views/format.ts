/** Rounds down, so that 100% means complete. */
export function formatPercent(part: number, total: number): string {
  return `${Math.floor((100 * part) / total)}%`
}

export function formatDuration(ms: number): string {
  const seconds = Math.round(ms / 1000)
  if (seconds < 100) return `${Number((ms / 1000).toFixed(1))} s`
  return `${Math.floor(seconds / 60)} min ${seconds % 60} s`
}
