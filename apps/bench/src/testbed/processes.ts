/** Processor time, memory and network counters from /proc. */
import { readdirSync, readFileSync } from 'node:fs'
import { setTimeout } from 'node:timers/promises'
import { BRIDGE, type Host, readInterfaceCounters } from '#harness'
import { KiB } from '#protocol'
import { computeSum } from '../metrics.ts'

const TICKS_PER_SECOND = 100
const IDLE_WINDOW_MS = 200
const MAX_IDLE_CORES = 0.1
const IDLE_TIMEOUT_MS = 20_000
const MEMORY_SAMPLE_INTERVAL_MS = 200

/** Returns '' for a process that exited after it was listed. */
function readProcFile(path: string): string {
  try {
    return readFileSync(`/proc/${path}`, 'utf8')
  } catch {
    return ''
  }
}

function listBrowserProcesses(hosts: Host[]): { pid: string; ticks: number }[] {
  const processGroups = new Set(hosts.flatMap((host) => host.browserGroups))
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name))
    .flatMap((pid) => {
      // The fields after the executable's name, which may contain spaces.
      const fields = readProcFile(`${pid}/stat`).split(') ').at(-1)?.split(' ').map(Number) ?? []
      return processGroups.has(fields[2] ?? NaN) ? [{ pid, ticks: computeSum(fields.slice(11, 15)) }] : []
    })
}

export const readProcessorSeconds = (hosts: Host[]): number =>
  computeSum(listBrowserProcesses(hosts).map(({ ticks }) => ticks)) / TICKS_PER_SECOND

/** The processor time of all processes and the kernel. */
export function readSystemProcessorSeconds(): number {
  const [user = 0, nice = 0, system = 0, , , irq = 0, softIrq = 0] = readProcFile('stat')
    .split(/\s+/, 8)
    .slice(1)
    .map(Number)
  return (user + nice + system + irq + softIrq) / TICKS_PER_SECOND
}

/** The bytes sent by `hosts` and by the servers on the bridge, which counts each packet once. */
export const readNetworkBytes = (hosts: Host[]): number =>
  computeSum(
    [readInterfaceCounters(process.pid, BRIDGE), ...hosts.map((host) => host.readCounters())].map(
      ({ sentBytes }) => sentBytes,
    ),
  )

export async function waitUntilIdle(hosts: Host[]): Promise<void> {
  for (let elapsedMs = 0; elapsedMs < IDLE_TIMEOUT_MS; elapsedMs += IDLE_WINDOW_MS) {
    const startSeconds = readProcessorSeconds(hosts)
    await setTimeout(IDLE_WINDOW_MS)
    const busyMs = Math.round(1000 * (readProcessorSeconds(hosts) - startSeconds))
    if (busyMs <= MAX_IDLE_CORES * IDLE_WINDOW_MS) return
  }
  console.warn(`The browsers were still busy after ${IDLE_TIMEOUT_MS} ms. Starting the measurement.`)
}

/** Samples the resident memory of the renderers. The returned function stops, and returns the largest growth. */
export function startMemorySampler(hosts: Host[]): () => number {
  const readResidentBytes = (pid: string) =>
    KiB *
    computeSum(
      [...readProcFile(`${pid}/status`).matchAll(/^Rss(?:Anon|Shmem):\s*(\d+)/gm)].map(([, kib]) =>
        Number(kib),
      ),
    )
  const renderers = listBrowserProcesses(hosts)
    .filter(({ pid }) => readProcFile(`${pid}/cmdline`).includes('--type=renderer'))
    .map(({ pid }) => ({ pid, initialBytes: readResidentBytes(pid) }))

  let maxGrowthBytes = 0
  const timer = setInterval(() => {
    const growths = renderers.map(({ pid, initialBytes }) => readResidentBytes(pid) - initialBytes)
    maxGrowthBytes = Math.max(maxGrowthBytes, ...growths)
  }, MEMORY_SAMPLE_INTERVAL_MS).unref()
  return () => {
    clearInterval(timer)
    return maxGrowthBytes
  }
}
