/** Creates `eth0` in the network namespace of process `pid`, and connects it to the bridge or a router. */
import { type ChildProcess, spawn } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { mkdtempDisposable, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { runShell } from './commands.ts'
import { BRIDGE } from './isolation.ts'

export interface Impairment {
  /** One-way delay. */
  delayMs: number
  /** In each direction. */
  lossPercent: number
}

export interface NetworkInterface {
  address: string
  /** The peer interface, on the bridge or router. */
  port: string
  gateway?: string
  /** The process that forwards the packets of an impaired link. */
  wirefilter?: ChildProcess
}

const MIN_HOST_NUMBER = 2
const HOST_COUNT = 250
let interfaceCount = 0

/** Derived from the IP address, so that ARP caches stay valid when an address is reused. */
const formatMacAddress = (number: number) => `02:00:0a:4d:00:${number.toString(16).padStart(2, '0')}`

export const formatTokenBucketFilter = (rateMbps: number) => `tbf rate ${rateMbps}mbit burst 32k latency 50ms`

export interface InterfaceCounters {
  sentBytes: number
  receivedBytes: number
}

/** Reads the kernel's counters of `device` in the network namespace of process `pid`. */
export function readInterfaceCounters(pid: number, device: string): InterfaceCounters {
  const table = readFileSync(`/proc/${pid}/net/dev`, 'utf8')
  const columns = table.match(new RegExp(`\\b${device}:\\s*(.*)`))?.[1]?.split(/\s+/) ?? []
  return { receivedBytes: Number(columns[0]), sentBytes: Number(columns[8]) }
}

/** Creates the first free `portN`. The kernel rejects duplicate names, so processes can share a bridge. */
async function allocatePort(create: (port: string) => string): Promise<{ port: string; number: number }> {
  for (let attempt = 1; ; attempt++) {
    const number = MIN_HOST_NUMBER + (interfaceCount++ % HOST_COUNT)
    const port = `port${number}`
    try {
      await runShell(create(port))
      return { port, number }
    } catch (error) {
      if (attempt === HOST_COUNT || !/File exists|resource busy/.test(String(error))) throw error
    }
  }
}

export async function connectToBridge(pid: number, impairment?: Impairment): Promise<NetworkInterface> {
  const { port, number } = await allocatePort((name) =>
    impairment
      ? `ip tuntap add dev ${name} mode tap; ip tuntap add dev ${name}far mode tap`
      : `ip link add name ${name} type veth peer name ${name}far`,
  )
  const wirefilter = impairment && (await startWirefilter(port, `${port}far`, impairment))
  // A bridge without an explicit MAC address uses a port's, which changes when hosts are added or removed.
  await runShell(`
    ip link set dev ${BRIDGE} address ${formatMacAddress(1)}
    ip link set dev ${port}far address ${formatMacAddress(number)}
    ip link set dev ${port}far down
    ip link set dev ${port}far netns ${pid} name eth0
    ip link set dev ${port} addrgenmode none
    ip link set dev ${port} master ${BRIDGE} up`)
  return { address: `10.77.0.${number}`, port, wirefilter }
}

/** Joins two taps through `wirefilter`, since not every kernel has netem. */
async function startWirefilter(
  near: string,
  far: string,
  { delayMs, lossPercent }: Impairment,
): Promise<ChildProcess> {
  // It splits `-v` at the first colon, so each tap's URL is passed in a file.
  await using directory = await mkdtempDisposable(join(tmpdir(), 'tabcast-wire-'))
  for (const tap of [near, far]) await writeFile(join(directory.path, tap), `tap://${tap}\n`)
  const args = ['-v', `./${near}:./${far}`, '-d', String(delayMs), '-l', String(lossPercent)]
  const wirefilter = spawn('wirefilter', args, { cwd: directory.path, stdio: ['pipe', 'ignore', 'ignore'] })
  await runShell(`ip link set dev ${far} addrgenmode none; ip link set dev ${far} up`)
  // A tap has a carrier once it is open. From then on it can move to another namespace.
  while ((await runShell(`ip link show dev ${far}`)).includes('NO-CARRIER')) {
    if (wirefilter.exitCode !== null)
      throw new Error(`wirefilter cannot open the taps ${near} and ${far}. Check access to /dev/net/tun.`)
    await setTimeout(20)
  }
  return wirefilter
}

export async function connectToRouter(
  pid: number,
  router: { shell(script: string): Promise<string> },
): Promise<NetworkInterface> {
  const number = MIN_HOST_NUMBER + (interfaceCount++ % HOST_COUNT)
  const port = `lan${number}`
  const gateway = `192.168.${number}.1`
  await router.shell(`
    ip link add name ${port} type veth peer name eth0 netns ${pid}
    ip address add ${gateway}/24 dev ${port}
    ip link set dev ${port} up
    echo 1 > /proc/sys/net/ipv4/ip_forward`)
  return { address: `192.168.${number}.2`, port, gateway }
}
