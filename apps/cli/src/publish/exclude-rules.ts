/** Gitignore patterns from `--exclude` and from `.tabcastignore` files. */
import { isUtf8 } from 'node:buffer'
import { readFileSync } from 'node:fs'
import { isAbsolute, relative, resolve, sep } from 'node:path'
import ignore, { type Ignore } from 'ignore'
import { TabcastError } from 'tabcast/node'

export const IGNORE_FILE_NAME = '.tabcastignore'

/** As git does on the default file systems of macOS and Windows. */
const MATCH_OPTIONS = { ignoreCase: process.platform === 'darwin' || process.platform === 'win32' }

/** `'include'` comes only from a negated pattern that names a dot file, so that `!*.json` unhides nothing. */
export type RuleVerdict = 'exclude' | 'include' | 'default'

/** An ordered list of patterns, which also tracks those that have matched nothing. */
export class ExcludeRules {
  /** Names the patterns' origin in messages. */
  readonly source: string
  readonly #matcher = ignore(MATCH_OPTIONS)
  readonly #unhideMatcher = ignore(MATCH_OPTIONS)
  readonly #unmatched = new Map<string, Ignore>()

  /** @param getSpellings Returns every gitignore pattern that a user can mean by `pattern`, which has no leading `!`. */
  private constructor(source: string, patterns: string[], getSpellings: (pattern: string) => string[]) {
    this.source = source
    for (const pattern of patterns) {
      const isNegated = pattern.startsWith('!')
      const spellings = getSpellings(isNegated ? pattern.slice(1) : pattern)
      this.#matcher.add(spellings.map((spelling) => (isNegated ? `!${spelling}` : spelling)))
      if (isNegated && /(^!|[/\\])\.[^/\\]+[/\\]?$/.test(pattern)) this.#unhideMatcher.add(spellings)
      this.#unmatched.set(pattern, ignore(MATCH_OPTIONS).add(spellings))
    }
  }

  /** Also accepts a literal name, and a path under `rootDirectory` that is absolute or relative to the working directory. */
  static fromArguments(patterns: string[], rootDirectory: string): ExcludeRules {
    return new ExcludeRules('--exclude', patterns, (pattern) =>
      listPathSpellings(pattern).flatMap((spelling) => {
        const pathInRoot = relative(rootDirectory, resolve(spelling))
        const isInRoot = pathInRoot !== '' && pathInRoot.split(sep)[0] !== '..' && !isAbsolute(pathInRoot)
        // A bare name is a pattern at any depth, and `/build` is anchored, whatever the working directory is.
        const anchored = isInRoot ? [`/${pathInRoot.replaceAll(sep, '/')}`] : []
        return [spelling, ...anchored]
          .map(anchorDotSlash)
          .flatMap((candidate) => [candidate, candidate.replace(/[[\]\\#]/g, '\\$&')])
      }),
    )
  }

  static fromFile(path: string): ExcludeRules {
    const bytes = readFileSync(path)
    if (!isUtf8(bytes) || bytes.includes(0)) {
      throw new TabcastError('bad-argument', `${JSON.stringify(path)} is not UTF-8 text. Save it as UTF-8.`)
    }
    const lines = new TextDecoder().decode(bytes).split(/[\r\n]/)
    const patterns = lines.map((line) => line.trim()).filter((line) => line !== '' && !line.startsWith('#'))
    return new ExcludeRules(path, patterns, (pattern) => listPathSpellings(pattern).map(anchorDotSlash))
  }

  get unmatchedPatterns(): string[] {
    return [...this.#unmatched.keys()]
  }

  /**
   * Returns `undefined` if no pattern matches.
   * @param path Relative to the rules' directory, with a trailing slash for a directory.
   */
  evaluate(path: string): RuleVerdict | undefined {
    const { ignored, unignored } = this.#matcher.test(path)
    if (!ignored && !unignored) return undefined
    for (const [pattern, matcher] of this.#unmatched) {
      if (matcher.ignores(path)) this.#unmatched.delete(pattern)
    }
    if (ignored) return 'exclude'
    return this.#unhideMatcher.ignores(path) ? 'include' : 'default'
  }
}

/** A backslash is an escape to git and a separator to Windows users. A leading one is always an escape. */
function listPathSpellings(pattern: string): string[] {
  return [...new Set([pattern, pattern.replace(/(?<=^[^\\].*)\\/g, '/')])]
}

/** Git matches nothing with `./name`. */
function anchorDotSlash(pattern: string): string {
  return pattern.replace(/^\.\//, '/')
}
