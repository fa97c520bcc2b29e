import type { PeerRow } from './swarm-snapshot.ts'

const MAX_NAME_LENGTH = 13
const KEPT_SUFFIX_LENGTH = 4

/** Both forms are unique among the rows. */
export interface DisplayName {
  /** The label, shortened in the middle so that a trailing number stays visible. */
  readonly name: string
  /** Up to about four characters, for the inside of a node. */
  readonly abbreviation: string
}

/** Returns a name for each of `rows`, in the same order. */
export function createDisplayNames(rows: Pick<PeerRow, 'label'>[]): DisplayName[] {
  const labels = rows.map(({ label }) => label.trim() || 'Tab')
  const names = numberDuplicates(labels.map(truncateMiddle), (name, number) => `${name} #${number}`)
  const candidateLists = labels.map(listAbbreviations)
  const useCounts = Map.groupBy(candidateLists.flat(), (candidate) => candidate)
  const abbreviations = numberDuplicates(
    candidateLists.map(
      (candidates) =>
        candidates.find((candidate) => useCounts.get(candidate)?.length === 1) ?? candidates[0] ?? '',
    ),
    (abbreviation, number) => `${abbreviation}#${number}`,
  )
  return names.map((name, index) => ({ name, abbreviation: abbreviations[index] ?? '' }))
}

function truncateMiddle(label: string): string {
  const characters = [...label]
  if (characters.length <= MAX_NAME_LENGTH) return label
  characters.splice(MAX_NAME_LENGTH - KEPT_SUFFIX_LENGTH - 1, characters.length - MAX_NAME_LENGTH + 1, '…')
  return characters.join('')
}

/** In order of preference: `E12` for "Executor 12", `AB` for two words, then prefixes. */
function listAbbreviations(label: string): string[] {
  const [first = '', ...otherWords] = label.match(/\p{L}+|\d+/gu) ?? [label]
  const last = otherWords.at(-1)
  const getPrefix = (word: string, length: number) => [...word].slice(0, length).join('')
  if (!last) return [...new Set([3, 4].map((length) => getPrefix(first, length)))]
  const suffix = /\d/.test(last) ? last.slice(-3) : getPrefix(last, 1)
  return [...new Set([1, 2, 3].map((length) => getPrefix(first, length) + suffix))]
}

function numberDuplicates(names: string[], addNumber: (name: string, number: number) => string): string[] {
  const usedNames = new Set<string>()
  const lastNumbers = new Map<string, number>()
  return names.map((name) => {
    let number = lastNumbers.get(name) ?? 1
    let candidate = name
    while (usedNames.has(candidate)) candidate = addNumber(name, ++number)
    lastNumbers.set(name, number)
    usedNames.add(candidate)
    return candidate
  })
}
