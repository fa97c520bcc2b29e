export { AppendLog, type LogFraming } from './append-log.ts'
export { type DirectoryLock, isDirectoryLocked, lockDirectory } from './directory-lock.ts'
export { hasErrno, ignoreErrorCodes } from './errno.ts'
export { syncDirectory, syncFile } from './sync.ts'
