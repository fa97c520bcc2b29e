/** Stop signals and exit codes. */
import { constants } from 'node:os'
import { CommanderError } from 'commander'
import { type ErrorCode, TabcastError } from 'tabcast/node'
import { printError } from './terminal.ts'

export const EXIT_CODES = { failed: 1, usage: 2, unavailable: 3, conflict: 4 } as const

export const EXIT_CODES_HELP = `
Exit codes:
  0  success, or a command that runs until stopped was stopped
  1  failure
  2  invalid argument or key
  3  timeout waiting for the tracker, pieces or copies
  4  get skipped conflicting files
  130, 143  interrupted by a signal`

const EXIT_CODE_BY_ERROR_CODE: Partial<Record<ErrorCode, number>> = {
  'bad-argument': EXIT_CODES.usage,
  'bad-key': EXIT_CODES.usage,
  'not-driver': EXIT_CODES.usage,
  'tracker-unreachable': EXIT_CODES.unavailable,
  unavailable: EXIT_CODES.unavailable,
}

class InterruptError extends Error {
  readonly exitCode: number

  constructor(exitCode: number) {
    super('Stopped.')
    this.exitCode = exitCode
  }
}

const stopController = new AbortController()

/** Aborts on the first SIGINT or SIGTERM. The second signal exits immediately. */
export const stopSignal: AbortSignal = stopController.signal

export const stopRequested = new Promise<void>((resolve) =>
  stopSignal.addEventListener('abort', () => resolve()),
)

/** For a command that runs until stopped: an error caused by the stop request is not a failure. */
export async function runUntilStopped(task: Promise<unknown>): Promise<void> {
  await task.catch((error) => {
    if (!stopSignal.aborted) throw error
  })
}

export function isSystemError(error: unknown): error is Error & { code: string } {
  return error instanceof Error && 'syscall' in error
}

/** Any other error is a bug, and is printed with its stack trace. */
export function isOperationalError(error: unknown): error is Error & { code: string } {
  return error instanceof TabcastError || isSystemError(error)
}

/** Runs `command`, converts its failure to a message and an exit code, and exits the process. */
export async function runAndExit(command: () => Promise<unknown>): Promise<never> {
  for (const signal of ['SIGINT', 'SIGTERM'] as const) {
    process.on(signal, () => handleSignal(128 + constants.signals[signal]))
  }
  // EPIPE, as in `tabcast list | head`.
  for (const stream of [process.stdout, process.stderr]) {
    stream.on('error', () => stopController.abort(new InterruptError(EXIT_CODES.failed)))
  }
  await command().catch((error) => {
    process.exitCode = reportFailure(error)
  })
  await Promise.all(
    [process.stdout, process.stderr].map((stream) => new Promise((resolve) => stream.write('', resolve))),
  )
  process.exit()
}

function handleSignal(exitCode: number): void {
  if (stopSignal.aborted) process.exit(exitCode)
  stopController.abort(new InterruptError(exitCode))
}

/** Prints `error` and returns the exit code. */
function reportFailure(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode && EXIT_CODES.usage
  if (stopSignal.aborted) return (stopSignal.reason as InterruptError).exitCode
  if (!isOperationalError(error)) throw error
  printError(error.code, error.message)
  return (error instanceof TabcastError && EXIT_CODE_BY_ERROR_CODE[error.code]) || EXIT_CODES.failed
}
