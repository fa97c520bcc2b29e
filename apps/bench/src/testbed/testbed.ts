/** The hosts of a benchmark. Starting a browser takes longer than most runs, so hosts are pooled and reconfigured. */
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { type Browser, launch, type Page } from 'puppeteer-core'
import { BRIDGE, CHROMIUM_ARGS, formatTokenBucketFilter, Host, type Impairment, runShell } from '#harness'
import type { LibraryName, TabConfig } from '../page/adapter.ts'
import { waitUntilIdle } from './processes.ts'
import {
  PLAIN_ORIGIN,
  SECURE_ORIGIN,
  startServers,
  type TrackerEndpoint,
  type TrackerEndpoints,
} from './servers.ts'

export interface HostSpec {
  uplinkMbps?: number
  impairment?: Impairment
  blocksUdp?: boolean
}

/** A new page with empty storage, on its own host. */
export interface TestbedTab {
  label: string
  host: Host
  page: Page
  tracker: TrackerEndpoint
}

interface PooledHost {
  host: Host
  /** The part of `HostSpec` that is fixed when the host is created. */
  fixedSpec: Omit<HostSpec, 'uplinkMbps'>
  isAcquired: boolean
  browser?: Browser
  page?: Page
}

const BOTTLENECK_DEVICE = 'bottleneck'
const BLOCK_UDP_RULES = `add table inet filter
  add chain inet filter input { type filter hook input priority 0; }
  add rule inet filter input meta l4proto udp drop`

/** Uses Puppeteer since Playwright always enables DevTools network inspection, which copies each WebSocket frame. */
async function launchBrowser(host: Host): Promise<Browser> {
  return launch({
    ...(await host.createChromiumLauncher()),
    args: [...CHROMIUM_ARGS, '--no-sandbox', `--unsafely-treat-insecure-origin-as-secure=${SECURE_ORIGIN}`],
    // A debugging port would be in the host's network namespace.
    pipe: true,
    networkEnabled: false,
    issuesEnabled: false,
    timeout: 120_000,
    protocolTimeout: 0,
    handleSIGINT: false,
    handleSIGTERM: false,
  })
}

async function closePage(page: Page): Promise<void> {
  const { origin } = new URL(page.url())
  const [blankPage] = await page.browser().pages()
  await page.close()
  const session = await blankPage?.createCDPSession()
  await session?.send('Storage.clearDataForOrigin', {
    origin,
    storageTypes: 'indexeddb,file_systems,local_storage',
  })
  await session?.detach()
}

export class Testbed {
  /** Deleted when the testbed is disposed. */
  readonly temporaryDirectory: string
  readonly #trackers: TrackerEndpoints
  readonly #pool = new Set<PooledHost>()
  /** The interfaces whose traffic is redirected to the shared bottleneck. */
  #redirectedDevices: string[] = []
  #disposal: Promise<void> | undefined

  static async start(libraries: Set<LibraryName>, otherBuildDirectory?: string): Promise<Testbed> {
    const directory = await mkdtemp(join(tmpdir(), 'tabcast-bench-'))
    return new Testbed(directory, await startServers(join(directory, 'site'), libraries, otherBuildDirectory))
  }

  private constructor(temporaryDirectory: string, trackers: TrackerEndpoints) {
    this.temporaryDirectory = temporaryDirectory
    this.#trackers = trackers
  }

  get isClosed(): boolean {
    return this.#disposal !== undefined
  }

  /** Reserves a host until the next `reset()`. */
  async acquireHost(spec: HostSpec): Promise<Host> {
    return (await this.#acquire(spec)).host
  }

  async openTab(
    spec: HostSpec,
    config: Omit<TabConfig, 'trackerUrl'>,
    usesPlainHttp = false,
  ): Promise<TestbedTab> {
    const { label, library } = config
    const pooled = await this.#acquire(spec)
    pooled.browser ??= await launchBrowser(pooled.host)
    const page = await pooled.browser.newPage()
    pooled.page = page
    page.on('pageerror', (error) => console.warn(`${label}:`, error))
    await page.goto(`${usesPlainHttp ? PLAIN_ORIGIN : SECURE_ORIGIN}/${library}.html`, { timeout: 120_000 })
    const tracker = this.#trackers[library] ?? { url: SECURE_ORIGIN }
    await page.evaluate((config) => window.tab.loadLibrary(config), { ...config, trackerUrl: tracker.url })
    return { label, host: pooled.host, page, tracker }
  }

  /** Redirects all traffic that enters the bridge through one queue, like a wireless channel. */
  async addSharedBottleneck(rateMbps: number): Promise<void> {
    const ports = this.#getHosts().map(({ port }) => port)
    const formatRedirect = (device: string, direction: string) =>
      `tc qdisc add dev ${device} clsact
       tc filter add dev ${device} ${direction} u32 match u32 0 0 action mirred egress redirect dev ${BOTTLENECK_DEVICE}`
    await runShell(`
      ip link add name ${BOTTLENECK_DEVICE} up type ifb
      tc qdisc add dev ${BOTTLENECK_DEVICE} root ${formatTokenBucketFilter(rateMbps)}
      ${formatRedirect(BRIDGE, 'egress')}
      ${ports.map((port) => formatRedirect(port, 'ingress')).join('\n')}`)
    this.#redirectedDevices = [BRIDGE, ...ports]
  }

  waitUntilIdle(): Promise<void> {
    return waitUntilIdle(this.#getHosts())
  }

  async killHost(host: Host): Promise<void> {
    for (const pooled of this.#pool) if (pooled.host === host) this.#pool.delete(pooled)
    await host.kill()
  }

  /** Closes every tab, clears its storage, releases every host and removes the shared bottleneck. */
  async reset(): Promise<void> {
    const commands = this.#redirectedDevices.splice(0).map((device) => `tc qdisc del dev ${device} clsact`)
    if (commands.length > 0) await runShell([...commands, `ip link del ${BOTTLENECK_DEVICE}`].join('\n'))
    await Promise.all(
      this.#pool.values().map(async (pooled) => {
        const { page } = pooled
        pooled.page = undefined
        pooled.isAcquired = false
        if (page) await closePage(page)
      }),
    )
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#disposal ??= Promise.all(this.#getHosts().map((host) => this.killHost(host))).then(() =>
      rm(this.temporaryDirectory, { recursive: true }),
    )
    return this.#disposal
  }

  #getHosts(): Host[] {
    return [...this.#pool].map(({ host }) => host)
  }

  async #acquire({ uplinkMbps, impairment, blocksUdp }: HostSpec): Promise<PooledHost> {
    const fixedSpec = { impairment, blocksUdp }
    let pooled = this.#pool
      .values()
      .find((entry) => !entry.isAcquired && isDeepStrictEqual(entry.fixedSpec, fixedSpec))
    if (pooled) pooled.isAcquired = true
    else {
      pooled = { host: await Host.create({ impairment }), fixedSpec, isAcquired: true }
      this.#pool.add(pooled)
      if (blocksUdp) await pooled.host.run('nft', BLOCK_UDP_RULES)
    }
    await pooled.host.shape(uplinkMbps)
    return pooled
  }
}
