import { hasErrno } from '#file-system'
import { isSystemError } from '../exit.ts'

/** `'force'`: `--force` resolves it. `'retry'`: it may end by itself, as a lock does. */
type Resolution = 'force' | 'retry' | 'none'

/** One path cannot be written or deleted. `message` completes the sentence "Skipped <path>: ". */
export class ConflictError extends Error {
  readonly resolution: Resolution

  constructor(reason: string, resolution: Resolution) {
    super(reason)
    this.resolution = resolution
  }
}

export function isDiskFullError(error: unknown): boolean {
  return hasErrno(error, 'ENOSPC', 'EDQUOT')
}

/** Converts an error that affects one path to a conflict. Rethrows errors that affect the whole version. */
export function toConflictError(error: unknown): ConflictError {
  if (error instanceof ConflictError) return error
  if (hasErrno(error, 'unreadable')) return new ConflictError('it is being changed here', 'retry')
  if (!isSystemError(error) || isDiskFullError(error)) throw error
  if (hasErrno(error, 'ENAMETOOLONG', 'EILSEQ', 'EINVAL')) {
    return new ConflictError(`this file system cannot hold its name (${error.code})`, 'none')
  }
  // The rest of Node's message names a staged file, which is of no use to the user.
  const [description] = error.message.split(', ')
  const hint = hasErrno(error, 'EPERM', 'EBUSY') ? '; it may be locked or in use' : ''
  return new ConflictError(`${description}${hint}`, 'retry')
}
