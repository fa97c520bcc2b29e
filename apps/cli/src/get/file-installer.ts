import { type BigIntStats, chmodSync, lstatSync, renameSync, unlinkSync } from 'node:fs'
import type { Broadcast } from 'tabcast/node'
import { DiskFile, getFileFingerprint } from '#file-system'
import { MiB } from '#protocol'
import { computeDigest, readChunks } from '../digest.ts'
import { ConflictError } from './conflict.ts'
import type { TargetJournal } from './journal.ts'
import type { OutputFile } from './output-target.ts'
import { PayloadRangeReader } from './payload-reader.ts'
import type { StagedFile, TargetDirectory } from './target-directory.ts'

/** A file this large has pieces of its own, so a new `contentId` almost always means new content. */
const MIN_UNSHARED_FILE_BYTES = 16 * MiB
const IS_WINDOWS = process.platform === 'win32'
/** Windows interprets these as a separator, a drive, a stream or a device, or strips them from the end of a name. */
const INVALID_WINDOWS_PATH = /[\\:*?"<>|]|[. ](\/|$)|(^|\/)(con|prn|aux|nul|com\d|lpt\d)(\.|\/|$)/i

interface FileInstallerContext {
  readonly broadcast: Broadcast
  readonly directory: TargetDirectory
  readonly journal: TargetJournal
  readonly force: boolean
  onWrite(byteCount: number): void
}

/**
 * Decides for each file of one version whether it may be written or deleted. Without `force`, it replaces or deletes
 * only files that the journal lists with their current digest. Its methods throw `ConflictError` for any other.
 */
export class FileInstaller {
  readonly #context: FileInstallerContext
  readonly #compareReader: PayloadRangeReader
  readonly #stageReader: PayloadRangeReader
  readonly #stagedFiles = new Map<string, StagedFile>()
  readonly #incomingDigests = new Map<string, string>()
  readonly #diskDigests = new Map<string, { fingerprint: string; digest: string }>()
  readonly #installedPathByInode = new Map<string, string>()

  constructor(context: FileInstallerContext) {
    this.#context = context
    this.#compareReader = new PayloadRangeReader(context.broadcast)
    this.#stageReader = new PayloadRangeReader(context.broadcast)
  }

  /** Stages `file` unless it is up to date or may not be replaced. Changes no existing file. */
  async stage(file: OutputFile): Promise<void> {
    assertValidPath(file.path)
    const stats = this.#context.directory.getStats(file.path)
    if (stats?.isFile()) {
      if ((await this.#hasContent(file, stats)) || !(await this.#canModify(file.path, stats))) return
    }
    await this.#writeStagedFile(file, stats)
  }

  /** Call it before the first `commit`, so that `get` owns the renamed files after a crash. */
  journalStagedFiles(): void {
    this.#context.journal.append(
      Array.from(this.#stagedFiles, ([path, { digest }]) => ['file', path, digest]),
    )
  }

  /** Atomically renames the staged file to its path. Checks the path again, because staging may have taken minutes. */
  async commit(file: OutputFile): Promise<'written' | 'unchanged'> {
    const { directory, journal, force } = this.#context
    const { path } = file
    const stats = directory.getStats(path)
    if (stats?.isDirectory()) throw new ConflictError('a directory is in its place', 'none')
    if (stats) {
      this.#assertDistinctFile(path, stats)
      if (stats.isFile() && (await this.#hasContent(file, stats))) return this.#updateMode(file, stats)
      await this.#assertCanModify(path, stats)
    }
    const staged = this.#stagedFiles.get(path)
    if (!staged) {
      // The file seemed up to date in `stage`, but was deleted since: by the user, or under a name in another case.
      journal.append([['file', path, (await this.#writeStagedFile(file, stats)).digest]])
      return this.commit(file)
    }
    if (stats?.isFile()) setMode(staged.stagedPath, this.#computeMode(file, stats))
    if (!stats) directory.createParents(path, force)
    renameSync(staged.stagedPath, directory.resolvePath(path))
    this.#recordInstalled(file, lstatSync(directory.resolvePath(path), { bigint: true }), staged.digest)
    return 'written'
  }

  /** Deletes a file that the journal lists. Returns whether it still existed. */
  async remove(path: string): Promise<boolean> {
    const { directory, journal } = this.#context
    const stats = directory.getStats(path)
    const exists = stats !== undefined && !stats.isDirectory()
    if (exists && !(await this.#canModify(path, stats))) {
      // The user owns it from now on, so it is reported only once.
      journal.files.delete(path)
      throw new ConflictError('it has been changed here', 'none')
    }
    if (exists) unlinkSync(directory.resolvePath(path))
    journal.files.delete(path)
    return exists
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#compareReader[Symbol.asyncDispose]()
    await this.#stageReader[Symbol.asyncDispose]()
  }

  async #writeStagedFile(file: OutputFile, existing: BigIntStats | undefined): Promise<StagedFile> {
    const { directory, onWrite } = this.#context
    const chunks = this.#stageReader.readRange(file.offset, file.size)
    const staged = await directory.stageFile(file, chunks, { isDurable: existing !== undefined, onWrite })
    this.#stagedFiles.set(file.path, staged)
    this.#incomingDigests.set(file.path, staged.digest)
    return staged
  }

  async #updateMode(file: OutputFile, stats: BigIntStats): Promise<'written' | 'unchanged'> {
    const { directory, journal } = this.#context
    const digest = await this.#getDiskDigest(file.path, stats)
    const mode = this.#computeMode(file, stats)
    let currentStats = stats
    if (mode !== getPermissions(stats)) {
      await this.#assertCanModify(file.path, stats)
      chmodSync(directory.resolvePath(file.path), mode)
      currentStats = lstatSync(directory.resolvePath(file.path), { bigint: true })
    }
    // An identical file that the user created remains the user's.
    this.#recordInstalled(file, currentStats, journal.files.has(file.path) ? digest : undefined)
    return currentStats.mode === stats.mode ? 'unchanged' : 'written'
  }

  /** Keeps the existing permissions. Clears the execute bits only if an earlier version set them. */
  #computeMode({ path, executable }: OutputFile, stats: BigIntStats): number {
    const mode = getPermissions(stats)
    if (IS_WINDOWS) return mode
    if (executable) return mode & 0o100 ? mode : mode | ((mode & 0o444) >> 2)
    return this.#context.journal.files.get(path)?.state?.executable ? mode & ~0o111 : mode
  }

  #recordInstalled(
    { path, executable, contentId }: OutputFile,
    stats: BigIntStats,
    digest: string | undefined,
  ): void {
    const { journal } = this.#context
    this.#installedPathByInode.set(`${stats.dev} ${stats.ino}`, path)
    const state = { fingerprint: getFileFingerprint(stats), contentId, executable }
    if (digest) journal.files.set(path, { digests: [digest], state })
  }

  /** Detects a file system that maps two paths of this version to one file, by ignoring case or normalizing Unicode. */
  #assertDistinctFile(path: string, { dev, ino, nlink }: BigIntStats): void {
    const otherPath = ino === 0n ? undefined : this.#installedPathByInode.get(`${dev} ${ino}`)
    const isHardLink = otherPath !== undefined && nlink > 1 && foldCase(otherPath) !== foldCase(path)
    if (otherPath === undefined || isHardLink) return
    throw new ConflictError(
      `this file system treats it and ${JSON.stringify(otherPath)} as the same name`,
      'none',
    )
  }

  async #hasContent({ path, offset, size, contentId }: OutputFile, stats: BigIntStats): Promise<boolean> {
    if (stats.size !== BigInt(size)) return false
    const state = this.#context.journal.files.get(path)?.state
    if (state?.fingerprint === getFileFingerprint(stats)) {
      if (state.contentId === contentId) return true
      // Staging computes the digest too, and `commit` compares it.
      if (size >= MIN_UNSHARED_FILE_BYTES && !this.#incomingDigests.has(path)) return false
    }
    const incomingDigest =
      this.#incomingDigests.get(path) ?? (await computeDigest(this.#compareReader.readRange(offset, size)))
    this.#incomingDigests.set(path, incomingDigest)
    return incomingDigest === (await this.#getDiskDigest(path, stats))
  }

  async #canModify(path: string, stats: BigIntStats): Promise<boolean> {
    if (this.#context.force) return true
    const digests = this.#context.journal.files.get(path)?.digests
    return digests !== undefined && stats.isFile() && digests.includes(await this.#getDiskDigest(path, stats))
  }

  async #assertCanModify(path: string, stats: BigIntStats): Promise<void> {
    if (await this.#canModify(path, stats)) return
    const isOwned = this.#context.journal.files.has(path)
    throw new ConflictError(
      isOwned ? 'it has been changed here' : 'it was not written by `tabcast get`',
      'force',
    )
  }

  /** Reads the file only if its fingerprint is new. Rejects with `'unreadable'` if it changes meanwhile. */
  async #getDiskDigest(path: string, stats: BigIntStats): Promise<string> {
    const fingerprint = getFileFingerprint(stats)
    const owned = this.#context.journal.files.get(path)
    if (owned?.state?.fingerprint === fingerprint && owned.digests[0]) return owned.digests[0]
    const cached = this.#diskDigests.get(path)
    if (cached?.fingerprint === fingerprint) return cached.digest
    const digest = await computeDigest(
      readChunks(new DiskFile(this.#context.directory.resolvePath(path), stats)),
    )
    this.#diskDigests.set(path, { fingerprint, digest })
    return digest
  }
}

export function assertValidPath(path: string): void {
  if (IS_WINDOWS && INVALID_WINDOWS_PATH.test(path)) {
    throw new ConflictError('this file system cannot hold its name', 'none')
  }
}

/** Skips a redundant `chmod`, which some file systems refuse. */
function setMode(path: string, mode: number): void {
  if (getPermissions(lstatSync(path, { bigint: true })) !== mode) chmodSync(path, mode)
}

const getPermissions = ({ mode }: BigIntStats): number => Number(mode) & 0o777

const foldCase = (path: string): string => path.normalize().toUpperCase()
