/** Maps a broadcast and `--out` to paths on disk. */
import { hash } from 'node:crypto'
import { mkdirSync, realpathSync, statSync } from 'node:fs'
import { basename, dirname, resolve } from 'node:path'
import { type Broadcast, type FileInfo, TabcastError } from 'tabcast/node'
import { getDisplayName } from '../broadcasts.ts'

const MAX_NAME_BYTES = 255
/** At up to four bytes each, this many code points fit in `MAX_NAME_BYTES`. */
const TRUNCATED_NAME_LENGTH = 63

export interface OutputFile {
  /** Relative to the target's `root`. */
  readonly path: string
  /** In the payload. */
  readonly offset: number
  readonly size: number
  readonly lastModified: number
  readonly executable: boolean
  /** Equal ids imply equal content. The converse does not hold, because small files share pieces. */
  readonly contentId: string
}

export interface OutputTarget {
  /** The real path of the directory outside which nothing is written. */
  readonly root: string
  /** The name of the file or folder in `root`, or `''` if the folder is `root` itself. */
  readonly entryName: string
  readonly files: OutputFile[]
  /** Relative to `root`. */
  readonly emptyDirectories: string[]
}

/**
 * Resolves the symbolic links in `outputPath`, which the user chose, and no others.
 * @param isExactPath Whether `outputPath` is the file or folder itself, rather than its parent directory.
 */
export async function resolveOutputTarget(
  broadcast: Broadcast,
  outputPath: string,
  isExactPath: boolean,
): Promise<OutputTarget> {
  const files = await listOutputFiles(broadcast)
  if (broadcast.kind === 'folder') {
    const entryName = isExactPath ? '' : sanitizeName(getDisplayName(broadcast))
    const addPrefix = (path: string) => (entryName ? `${entryName}/${path}` : path)
    return {
      root: createRootDirectory(outputPath),
      entryName,
      files: files.map((file) => ({ ...file, path: addPrefix(file.path) })),
      emptyDirectories: (await broadcast.listEmptyDirectories()).map(addPrefix),
    }
  }

  const stats = statSync(outputPath, { throwIfNoEntry: false })
  const isParentDirectory = !isExactPath || stats?.isDirectory() || /[/\\]$/.test(outputPath)
  if (!isParentDirectory && stats && !stats.isFile()) throw createOutputError(outputPath, 'a regular file')
  const filePath = stats ? realpathSync(outputPath) : resolve(outputPath)
  const entryName = isParentDirectory
    ? sanitizeName(files[0]?.path || getDisplayName(broadcast))
    : basename(filePath)
  return {
    root: createRootDirectory(isParentDirectory ? outputPath : dirname(filePath)),
    entryName,
    files: files.map((file) => ({ ...file, path: entryName })),
    emptyDirectories: [],
  }
}

/** Derives each `contentId` from the hashes of the pieces that overlap the file, so no payload has to be read. */
async function listOutputFiles(broadcast: Broadcast): Promise<OutputFile[]> {
  const pieces = await broadcast.pieces({ payloadOrder: true })
  const fileInfos: Omit<FileInfo, 'type'>[] =
    broadcast.kind === 'bytes'
      ? [{ path: '', size: broadcast.size, lastModified: 0 }]
      : await broadcast.files()
  const files: OutputFile[] = []
  let offset = 0
  let pieceIndex = 0
  let pieceOffset = 0
  for (const { path, size, lastModified, executable = false } of fileInfos) {
    const parts: (string | number)[] = [offset - pieceOffset, size]
    for (let piece = pieces[pieceIndex]; piece && pieceOffset < offset + size; piece = pieces[++pieceIndex]) {
      parts.push(piece.hash)
      if (pieceOffset + piece.length > offset + size) break
      pieceOffset += piece.length
    }
    const contentId = hash('sha256', parts.join(' '), 'base64url')
    files.push({ path, offset, size, lastModified, executable, contentId })
    offset += size
  }
  return files
}

function createRootDirectory(path: string): string {
  if (statSync(path, { throwIfNoEntry: false })?.isDirectory() === false) {
    throw createOutputError(path, 'a directory')
  }
  mkdirSync(path, { recursive: true })
  return realpathSync(path)
}

function createOutputError(path: string, expected: string): TabcastError {
  return new TabcastError('bad-argument', `Invalid --out: ${JSON.stringify(path)} is not ${expected}.`)
}

/** Converts a publisher's name to one visible path segment: never `..`, `.ssh` or `.git`. */
function sanitizeName(name: string): string {
  const segment = name.replace(/[/\\\p{Cc}\p{Bidi_Control}]/gu, '_').replace(/^\./, '_.')
  return Buffer.byteLength(segment) <= MAX_NAME_BYTES
    ? segment
    : [...segment].slice(-TRUNCATED_NAME_LENGTH).join('').replace(/^\./, '_')
}
