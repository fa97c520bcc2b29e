import { type ChildProcess, fork } from 'node:child_process'
import { once } from 'node:events'
import type { ServerOptions } from '#tracker'

export interface ProcessUsage {
  processorMs: number
  residentBytes: number
  heapBytes: number
}

/** A tracker in a child process, which can be measured or killed. It exits with its parent. */
export class TrackerProcess {
  readonly url: string
  readonly #child: ChildProcess

  private constructor(child: ChildProcess, url: string) {
    this.#child = child
    this.url = url
  }

  static start(options: ServerOptions, { heapMiB = 4096 } = {}): Promise<TrackerProcess> {
    const child = fork(new URL('tracker-main.ts', import.meta.url), [JSON.stringify(options)], {
      execArgv: ['--expose-gc', `--max-old-space-size=${heapMiB}`],
    })
    return new Promise((resolve, reject) => {
      child.once('message', (url) => resolve(new TrackerProcess(child, String(url))))
      child.once('exit', (code) => reject(new Error(`The tracker exited with code ${code}.`)))
    })
  }

  /** With `collect`, runs the garbage collector first. */
  async getUsage({ collect = false } = {}): Promise<ProcessUsage> {
    this.#child.send(collect)
    const [usage] = await once(this.#child, 'message')
    return usage
  }

  /** Simulates a crash: the tracker neither closes its connections nor flushes its writes. */
  async kill(): Promise<void> {
    if (this.#child.kill('SIGKILL')) await once(this.#child, 'exit')
  }
}
