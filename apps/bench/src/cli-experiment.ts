/** Times `tabcast publish` and `tabcast get` beside `rsync -az`, on loopback, for a first copy and a small update. */
import { type ChildProcess, type ChildProcessByStdio, spawn } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import type { Readable } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { captureOutput } from '#harness'
import { createRoom, GiB, KiB, MiB } from '#protocol'
import { startTracker } from '#tracker'
import { ROOT_DIRECTORY } from './paths.ts'
import { formatSeconds } from './report/tables.ts'
import type { ExperimentResult } from './results.ts'
import { prepareRsyncDaemon } from './rsync-trial.ts'

const CLI_PATH = join(ROOT_DIRECTORY, 'dist/node/cli.js')
const RSYNC_PORT = 8731
const FILES_PER_DIRECTORY = 100

export interface CliWorkload {
  readonly description: string
  /** Fills `directory`, and returns the path of the file that the update modifies. */
  create(directory: string): string
}

export function createLargeFileWorkload(sizeBytes: number): CliWorkload {
  return {
    description: `1 random file of ${sizeBytes / MiB} MiB`,
    create(directory) {
      const path = join(directory, 'data.bin')
      for (let offset = 0; offset < sizeBytes; offset += MiB) fs.appendFileSync(path, randomBytes(MiB))
      return path
    },
  }
}

export function createSmallFilesWorkload(fileCount: number): CliWorkload {
  return {
    description: `${fileCount.toLocaleString('en')} hex text files of 1 to 4 KiB`,
    create(directory) {
      for (let index = 0; index < fileCount; index++) {
        const parent = join(directory, String(Math.floor(index / FILES_PER_DIRECTORY)))
        fs.mkdirSync(parent, { recursive: true })
        fs.writeFileSync(
          join(parent, `${index}.txt`),
          randomBytes((KiB * (1 + (index % 4))) / 2).toString('hex'),
        )
      }
      return join(directory, '0/0.txt')
    },
  }
}

export async function runCliExperiment(): Promise<ExperimentResult> {
  const rows = [['Workload', 'Step', '`publish`', '`get`', '`rsync -az`', 'Both / rsync']]
  for (const workload of [createLargeFileWorkload(1 * GiB), createSmallFilesWorkload(50_000)]) {
    rows.push(...(await measureCliWorkload(workload)))
  }
  return { rows, targetResults: [] }
}

/** Each step starts new processes. Throws unless both copies equal the source. */
export async function measureCliWorkload({ description, create }: CliWorkload): Promise<string[][]> {
  await using resources = new AsyncDisposableStack()
  const { path: directory } = resources.use(fs.mkdtempDisposableSync(join(tmpdir(), 'tabcast-cli-')))
  const source = join(directory, 'source')
  const tabcastCopy = join(directory, 'tabcast')
  const rsyncCopy = join(directory, 'rsync')
  fs.mkdirSync(source)
  const updatedPath = create(source)
  const tracker = resources.adopt(await startTracker({ port: 0 }), (server) => server.close())
  resources.adopt(await startRsyncDaemon(directory, source), stopProcess)
  const link = `${tracker.url}/#${createRoom().driverKey}`
  const startCli = (home: string, ...args: string[]) =>
    spawn(process.execPath, [CLI_PATH, ...args, link, '--json'], {
      env: { ...process.env, TABCAST_HOME: join(directory, home) },
      stdio: ['ignore', 'pipe', 'inherit'],
    })

  const rows = []
  for (const step of ['first copy', 'update of 16 bytes']) {
    if (step !== 'first copy') overwriteMiddleBytes(updatedPath)
    await captureOutput('sync', [])
    const publisher = resources.adopt(startCli('publisher', 'publish', source), stopProcess)
    const publishSeconds = await measureSeconds(() => waitForEvent(publisher, 'published'))
    const getSeconds = await measureSeconds(async () => {
      const reader = startCli('reader', 'get', '--name', 'source', '--out', tabcastCopy)
      await Promise.all([once(reader, 'exit'), waitForEvent(reader, 'written')])
    })
    await stopProcess(publisher)
    await captureOutput('sync', [])
    const rsyncSeconds = await measureSeconds(() =>
      captureOutput('rsync', [
        '-az',
        '--no-owner',
        '--no-group',
        `rsync://127.0.0.1:${RSYNC_PORT}/payload/`,
        rsyncCopy,
      ]),
    )
    for (const copy of [tabcastCopy, rsyncCopy]) await captureOutput('diff', ['-rq', source, copy])
    const ratio = `${((publishSeconds + getSeconds) / rsyncSeconds).toFixed(1)}×`
    rows.push([description, step, ...[publishSeconds, getSeconds, rsyncSeconds].map(formatSeconds), ratio])
  }
  return rows
}

/** Also advances the modification time by a whole second, which is the resolution of rsync's check. */
function overwriteMiddleBytes(path: string): void {
  const { size, atime, mtimeMs } = fs.statSync(path)
  const descriptor = fs.openSync(path, 'r+')
  fs.writeSync(descriptor, randomBytes(8).toString('hex'), Math.floor(size / 2))
  fs.futimesSync(descriptor, atime, new Date(mtimeMs + 1000))
  fs.closeSync(descriptor)
}

async function startRsyncDaemon(directory: string, source: string): Promise<ChildProcess> {
  const [program, ...args] = await prepareRsyncDaemon(directory, source, RSYNC_PORT)
  const daemon = spawn(program, args, { stdio: ['ignore', 'ignore', 'inherit'] })
  while (!(await captureOutput('ss', ['-Hltn', `sport = ${RSYNC_PORT}`]))) {
    if (daemon.exitCode !== null) throw new Error(`The rsync daemon exited with code ${daemon.exitCode}.`)
    await sleep(10)
  }
  return daemon
}

async function waitForEvent(child: ChildProcessByStdio<null, Readable, null>, name: string): Promise<void> {
  for await (const line of createInterface(child.stdout)) {
    if (JSON.parse(line).event === name) return void child.stdout.resume()
  }
  throw new Error(`${child.spawnargs[2]} exited before its ${name} event.`)
}

async function stopProcess(child: ChildProcess): Promise<void> {
  if (child.exitCode === null && child.signalCode === null && child.kill()) await once(child, 'exit')
}

async function measureSeconds(task: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now()
  await task()
  return (performance.now() - startMs) / 1000
}
