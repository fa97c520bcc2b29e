import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { stopSignal } from '../exit.ts'
import { escapeUnprintable } from '../terminal.ts'

/**
 * Runs the `--exec` command in the system shell. The publisher chooses some of `variables`, so they are passed in the
 * environment as `TABCAST_<NAME>` and never interpolated. The command's stdout goes to stderr, to keep `--json` valid.
 * @returns A description of the failure, or `undefined` if the command exited with code 0.
 */
export async function runExecHook(
  command: string,
  variables: Record<string, string | number | null>,
): Promise<string | undefined> {
  const env = { ...process.env }
  for (const [name, value] of Object.entries(variables)) {
    env[`TABCAST_${name.toUpperCase()}`] =
      name === 'path' ? String(value) : escapeUnprintable(String(value ?? ''))
  }
  const child = spawn(command, { shell: true, env, stdio: ['ignore', 2, 2], signal: stopSignal })
  const [exitCode, signal] = await once(child, 'exit')
  if (exitCode === 0) return undefined
  return signal ? `was killed by ${signal}` : `exited with code ${exitCode}`
}
