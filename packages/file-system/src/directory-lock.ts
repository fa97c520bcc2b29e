import { randomUUID } from 'node:crypto'
import { open, readFile, rm, stat, utimes } from 'node:fs/promises'
import { hostname } from 'node:os'
import { dirname } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { TabcastError } from '#protocol'
import { hasErrno, ignoreErrorCodes } from './errno.ts'

const HEARTBEAT_INTERVAL_MS = 5000
/** A lock without a heartbeat for this long was left by a reboot, or by a process on another host. */
const STALE_AFTER_MS = 30_000
/** A lock file is empty between its creation and its first write. If it stays empty, the write failed. */
const EMPTY_STALE_AFTER_MS = 1000
const POLL_INTERVAL_MS = 10
/** Distinguishes this process from an earlier one with the same pid, which is usual in containers. */
const PROCESS_TOKEN = String(performance.timeOrigin)

export interface DirectoryLock {
  /** False if another process took the lock over, which it may do while this one is suspended. */
  isHeld(): Promise<boolean>
  release(): Promise<void>
}

/**
 * Acquires the lock file at `path`, taking over a stale one. Rejects with `'refused'` if a running process holds it;
 * `advice` ends that error's message.
 */
export async function lockDirectory(
  path: string,
  advice = 'Stop that process, or use another directory.',
): Promise<DirectoryLock> {
  const lock = await tryAcquireLock(path)
  if ('release' in lock) return lock
  throw new TabcastError('refused', `${dirname(path)} is in use by process ${lock.ownerPid}. ${advice}`)
}

/** Returns whether a running process holds the lock file at `path`. */
export async function isDirectoryLocked(path: string): Promise<boolean> {
  return typeof (await getLockState(path)) === 'object'
}

async function tryAcquireLock(path: string): Promise<DirectoryLock | { ownerPid: number }> {
  const content = [process.pid, hostname(), PROCESS_TOKEN, randomUUID()].join('\n')
  const isHeld = async (): Promise<boolean> => (await readLockFile(path)) === content
  while (!((await createLockFile(path, content)) && (await isHeld()))) {
    const state = await getLockState(path)
    if (typeof state === 'object') return state
    if (state === 'stale') await removeStaleLock(path)
    if (state === 'empty') await sleep(POLL_INTERVAL_MS)
  }

  const sendHeartbeat = (): Promise<void> => utimes(path, new Date(), new Date()).catch(() => {})
  const heartbeatTimer = setInterval(sendHeartbeat, HEARTBEAT_INTERVAL_MS).unref()
  return {
    isHeld,
    async release() {
      clearInterval(heartbeatTimer)
      if (await isHeld()) await rm(path, { force: true })
    },
  }
}

/**
 * Checks and removes under a second lock. Otherwise, of two processes that found the same stale lock, the slower one
 * would remove the lock that the faster one has just acquired.
 */
async function removeStaleLock(path: string): Promise<void> {
  const takeoverLock = await tryAcquireLock(`${path}.takeover`)
  if (!('release' in takeoverLock)) return sleep(POLL_INTERVAL_MS)
  try {
    if ((await getLockState(path)) === 'stale') await rm(path, { force: true })
  } finally {
    await takeoverLock.release()
  }
}

/** Returns false if the file exists. */
async function createLockFile(path: string, content: string): Promise<boolean> {
  await using file = await open(path, 'wx', 0o600).catch(ignoreErrorCodes('EEXIST'))
  try {
    await file?.writeFile(content)
  } catch (error) {
    await rm(path, { force: true })
    throw error
  }
  return file !== undefined
}

function readLockFile(path: string): Promise<string | undefined> {
  return readFile(path, 'utf8').catch(ignoreErrorCodes('ENOENT'))
}

async function getLockState(path: string): Promise<'absent' | 'empty' | 'stale' | { ownerPid: number }> {
  const content = await readLockFile(path)
  const stats = await stat(path).catch(ignoreErrorCodes('ENOENT'))
  if (content === undefined || !stats) return 'absent'
  const ageMs = Date.now() - stats.mtimeMs
  if (content === '') return Math.abs(ageMs) < EMPTY_STALE_AFTER_MS ? 'empty' : 'stale'
  const [pid, host, token] = content.split('\n')
  const ownerPid = Number(pid)
  const hasExited = host === hostname() && !isProcessRunning(ownerPid, token)
  if (!hasExited && ageMs < STALE_AFTER_MS) return { ownerPid }
  // The owner may have released the lock and exited since the first read, and another process may hold it now.
  return (await readLockFile(path)) === content ? 'stale' : 'absent'
}

function isProcessRunning(pid: number, token: string | undefined): boolean {
  if (pid === process.pid) return token === PROCESS_TOKEN
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return hasErrno(error, 'EPERM')
  }
}
