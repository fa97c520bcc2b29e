/** The file system operations of `get`. None of them follows a symbolic link below the root. */
import { randomUUID } from 'node:crypto'
import * as fs from 'node:fs'
import { join, posix } from 'node:path'
import { hasErrno } from '#file-system'
import { computeDigest } from '../digest.ts'
import { ConflictError, toConflictError } from './conflict.ts'
import type { TargetJournal } from './journal.ts'
import type { OutputFile } from './output-target.ts'

/** Consecutive files mostly share their parents, which are checked again only after this long. */
const PARENT_CACHE_MS = 5

export interface StagedFile {
  readonly stagedPath: string
  readonly digest: string
}

/** Paths are relative to the root. Every directory that it creates is first recorded in the journal. */
export class TargetDirectory {
  readonly #root: string
  readonly #journal: TargetJournal
  readonly #stagingName = `.tabcast-${randomUUID()}.part`
  readonly #stagingDirectories = new Set<string>()
  #stagedCount = 0
  #cachedParent: { parent: string; existingParent: string; expiresAtMs: number } | undefined

  constructor(root: string, journal: TargetJournal) {
    this.#root = root
    this.#journal = journal
  }

  resolvePath(path: string): string {
    return join(this.#root, path)
  }

  /** Returns `undefined` if `path` does not exist, or if one of its parents is not a real directory. */
  getStats(path: string): fs.BigIntStats | undefined {
    return this.#findExistingParent(path) === getParent(path) ? this.#lstat(path) : undefined
  }

  /**
   * Writes `chunks` to a private directory under the nearest existing parent of `file.path`, which is on the same
   * file system and passes on the same group and ACL.
   * @param isDurable Set it when replacing a file, or a power failure could lose both the old and the new content.
   */
  async stageFile(
    { path, lastModified, executable }: OutputFile,
    chunks: AsyncIterable<Uint8Array>,
    { isDurable, onWrite }: { isDurable: boolean; onWrite(byteCount: number): void },
  ): Promise<StagedFile> {
    const stagedPath = this.resolvePath(`${this.#createStagingDirectory(path)}/${this.#stagedCount++}`)
    const descriptor = fs.openSync(stagedPath, 'wx', executable ? 0o777 : 0o666)
    try {
      const digest = await computeDigest(chunks, (chunk) => {
        fs.writeFileSync(descriptor, chunk)
        onWrite(chunk.length)
      })
      const modifiedAt = new Date(lastModified)
      if (modifiedAt.getTime() > 0) fs.futimesSync(descriptor, new Date(), modifiedAt)
      if (isDurable) fs.fsyncSync(descriptor)
      return { stagedPath, digest }
    } finally {
      fs.closeSync(descriptor)
    }
  }

  /** Creates the parents of `path`. With `force`, deletes a file or link that has the path of one. */
  createParents(path: string, force: boolean): void {
    if (this.#findExistingParent(path) === getParent(path)) return
    this.#cachedParent = undefined
    for (const parent of listParents(path)) {
      const stats = this.#lstat(parent)
      if (stats?.isDirectory()) continue
      if (stats && !force) {
        const kind = stats.isSymbolicLink() ? 'a symbolic link' : 'not a directory'
        throw new ConflictError(`${JSON.stringify(parent)} is ${kind}`, 'force')
      }
      if (stats) fs.unlinkSync(this.resolvePath(parent))
      this.#journal.append([['directory', parent]])
      fs.mkdirSync(this.resolvePath(parent))
    }
  }

  /** Deletes staged files, including those that a crashed run left. */
  removeStagedFiles(): void {
    for (const path of this.#journal.temporaryPaths) {
      this.#cleanUp(this.#journal.temporaryPaths, path, () => {
        if (this.getStats(path)) fs.rmSync(this.resolvePath(path), { recursive: true })
      })
    }
    this.#stagingDirectories.clear()
  }

  /** Deletes the directories that `get` created and that are now empty, except `requiredPaths`. */
  removeEmptyDirectories(requiredPaths: ReadonlySet<string>): void {
    for (const path of [...this.#journal.directories.difference(requiredPaths)].sort().reverse()) {
      this.#cleanUp(this.#journal.directories, path, () => {
        if (this.getStats(path)?.isDirectory()) fs.rmdirSync(this.resolvePath(path))
      })
    }
  }

  /** A path that cannot be deleted now, such as a directory that is not empty, stays in `ownedPaths` for a later run. */
  #cleanUp(ownedPaths: Set<string>, path: string, remove: () => void): void {
    try {
      remove()
      ownedPaths.delete(path)
    } catch (error) {
      toConflictError(error)
    }
    this.#cachedParent = undefined
  }

  #createStagingDirectory(filePath: string): string {
    const path = posix.join(this.#findExistingParent(filePath), this.#stagingName)
    if (!this.#stagingDirectories.has(path)) {
      this.#journal.append([['temporary', path]])
      fs.mkdirSync(this.resolvePath(path), { mode: 0o700 })
      this.#stagingDirectories.add(path)
    }
    return path
  }

  /** Returns the deepest parent of `path` that is reached through real directories only, or `''` for the root. */
  #findExistingParent(path: string): string {
    const cached = this.#cachedParent
    if (cached?.parent === getParent(path) && performance.now() < cached.expiresAtMs)
      return cached.existingParent
    let existingParent = ''
    for (const candidate of listParents(path)) {
      if (!this.#lstat(candidate)?.isDirectory()) break
      existingParent = candidate
    }
    this.#cachedParent = {
      parent: getParent(path),
      existingParent,
      expiresAtMs: performance.now() + PARENT_CACHE_MS,
    }
    return existingParent
  }

  #lstat(path: string): fs.BigIntStats | undefined {
    try {
      return fs.lstatSync(this.resolvePath(path), { bigint: true, throwIfNoEntry: false })
    } catch (error) {
      if (!hasErrno(error, 'ENAMETOOLONG')) throw error
    }
  }
}

const getParent = (path: string): string => path.slice(0, Math.max(0, path.lastIndexOf('/')))

/** Returns `['a', 'a/b']` for `a/b/c`. */
function listParents(path: string): string[] {
  return Array.from(path.matchAll(/\//g), ({ index }) => path.slice(0, index))
}
