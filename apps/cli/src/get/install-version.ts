/** Updates a target to a version that the store holds completely. */
import { createHash } from 'node:crypto'
import { join } from 'node:path'
import { type Broadcast, defaultDirectory, type Progress, TabcastError } from 'tabcast/node'
import type { RoomId } from '#protocol'
import { getDisplayName } from '../broadcasts.ts'
import { hasErrorCode } from '../connection.ts'
import { yieldToEventLoop } from '../event-loop.ts'
import { isSystemError } from '../exit.ts'
import { type ConflictError, isDiskFullError, toConflictError } from './conflict.ts'
import { assertValidPath, FileInstaller } from './file-installer.ts'
import { TargetJournal } from './journal.ts'
import type { OutputTarget } from './output-target.ts'
import { TargetDirectory } from './target-directory.ts'

export interface InstallResult {
  readonly counts: { written: number; unchanged: number; removed: number }
  /** By path, relative to the target's root. */
  readonly conflicts: Map<string, ConflictError>
}

interface InstallOptions {
  readonly roomId: RoomId
  readonly force: boolean
  /** Set for a version that was requested by its id. */
  readonly allowDowngrade: boolean
  onProgress(progress: Progress): void
}

/** Resolves with `undefined`, and changes nothing, if the target has had a newer version. */
export async function installVersion(
  broadcast: Broadcast,
  target: OutputTarget,
  options: InstallOptions,
): Promise<InstallResult | undefined> {
  try {
    const journal = await openJournal(options.roomId, broadcast, target)
    const directory = new TargetDirectory(target.root, journal)
    try {
      if (broadcast.version < journal.version && !options.allowDowngrade) return undefined
      directory.removeStagedFiles()
      return await updateFiles(broadcast, target, directory, journal, options)
    } finally {
      directory.removeStagedFiles()
      await journal.close()
    }
  } catch (cause) {
    if (!isSystemError(cause) || !isDiskFullError(cause)) throw cause
    throw new TabcastError(
      'quota',
      `Cannot write ${JSON.stringify(join(target.root, target.entryName))}: its disk, or that of ${defaultDirectory()}, is full (${cause.code}). Free some space; \`tabcast du\` shows what Tabcast stores.`,
      { cause },
    )
  }
}

async function updateFiles(
  broadcast: Broadcast,
  { files, emptyDirectories }: OutputTarget,
  directory: TargetDirectory,
  journal: TargetJournal,
  { force, onProgress }: InstallOptions,
): Promise<InstallResult> {
  const counts = { written: 0, unchanged: 0, removed: 0 }
  const conflicts = new Map<string, ConflictError>()
  const updatePath = async (path: string, update: () => unknown) => {
    try {
      if (!conflicts.has(path)) await update()
    } catch (error) {
      conflicts.set(path, toConflictError(error))
    }
    await yieldToEventLoop()
  }
  let progressBytes = 0
  const onWrite = (byteCount: number) => {
    progressBytes += byteCount
    onProgress({ bytes: progressBytes, totalBytes: broadcast.size, waiting: undefined })
  }
  await using installer = new FileInstaller({ broadcast, directory, journal, force, onWrite })

  // Everything slow, and everything that needs disk space, happens before the first visible change.
  for (const file of files) {
    progressBytes = file.offset
    await updatePath(file.path, () => installer.stage(file))
  }
  const ownedPaths = new Set(journal.files.keys())
  journal.append([['version', broadcast.version]])
  installer.journalStagedFiles()

  // Deletions come first, so that a file can replace a directory and vice versa.
  for (const path of ownedPaths.difference(new Set(files.map((file) => file.path)))) {
    await updatePath(path, async () => {
      if (await installer.remove(path)) counts.removed++
    })
  }
  directory.removeEmptyDirectories(new Set(emptyDirectories))

  // Of two paths that the file system treats as one, the path that `get` already owns keeps the file.
  const isOwned = (file: { path: string }) => Number(ownedPaths.has(file.path))
  for (const file of files.toSorted((a, b) => isOwned(b) - isOwned(a))) {
    await updatePath(file.path, async () => {
      counts[await installer.commit(file)]++
    })
    if (conflicts.has(file.path) && !ownedPaths.has(file.path)) journal.files.delete(file.path)
  }
  for (const path of emptyDirectories) {
    await updatePath(path, () => {
      assertValidPath(path)
      directory.createParents(`${path}/`, force)
    })
  }
  return { counts, conflicts }
}

/** Each name has its own journal per target, so that installing one name never deletes the files of another. */
async function openJournal(
  roomId: RoomId,
  broadcast: Broadcast,
  { root, entryName }: OutputTarget,
): Promise<TargetJournal> {
  const hash = createHash('sha256').update(
    JSON.stringify([roomId, getDisplayName(broadcast), root, entryName]),
  )
  const journalDirectory = join(defaultDirectory(), 'targets', hash.digest('hex').slice(0, 32))
  return TargetJournal.open(journalDirectory).catch((error) => {
    if (!hasErrorCode(error, 'refused')) throw error
    const path = JSON.stringify(join(root, entryName))
    throw new TabcastError('refused', `Another \`tabcast get\` is writing ${path}.`)
  })
}
