/** The lifetime of a command's connection to a room. */
import { hostname } from 'node:os'
import { connect, type ErrorCode, type Mesh, TabcastError } from 'tabcast/node'
import { hasErrno, ignoreErrorCodes } from '#file-system'
import { LIMITS } from '#protocol'
import type { RoomCredentials } from './credentials.ts'
import { EXIT_CODES, stopSignal } from './exit.ts'
import type { RoomOptions } from './options.ts'
import { printWarning } from './terminal.ts'

const CONNECT_TIMEOUT_MS = 30_000

export function hasErrorCode<Code extends ErrorCode>(
  error: unknown,
  ...codes: Code[]
): error is TabcastError & { code: Code } {
  return hasErrno(error, ...codes)
}

export function connectToRoom(
  credentials: RoomCredentials,
  store: string | false,
  options: RoomOptions,
): Promise<Mesh> {
  return connect({
    ...credentials,
    store,
    token: options.token || undefined,
    label: options.label ?? hostname().slice(0, LIMITS.labelCharacters),
    uploadBytesPerSecond: options.uploadLimit,
    diskBytes: options.diskLimit,
    stallTimeoutMs: options.timeout,
  })
}

/** Resolves with `undefined` if another process has locked `store`. */
export function connectUnlessLocked(
  credentials: RoomCredentials,
  store: string,
  options: RoomOptions,
): Promise<Mesh | undefined> {
  return connectToRoom(credentials, store, options).catch(ignoreErrorCodes('refused'))
}

/** Opens the first unlocked store of `<prefix> 1`, `<prefix> 2`, ..., so that only concurrent runs use separate stores. */
export async function connectWithNumberedStore(
  credentials: RoomCredentials,
  prefix: 'get' | 'rollback',
  options: RoomOptions,
): Promise<Mesh> {
  for (let storeNumber = 1; ; storeNumber++) {
    const mesh = await connectUnlessLocked(credentials, `${prefix} ${storeNumber}`, options)
    if (mesh) return mesh
  }
}

/** Each name has its own store, so that several `publish` processes can run concurrently. */
export function getPublisherStoreName(name: string): string {
  return `publish ${name}`.slice(0, LIMITS.nameCharacters).toWellFormed()
}

/**
 * Runs `task`, then closes `mesh`. A stop request closes `mesh` early, which rejects whatever `task` awaits.
 * Unless `waitForTracker` is set, fails if the first attempt to connect to `tracker` fails.
 */
export async function runWithMesh(
  mesh: Mesh,
  { tracker, waitForTracker = false }: { tracker: string; waitForTracker?: boolean },
  task: () => Promise<void>,
): Promise<void> {
  stopSignal.addEventListener('abort', () => mesh.close())
  try {
    stopSignal.throwIfAborted()
    if (!waitForTracker) await requireConnection(mesh, tracker)
    printMeshWarnings(mesh, tracker)
    mesh.on('warning', ({ code }) => {
      // Readers will not get what this run published, so a CI job must not pass.
      if (code === 'superseded' && !waitForTracker) process.exitCode = EXIT_CODES.failed
    })
    await task()
  } finally {
    await mesh.close()
  }
}

/** Waits without a timeout. Rejects on a stop request. */
export async function waitUntilOnline(mesh: Mesh): Promise<void> {
  while (mesh.state !== 'online') {
    if (mesh.state === 'closed') throw new TabcastError('closed', 'The mesh is closed.')
    await waitForStateChange(mesh)
  }
}

function waitForStateChange(mesh: Mesh, timeoutMs?: number): Promise<unknown> {
  const { promise, resolve } = Promise.withResolvers()
  if (timeoutMs) setTimeout(resolve, timeoutMs).unref()
  return promise.finally(mesh.on('state', resolve))
}

async function requireConnection(mesh: Mesh, tracker: string): Promise<void> {
  let connectError: TabcastError | undefined
  const unsubscribe = mesh.on('warning', (warning) => {
    if (hasErrorCode(warning, 'refused', 'format', 'limit', 'tracker-unreachable')) connectError = warning
    else printWarning(warning.code, warning.message)
  })
  if (mesh.state === 'connecting') await waitForStateChange(mesh, CONNECT_TIMEOUT_MS)
  unsubscribe()
  if (mesh.state === 'online') return
  throw (
    connectError ??
    new TabcastError(
      'tracker-unreachable',
      `The tracker at ${tracker} cannot be reached. Start one with \`tabcast serve\`, or pass --tracker.`,
    )
  )
}

function printMeshWarnings(mesh: Mesh, tracker: string): void {
  const warnIfOffline = () => {
    if (mesh.state !== 'offline') return
    printWarning('tracker-unreachable', `The tracker at ${tracker} is unreachable. Reconnecting.`)
  }
  mesh.on('warning', ({ code, message }) => printWarning(code, message))
  mesh.on('state', warnIfOffline)
  warnIfOffline()
}
