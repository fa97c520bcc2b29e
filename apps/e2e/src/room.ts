import type { BrowserContext, Page } from '@playwright/test'
import type { ConnectOptions, Mesh } from 'tabcast'
import { createRoom } from '#protocol'
import { type ServerOptions, startTracker, type Tracker } from '#tracker'
import { LISTEN_HOST, SERVER_ADDRESS } from './site.ts'

declare global {
  var tabcast: typeof import('tabcast')
  var mesh: Mesh
}

export interface TabOptions extends Partial<Omit<ConnectOptions, 'wrapLink'>> {
  /** The source of a `wrapLink` function, since a function cannot be passed into a page. */
  wrapLink?: string
  /** Default: the test's own. */
  context?: BrowserContext
  /** Default: localhost, a secure context. */
  origin?: string
}

/** A room with its own tracker. In each of its tabs, the global `mesh` is connected to it. */
export class TestRoom {
  readonly keys = createRoom()
  /** Uncaught errors in its pages, which fail the test. */
  readonly pageErrors: Error[] = []
  /** The origin of the test page. */
  readonly origin: string
  readonly #context: BrowserContext
  readonly #options = new Map<Page, Omit<TabOptions, 'context' | 'origin'>>()
  #tracker: Tracker | undefined
  #port = 0

  constructor(context: BrowserContext, origin: string) {
    this.#context = context
    this.origin = origin
  }

  get trackerUrl(): string {
    return `http://${SERVER_ADDRESS}:${this.#port}`
  }

  /** Starts the tracker, or restarts it on the same port. */
  async startTracker(options: Omit<ServerOptions, 'port'> = {}): Promise<void> {
    await this.stopTracker()
    this.#tracker = await startTracker({ port: this.#port, host: LISTEN_HOST, ...options })
    this.#port = Number(new URL(this.#tracker.url).port)
  }

  async stopTracker(): Promise<void> {
    await this.#tracker?.close()
    this.#tracker = undefined
  }

  openDriver(options: TabOptions = {}): Promise<Page> {
    return this.openExecutor({ key: this.keys.driverKey, ...options })
  }

  /** Opens a connected tab. It has its own store unless `store` is given. */
  async openExecutor({ context, origin, ...options }: TabOptions = {}): Promise<Page> {
    const page = await this.openPage({ context, origin })
    await this.connect(page, options)
    return page
  }

  openExecutors(count: number, options: TabOptions = {}): Promise<Page[]> {
    return Promise.all(Array.from({ length: count }, () => this.openExecutor(options)))
  }

  /** Opens a tab that has loaded the library but is not connected. */
  async openPage({
    context = this.#context,
    origin = this.origin,
  }: Pick<TabOptions, 'context' | 'origin'> = {}): Promise<Page> {
    const page = await context.newPage()
    page.on('pageerror', (error) => this.pageErrors.push(error))
    await page.goto(origin)
    return page
  }

  /** Connects `page` with its previous options, overridden by `options`. */
  async connect(page: Page, options: Omit<TabOptions, 'context' | 'origin'> = {}): Promise<void> {
    const defaults = {
      tracker: this.trackerUrl,
      key: this.keys.executorKey,
      store: `store ${this.#options.size}`,
    }
    const mergedOptions = { ...defaults, ...this.#options.get(page), ...options }
    this.#options.set(page, mergedOptions)
    await page.evaluate(async ({ wrapLink, ...options }) => {
      globalThis.mesh = await tabcast.connect({ ...options, wrapLink: new Function(`return ${wrapLink}`)() })
    }, mergedOptions)
  }

  /** Reloads `page` and reconnects it with the same store. */
  async reload(page: Page, options: Omit<TabOptions, 'context' | 'origin'> = {}): Promise<void> {
    await page.reload()
    await this.connect(page, options)
  }
}
