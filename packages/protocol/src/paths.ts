import { TabcastError } from './errors.ts'
import { LIMITS } from './limits.ts'

/** Orders paths by UTF-16 code unit, which is independent of the locale. */
export function comparePaths(a: string, b: string): number {
  return a < b ? -1 : a > b ? 1 : 0
}

/** Throws unless both lists are sorted, and all of their paths can be created under one directory. */
export function assertValidPaths(
  filePaths: readonly string[],
  emptyDirectories: readonly string[] = [],
): void {
  assertValidLeafPaths(filePaths)
  if (emptyDirectories.length === 0) return
  assertValidLeafPaths(emptyDirectories)
  assertValidLeafPaths([...filePaths, ...emptyDirectories].sort(comparePaths))
}

function assertValidLeafPaths(paths: readonly string[]): void {
  // The earlier paths that are prefixes of the current one. In sorted order, no other path can collide with it.
  const prefixes: string[] = []
  for (const path of paths) {
    assertValidPath(path)
    let prefix = prefixes.at(-1)
    if (prefix !== undefined && path < prefix) throw createPathError(path, 'is out of order')
    while (prefix !== undefined && !path.startsWith(prefix)) {
      prefixes.pop()
      prefix = prefixes.at(-1)
    }
    if (prefix === path) throw createPathError(path, 'appears twice')
    if (prefix !== undefined && path[prefix.length] === '/') {
      throw createPathError(prefix, `is both a file and the directory of ${JSON.stringify(path)}`)
    }
    prefixes.push(path)
  }
}

function assertValidPath(path: string): void {
  if (path.length > LIMITS.pathCharacters) {
    const start = JSON.stringify(path.slice(0, 40))
    throw new TabcastError(
      'limit',
      `The path that starts with ${start} has ${path.length} characters; the limit is ${LIMITS.pathCharacters}.`,
    )
  }
  // A backslash is allowed in a file name, except where Windows would resolve it to outside the directory.
  if (/^([a-z]:)?[/\\]/i.test(path))
    throw createPathError(path, 'is absolute. Make it relative to the folder')
  if (/(^|[/\\])\.\.([/\\]|$)/.test(path)) throw createPathError(path, 'has a ".." segment')
  if (/(^|\/)\.?(\/|$)/.test(path))
    throw createPathError(path, 'has an empty or "." segment. Write it as "dir/file"')
  if (path.includes('\0') || !path.isWellFormed())
    throw createPathError(path, 'contains a NUL or a lone surrogate')
}

function createPathError(path: string, problem: string): TabcastError {
  return new TabcastError('bad-path', `The path ${JSON.stringify(path)} ${problem}.`)
}
