import { setTimeout as sleep } from 'node:timers/promises'
import { type Broadcast, type Holder, type Mesh, TabcastError } from 'tabcast/node'
import type { Milliseconds } from '#protocol'
import { drawProgressBar, formatCount, printEvent } from '../terminal.ts'

const DEFAULT_DELIVERY_TIMEOUT_MS = 10 * 60_000
const POLL_INTERVAL_MS = 1000
/** A status response lists every holder, so a large room is polled less often. */
const POLL_INTERVAL_MS_PER_HOLDER = 5

/** Serves `broadcast` until `requiredCopies` other stores have had all of it. Rejects with `'unavailable'` on timeout. */
export async function waitForDelivery(
  mesh: Mesh,
  broadcast: Broadcast,
  requiredCopies: number,
  timeoutMs: Milliseconds = DEFAULT_DELIVERY_TIMEOUT_MS,
): Promise<void> {
  const signal = AbortSignal.timeout(timeoutMs)
  const monitor = new DeliveryMonitor(mesh, broadcast, { signal })
  await monitor.waitForCopies(requiredCopies).catch((error) => {
    if (!signal.aborted) throw error
    throw new TabcastError(
      'unavailable',
      `Timed out after ${timeoutMs / 1000} s with ${monitor.copyCount} of ${formatCount(requiredCopies, 'copy', 'copies')}. Broadcast ${broadcast.id} stays published.`,
    )
  })
}

interface DeliveryMonitorOptions {
  readonly signal: AbortSignal
  /** Prints only the `--json` events and the progress bar. */
  readonly isQuiet?: boolean
}

/** Prints who is fetching a broadcast and who has it, until `signal` aborts. */
export class DeliveryMonitor {
  /** The number of other stores that have had all of it, including those that have since disconnected. */
  copyCount = 0
  readonly #mesh: Mesh
  readonly #broadcast: Broadcast
  readonly #options: DeliveryMonitorOptions
  readonly #labelByTab = new Map<string, string>()
  readonly #printedStateByTab = new Map<string, 'reading' | 'complete'>()

  constructor(mesh: Mesh, broadcast: Broadcast, options: DeliveryMonitorOptions) {
    this.#mesh = mesh
    this.#broadcast = broadcast
    this.#options = options
  }

  async waitForCopies(requiredCopies = Number.POSITIVE_INFINITY): Promise<void> {
    const broadcast = this.#broadcast
    const { signal } = this.#options
    this.#pollUntilAborted().catch(() => {})
    // The tracker counts departed stores only while a `delivered` call is pending, so this one spans the loop.
    broadcast.delivered({ executors: Number.MAX_SAFE_INTEGER, signal }).catch(() => {})
    while (this.copyCount < requiredCopies) {
      await broadcast.delivered({ executors: this.copyCount + 1, departed: true, signal })
      const copies = ++this.copyCount
      await this.#pollStatus()
      this.#print('copies', { copies }, `${formatCount(copies, 'machine has', 'machines have')} it.`)
    }
  }

  async #pollUntilAborted(): Promise<void> {
    for (const { signal } = this.#options; ;) {
      const holderCount = await this.#pollStatus()
      await sleep(POLL_INTERVAL_MS + holderCount * POLL_INTERVAL_MS_PER_HOLDER, undefined, { signal })
    }
  }

  /** Returns the number of other holders. */
  async #pollStatus(): Promise<number> {
    const { signal } = this.#options
    try {
      const { holders } = await this.#broadcast.status({ signal })
      const otherHolders = holders.filter(({ tab }) => tab !== this.#mesh.tabId)
      if (otherHolders.some(({ tab }) => !this.#labelByTab.has(tab))) {
        for (const { id, label } of await this.#mesh.tabs({ signal })) this.#labelByTab.set(id, label)
      }
      for (const holder of otherHolders) this.#printHolder(holder)
      this.#drawUploadProgress(otherHolders.filter(({ reading, whole }) => reading && !whole))
      return otherHolders.length
    } catch {
      // A disconnected tracker and a removed broadcast are reported elsewhere.
      return 0
    }
  }

  #printHolder({ tab, whole, reading }: Holder): void {
    const state = whole ? 'complete' : 'reading'
    if (this.#printedStateByTab.get(tab) === state || !(whole || reading)) return
    this.#printedStateByTab.set(tab, state)
    const label = this.#labelByTab.get(tab) ?? ''
    this.#print('holder', { tab, label, whole }, `  ${label || tab} ${whole ? 'has it' : 'is fetching it'}`)
  }

  #print(event: string, fields: object, text: string): void {
    printEvent(event, { id: this.#broadcast.id, ...fields }, this.#options.isQuiet ? [] : text)
  }

  #drawUploadProgress(readers: Holder[]): void {
    if (readers.length === 0) return
    const { size, pieceCount } = this.#broadcast
    const deliveredPieceCount = readers.reduce((sum, { pieces }) => sum + pieces, 0)
    drawProgressBar(`sending to ${formatCount(readers.length, 'machine')}`, {
      bytes: (deliveredPieceCount / pieceCount) * size,
      totalBytes: readers.length * size,
      waiting: undefined,
    })
  }
}
