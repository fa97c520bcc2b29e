import { formatCount, printWarning } from '../terminal.ts'
import type { SourceSnapshot } from './snapshot.ts'
import type { SourceScan } from './source-scanner.ts'

const MAX_LISTED_ITEMS = 10

/** Warns of what a snapshot omits, and of patterns that match nothing. Reports each item once, however often it recurs. */
export class SkipReporter {
  readonly #reportedKeys = new Set<string>()

  report({ hiddenPaths, unmatchedPatterns }: SourceScan, { skippedEntries }: SourceSnapshot): void {
    const newHiddenPaths = hiddenPaths.filter((path) => this.#markReported('hidden', path))
    if (newHiddenPaths.length > 0) {
      const count = formatCount(newHiddenPaths.length, 'hidden entry', 'hidden entries')
      printWarning('skipped', `Skipped ${count}: ${formatList(newHiddenPaths)}. See --include-hidden.`)
    }
    for (const { path, reason } of skippedEntries) {
      if (this.#markReported(reason, path))
        printWarning('skipped', `Skipped ${JSON.stringify(path)}: ${reason}.`)
    }
    for (const { source, patterns } of unmatchedPatterns) {
      const newPatterns = patterns.filter((pattern) => this.#markReported(source, pattern))
      if (newPatterns.length > 0)
        printWarning('unmatched', `${source}: nothing matches ${formatList(newPatterns)}.`)
    }
  }

  /** Returns whether the item is new. */
  #markReported(category: string, item: string): boolean {
    const key = `${category}\0${item}`
    return !this.#reportedKeys.has(key) && Boolean(this.#reportedKeys.add(key))
  }
}

export function formatList(items: string[]): string {
  const listed = items.slice(0, MAX_LISTED_ITEMS).map((item) => JSON.stringify(item))
  const omittedCount = items.length - listed.length
  return listed.join(', ') + (omittedCount > 0 ? ` and ${omittedCount} more` : '')
}
