import { assertValidPaths, comparePaths, LIMITS, TabcastError } from '#protocol'

type FolderEntry = readonly [path: string, content: Blob]

export interface FolderOptions {
  /** Directories that must exist even if no file is in them. Those that are not empty may be included. */
  directories?: Iterable<string>
}

/** Files to publish as one broadcast. Created by {@link folder}. */
export class Folder {
  /** Validated, and sorted by path. */
  readonly entries: readonly FolderEntry[]
  /** Validated, and sorted by path. */
  readonly emptyDirectories: readonly string[]

  constructor(entries: readonly FolderEntry[], emptyDirectories: readonly string[]) {
    this.entries = entries
    this.emptyDirectories = emptyDirectories
  }
}

/**
 * Collects files for `mesh.broadcast()`. Readers get a `Map<string, Blob>`, or stream one file without the others.
 * Paths are relative, with `/` as the separator; one that escapes or collides is rejected with `'bad-path'`. A Blob
 * whose `executable` property is `true` is published as an executable file.
 *
 * @example
 * await mesh.broadcast(folder([...input.files].map((file) => [file.webkitRelativePath, file])))
 */
export function folder(entries: Iterable<readonly [string, Blob]>, options: FolderOptions = {}): Folder {
  const files = collectItems('entries', entries, '[path, Blob] pairs', parseEntry)
  files.sort(([a], [b]) => comparePaths(a, b))
  const paths = files.map(([path]) => path)
  const emptyDirectories = selectEmptyDirectories(parseDirectories(options), paths)
  assertValidPaths(paths, emptyDirectories)
  return new Folder(files, emptyDirectories)
}

function parseEntry(entry: readonly [string, Blob]): FolderEntry | undefined {
  return typeof entry?.[0] === 'string' && entry[1] instanceof Blob ? [entry[0], entry[1]] : undefined
}

function parseDirectories(options: FolderOptions): string[] {
  if (typeof options !== 'object' || !options || Object.keys(options).some((key) => key !== 'directories')) {
    throw createArgumentError('options', 'an object with no key but "directories"', describeValue(options))
  }
  const { directories = [] } = options
  return collectItems('directories', directories, 'paths', (path) =>
    typeof path === 'string' ? path : undefined,
  )
}

/** Stops at `LIMITS.files`, since `items` may be infinite. `parseItem` returns `undefined` for an invalid item. */
function collectItems<Item>(
  parameter: string,
  items: Iterable<Item>,
  itemDescription: string,
  parseItem: (item: Item) => Item | undefined,
): Item[] {
  const expected = `an iterable of ${itemDescription}`
  if (typeof items !== 'object' || typeof items?.[Symbol.iterator] !== 'function') {
    throw createArgumentError(parameter, expected, describeValue(items))
  }
  const parsedItems: Item[] = []
  for (const item of items) {
    const parsed = parseItem(item)
    if (parsed === undefined) {
      throw createArgumentError(parameter, expected, `${describeValue(item)} at index ${parsedItems.length}`)
    }
    if (parsedItems.push(parsed) > LIMITS.files) {
      throw new TabcastError(
        'limit',
        `folder() received more than ${LIMITS.files} ${parameter}. Split the folder, or archive it.`,
      )
    }
  }
  return parsedItems
}

/** Returns, sorted, the `directories` that contain neither one of `filePaths` nor another directory. */
function selectEmptyDirectories(directories: readonly string[], filePaths: readonly string[]): string[] {
  if (directories.length === 0) return []
  // With the trailing slash, the contents of a directory sort immediately after it.
  const prefixes = new Set(directories.map((path) => `${path}/`))
  return [...prefixes, ...filePaths]
    .sort(comparePaths)
    .filter((path, index, sorted) => prefixes.has(path) && !sorted[index + 1]?.startsWith(path))
    .map((prefix) => prefix.slice(0, -1))
    .sort(comparePaths)
}

function describeValue(value: unknown): string {
  if (Array.isArray(value))
    return `[${value
      .slice(0, 2)
      .map((item) => describeScalar(item))
      .join(', ')}]`
  const keys = typeof value === 'object' && value ? Object.keys(value).slice(0, 3) : []
  return keys.length > 0 ? `an object with the keys ${JSON.stringify(keys)}` : describeScalar(value)
}

function describeScalar(value: unknown): string {
  if (typeof value === 'string') return JSON.stringify(value.slice(0, 80))
  return Object(value) === value ? Object.prototype.toString.call(value) : String(value)
}

function createArgumentError(parameter: string, expected: string, received: string): TabcastError {
  return new TabcastError(
    'bad-argument',
    `Invalid folder() ${parameter}: expected ${expected}, received ${received}.`,
  )
}
