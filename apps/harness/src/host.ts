import { type ChildProcess, spawn } from 'node:child_process'
import { once } from 'node:events'
import { existsSync, readFileSync } from 'node:fs'
import { mkdtemp, rm, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import { type BrowserContext, chromium } from '@playwright/test'
import { CHROMIUM_ARGS, findChromium } from './chromium.ts'
import { captureOutput } from './commands.ts'
import { BRIDGE_ADDRESS, isIsolated } from './isolation.ts'
import {
  connectToBridge,
  connectToRouter,
  formatTokenBucketFilter,
  type Impairment,
  type InterfaceCounters,
  type NetworkInterface,
  readInterfaceCounters,
} from './network-interfaces.ts'

export interface HostOptions {
  /** Default: unshaped. */
  uplinkMbps?: number
  /** Delay and loss between this host and the bridge. Needs `wirefilter`. */
  impairment?: Impairment
  /** The router of a private subnet for this host. Add NAT rules there with `nft`. */
  behind?: Host
}

/** One machine of a test network: a network namespace whose interface is `eth0`. Works under `runIsolated`. */
export class Host {
  readonly #namespaceProcess: ChildProcess
  readonly #networkInterface: NetworkInterface
  readonly #browserDirectories: string[] = []

  static async create({ uplinkMbps, impairment, behind }: HostOptions = {}): Promise<Host> {
    if (!isIsolated())
      throw new Error('Host.create() requires an isolated network. Run: npm run isolated -- COMMAND')
    // The namespace exists until this `cat` exits, which it does when its stdin closes, so a crash leaks nothing.
    const namespaceProcess = spawn('unshare', ['-n', 'sh', '-c', 'echo $$; exec cat'], {
      stdio: ['pipe', 'pipe', 'inherit'],
    })
    try {
      const pid = Number((await once(namespaceProcess.stdout, 'data'))[0])
      const networkInterface = behind
        ? await connectToRouter(pid, behind)
        : await connectToBridge(pid, impairment)
      const host = new Host(namespaceProcess, networkInterface)
      await host.shell(`
        ip link set lo up
        ip link set dev eth0 addrgenmode none
        ip address add ${networkInterface.address}/24 dev eth0
        ip link set dev eth0 up
        ip route add default via ${networkInterface.gateway ?? BRIDGE_ADDRESS}`)
      if (uplinkMbps) await host.shape(uplinkMbps)
      return host
    } catch (error) {
      namespaceProcess.kill()
      throw error
    }
  }

  private constructor(namespaceProcess: ChildProcess, networkInterface: NetworkInterface) {
    this.#namespaceProcess = namespaceProcess
    this.#networkInterface = networkInterface
  }

  get address(): string {
    return this.#networkInterface.address
  }

  /** The name of the bridge's port for this host. */
  get port(): string {
    return this.#networkInterface.port
  }

  /** The command prefix that runs a program on this host. */
  get enter(): [string, ...string[]] {
    return ['nsenter', `--net=/proc/${this.#namespaceProcess.pid}/ns/net`]
  }

  /** The process group ids of this host's browsers. Playwright and Puppeteer make each browser a group leader. */
  get browserGroups(): number[] {
    return this.#browserDirectories
      .map((directory) => join(directory, 'chromium.sh.pid'))
      .filter(existsSync)
      .map((pidFile) => Number(readFileSync(pidFile, 'utf8')))
  }

  /** Runs a program on this host and returns its stdout, as in `host.run('nft', 'add table ip nat')`. */
  run(command: string, ...args: string[]): Promise<string> {
    const [nsenter, ...flags] = this.enter
    return captureOutput(nsenter, [...flags, command, ...args])
  }

  /** Runs shell lines on this host, stopping at the first that fails. */
  shell(script: string): Promise<string> {
    return this.run('sh', '-ec', script)
  }

  /** Limits the uplink rate; `undefined` removes the limit. */
  async shape(uplinkMbps: number | undefined): Promise<void> {
    await this.shell(
      `tc qdisc replace dev eth0 root ${uplinkMbps ? formatTokenBucketFilter(uplinkMbps) : 'pfifo'}`,
    )
  }

  readCounters(): InterfaceCounters {
    return readInterfaceCounters(Number(this.#namespaceProcess.pid), 'eth0')
  }

  /** Returns the number of packets dropped because the uplink's queue was full. */
  async countDroppedPackets(): Promise<number> {
    const [qdisc]: { drops?: number }[] = JSON.parse(await this.shell('tc -s -j qdisc show dev eth0'))
    return qdisc?.drops ?? 0
  }

  /** Returns launch options for one Chromium on this host. Its profile is on disk, so IndexedDB is too. */
  async createChromiumLauncher(): Promise<{
    executablePath: string
    userDataDir: string
    env: NodeJS.ProcessEnv
  }> {
    const directory = await mkdtemp(join(tmpdir(), 'tabcast-host-'))
    this.#browserDirectories.push(directory)
    const executablePath = join(directory, 'chromium.sh')
    const script = `#!/bin/sh\necho $$ > "$0.pid"\nexec ${this.enter.join(' ')} "$CHROMIUM_PATH" "$@"\n`
    await writeFile(executablePath, script, { mode: 0o755 })
    return {
      executablePath,
      userDataDir: join(directory, 'profile'),
      env: { ...process.env, CHROMIUM_PATH: findChromium() },
    }
  }

  async launchChromium({ args = [] }: { args?: string[] } = {}): Promise<BrowserContext> {
    const { userDataDir, ...options } = await this.createChromiumLauncher()
    return chromium.launchPersistentContext(userDataDir, { ...options, args: [...CHROMIUM_ARGS, ...args] })
  }

  /** Disables the interface before killing the browsers, so that no peer receives a close. Also cleans up. */
  async kill(): Promise<void> {
    if (this.#namespaceProcess.killed) return
    await this.shell('ip link set dev eth0 down')
    for (const pid of this.browserGroups) {
      if (existsSync(`/proc/${pid}`)) process.kill(-pid, 'SIGKILL')
      while (existsSync(`/proc/${pid}`)) await setTimeout(10)
    }
    for (const directory of this.#browserDirectories.splice(0))
      await rm(directory, { recursive: true, maxRetries: 5 })
    this.#networkInterface.wirefilter?.kill()
    this.#namespaceProcess.kill()
  }
}
