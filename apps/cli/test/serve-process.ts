import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { fileURLToPath } from 'node:url'

export const ROOT = fileURLToPath(new URL('../../..', import.meta.url))

/** Runs the built `tabcast serve`, with `env` as its whole environment. `url` rejects if it exits instead. */
export function spawnServe(args, env = {}, root = ROOT) {
  const child = spawn(process.execPath, [`${root}/dist/node/cli.js`, 'serve', ...args], { env })
  const lines = []
  let stderr = ''
  child.stderr.on('data', (text) => {
    stderr += text
  })
  const exited = once(child, 'close').then(([code]) => ({ code, stderr }))
  const url = new Promise((resolve, reject) => {
    createInterface(child.stdout).on('line', (line) => {
      lines.push(line)
      resolve(line.match(/https?:[^\s"]*[^\s"/]/)?.[0])
    })
    exited.then(reject)
  })
  url.catch(() => {})
  return {
    child,
    lines,
    url,
    exited,
    stop(signal = 'SIGKILL') {
      child.kill(signal)
      return exited
    },
  }
}
