import { accessSync, constants } from 'node:fs'
import { delimiter, join } from 'node:path'
import { x } from 'tinyexec'

/** Runs a program and returns its stdout. If it fails, the error message contains its output. */
export async function captureOutput(command: string, args: readonly string[], cwd?: string): Promise<string> {
  const { stdout, stderr, exitCode } = await x(command, args, { nodeOptions: { cwd } })
  if (exitCode === 0) return stdout
  throw new Error(`${[command, ...args].join(' ')} exited with code ${exitCode}:\n${stderr}${stdout}`)
}

/** Runs a POSIX shell script, which stops at its first failing command, and returns its stdout. */
export const runShell = (script: string): Promise<string> => captureOutput('sh', ['-ec', script])

/** Runs a program with inherited stdio, forwards SIGTERM to it, and returns its exit code. */
export async function runCommand(
  command: string,
  args: readonly string[],
  env = process.env,
): Promise<number> {
  const child = x(command, args, { nodeOptions: { env, stdio: 'inherit' } })
  const terminateChild = () => child.kill()
  process.once('SIGTERM', terminateChild)
  try {
    return (await child).exitCode ?? 1
  } finally {
    process.off('SIGTERM', terminateChild)
  }
}

export function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK)
    return true
  } catch {
    return false
  }
}

/** Returns the path of the first of `names` that is on `PATH`. */
export function findProgram(...names: string[]): string | undefined {
  const directories = process.env.PATH?.split(delimiter) ?? []
  return names.flatMap((name) => directories.map((directory) => join(directory, name))).find(isExecutable)
}
