/** The built command line, run as real processes. */
import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join, relative } from 'node:path'
import { fileURLToPath } from 'node:url'
import { test as base, expect } from '@playwright/test'
import type { Mesh } from 'tabcast/node'
import { createRoom } from '#protocol'
import { startTracker, type Tracker } from '#tracker'
import type { FileSystemFaults } from './file-system-faults.ts'

const BUILD = new URL('../../../dist/node/', import.meta.url)
const CLI = fileURLToPath(new URL('cli.js', BUILD))

export type Files = Record<string, string | Uint8Array>
type CliEvent = Record<string, unknown>

export class CliProcess {
  stdout = ''
  stderr = ''
  /** Resolves with the exit code, or the signal that killed it. */
  readonly exited: Promise<number | string>

  readonly child: ChildProcess

  constructor(child: ChildProcess) {
    this.child = child
    child.stdout?.setEncoding('utf8').on('data', (text) => {
      this.stdout += text
    })
    child.stderr?.setEncoding('utf8').on('data', (text) => {
      this.stderr += text
    })
    this.exited = once(child, 'close').then(([code, signal]) => code ?? signal)
  }

  /** Returns the `--json` events printed so far that have this name. */
  getEvents(name: string): CliEvent[] {
    const lines = this.stdout.split('\n').slice(0, -1)
    return lines.map((line) => JSON.parse(line)).filter(({ event }) => event === name)
  }

  /** Waits for the `count`th event of a name. */
  async waitForEvent(name: string, count = 1): Promise<CliEvent> {
    await expect
      .poll(() => this.getEvents(name).length >= count || this.stdout + this.stderr, { intervals: [20] })
      .toBe(true)
    return this.getEvents(name)[count - 1] ?? {}
  }

  async waitForExit(code: number): Promise<this> {
    expect(await this.exited, this.stdout + this.stderr).toBe(code)
    expect(this.stderr).not.toMatch(/Timeout\w+Warning/)
    return this
  }

  stop(code = 0): Promise<this> {
    test.skip(process.platform === 'win32', 'A graceful stop requires SIGTERM.')
    this.child.kill('SIGTERM')
    return this.waitForExit(code)
  }
}

/** A working directory, and a directory for stores, that no other machine shares. */
export class Machine {
  readonly cwd: string
  readonly home: string
  readonly env: NodeJS.ProcessEnv
  readonly runs: CliProcess[] = []

  constructor(directory: string) {
    this.cwd = join(directory, 'work')
    this.home = join(directory, 'home')
    this.env = { PATH: process.env.PATH, TABCAST_HOME: this.home }
    mkdirSync(this.cwd, { recursive: true })
  }

  start(...args: string[]): CliProcess {
    const run = new CliProcess(spawn(process.execPath, [CLI, ...args], { cwd: this.cwd, env: this.env }))
    this.runs.push(run)
    return run
  }

  /** Call it before `start` for the first time. Later calls also affect running processes. */
  setFileSystemFaults(faults: FileSystemFaults): void {
    const path = join(this.cwd, '../faults.json')
    this.env.FILE_SYSTEM_FAULTS = path
    this.env.NODE_OPTIONS = `--import=${new URL('file-system-faults.ts', import.meta.url)}`
    // Overwrites in place with a fixed length, so that a process never reads a truncated file.
    writeFileSync(path, JSON.stringify(faults).padEnd(1024), { flag: existsSync(path) ? 'r+' : 'w' })
  }

  resolvePath(...parts: string[]): string {
    return join(this.cwd, ...parts)
  }

  write(files: Files): void {
    for (const [path, content] of Object.entries(files)) {
      mkdirSync(dirname(this.resolvePath(path)), { recursive: true })
      writeFileSync(this.resolvePath(path), content)
    }
  }

  /** The text of each regular file under a directory. */
  read(directory = '.'): Record<string, string> {
    const root = this.resolvePath(directory)
    const paths = readdirSync(root, { recursive: true, withFileTypes: true })
      .filter((entry) => entry.isFile())
      .map((entry) => join(entry.parentPath, entry.name))
    return Object.fromEntries(paths.map((path) => [relative(root, path), readFileSync(path, 'utf8')]))
  }
}

/** A room with a tracker of its own, and any number of machines. */
export class CliCluster {
  readonly keys = createRoom()
  readonly #directory = realpathSync(mkdtempSync(join(tmpdir(), 'tabcast-')))
  readonly #machines: Machine[] = []
  readonly #meshes: Mesh[] = []

  tracker: Tracker

  constructor(tracker: Tracker) {
    this.tracker = tracker
  }

  get driverLink(): string {
    return `${this.tracker.url}/#${this.keys.driverKey}`
  }

  get link(): string {
    return `${this.tracker.url}/#${this.keys.executorKey}`
  }

  createMachine(): Machine {
    const machine = new Machine(join(this.#directory, String(this.#machines.length)))
    this.#machines.push(machine)
    return machine
  }

  /** A driver in this process, which publishes a version much sooner than a command could. */
  async connectDriver(key = this.keys.driverKey): Promise<{
    mesh: Mesh
    publish(name: string, files: Files): ReturnType<Mesh['broadcast']>
  }> {
    const { connect, folder }: typeof import('tabcast/node') = await import(new URL('node.js', BUILD).href)
    const mesh = await connect({
      tracker: this.tracker.url,
      key,
      directory: this.createMachine().home,
    })
    this.#meshes.push(mesh)
    const toBlobEntries = (files: Files) =>
      Object.entries(files).map(([path, content]) => [path, new Blob([Buffer.from(content)])] as const)
    return { mesh, publish: (name, files) => mesh.broadcast(folder(toBlobEntries(files)), { name }) }
  }

  async close(): Promise<void> {
    const runs = this.#machines.flatMap(({ runs }) => runs)
    for (const { child } of runs) child.kill('SIGKILL')
    await Promise.all([...runs.map(({ exited }) => exited), ...this.#meshes.map((mesh) => mesh.close())])
    await this.tracker.close()
    rmSync(this.#directory, { recursive: true })
  }
}

export const test = base.extend<{ cluster: CliCluster }>({
  // Playwright reads a fixture's dependencies from this pattern.
  async cluster({ browserName: _ }, use) {
    const cluster = new CliCluster(await startTracker({ port: 0 }))
    await use(cluster)
    await cluster.close()
  },
})

/** Returns the conflicts of the first `written` event, as reasons by path relative to the working directory. */
export function getConflictReasons(run: CliProcess, machine: Machine): Record<string, string> {
  const conflicts = run.getEvents('written')[0]?.conflicts as { path: string; reason: string }[]
  return Object.fromEntries(conflicts.map(({ path, reason }) => [relative(machine.cwd, path), reason]))
}

export function skipWithoutPosixFiles(): void {
  test.skip(process.platform === 'win32', 'Requires POSIX permissions, symbolic links or a POSIX shell.')
}
