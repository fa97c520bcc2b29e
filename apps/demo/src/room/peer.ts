import { type Broadcast, connect, type Link, type Mesh } from 'tabcast'
import type { SharedValue } from '../browser/shared-value.ts'
import { UploadLimitPolicy } from '../experiments/upload-limit-policy.ts'
import { Task, type TaskOptions } from '../tasks/task.ts'
import { getSampleMeta, groupVersions, ROOM_NAME_BROADCAST } from './broadcast-meta.ts'

/** `mesh.get()` finds a pinned version at once, and would wait forever for any other. */
const PINNED_LOOKUP_TIMEOUT_MS = 1000

export type PauseReason = 'cancelled' | 'unpersisted' | 'cleared'
export type DownloadState = 'started' | 'complete' | PauseReason
/** Keyed by broadcast id. */
export type DownloadStates = Record<string, DownloadState>

export interface DemoPeerOptions {
  readonly tracker: string
  readonly key: string
  readonly store: string
  readonly label: string
  /** Where download states outlive a reload. Executors inside the page have none. */
  readonly savedStates?: SharedValue<DownloadStates>
  /** Serve what the store has, and download nothing. */
  readonly isPassive?: boolean
  readonly onChange: () => void
}

/** A mesh that downloads the newest version of every item: the tab, an executor in its page, or a closed tab's store. */
export class DemoPeer {
  /** Whether it corrupts the pieces of samples that it forwards. */
  isCorrupting = false
  readonly mesh: Mesh
  readonly store: string
  /** Live broadcasts, and the expired ones in `#expiredIds`. */
  readonly broadcasts = new Map<string, Broadcast>()
  readonly downloads = new Map<string, Task>()
  readonly #options: DemoPeerOptions
  readonly #states: Map<string, DownloadState>
  /** Complete versions that have expired, which their pin keeps readable until a newer one is complete. */
  readonly #expiredIds = new Set<string>()
  readonly #uploadLimitPolicy = new UploadLimitPolicy()
  #isLoaded = false

  private constructor(mesh: Mesh, states: DownloadStates, options: DemoPeerOptions) {
    this.mesh = mesh
    this.store = options.store
    this.#options = options
    this.#states = new Map(Object.entries(states))
    mesh.on('broadcast', (broadcast) => {
      if (this.#isLoaded) this.#applyUploadLimit(broadcast)
      this.broadcasts.set(broadcast.id, broadcast)
      this.#reconcile()
    })
    mesh.on('removed', ({ id, reason }) => this.#handleRemoval(id, reason))
    mesh.on('state', () => this.#reconcile())
  }

  /** Resolves once the room's broadcasts are listed, or the stored ones if the tracker is unreachable. */
  static async connect(options: DemoPeerOptions): Promise<DemoPeer> {
    const { tracker, key, store, label, savedStates } = options
    const states = (await savedStates?.refresh()) ?? {}
    let peer: DemoPeer | undefined
    const wrapLink = (link: Link) => (peer ? peer.#wrapLink(link) : link)
    const mesh = await connect({ tracker, key, store, label, stallTimeoutMs: Infinity, wrapLink })
    peer = new DemoPeer(mesh, states, options)
    await peer.#loadBroadcasts()
    return peer
  }

  getState(id: string): DownloadState | undefined {
    return this.#states.get(id)
  }

  isComplete(id: string): boolean {
    return this.#states.get(id) === 'complete'
  }

  isPublisher(broadcast: Broadcast): boolean {
    return this.mesh.tabId.startsWith(`${broadcast.publisher}.`)
  }

  /** Stops the download of `id`, which stays stopped across reloads until `resumeDownload`. */
  pauseDownload(id: string, reason: PauseReason): void {
    this.#stopDownload(id)
    this.#states.set(id, reason)
    this.#reconcile()
  }

  resumeDownload(id: string): void {
    if (this.isComplete(id) || this.downloads.get(id)?.state === 'running') return
    this.downloads.delete(id)
    this.#states.delete(id)
    this.#reconcile()
  }

  /** Drops every copy that this store did not publish, and pauses all downloads. */
  async evictAll(): Promise<void> {
    const broadcasts = [...this.broadcasts.values()]
    for (const { id } of broadcasts) {
      this.#stopDownload(id)
      this.#states.set(id, 'cleared')
    }
    this.#reconcile()
    await Promise.allSettled(broadcasts.map((broadcast) => broadcast.evict()))
  }

  async #loadBroadcasts(): Promise<void> {
    for (const broadcast of await this.mesh.list()) this.broadcasts.set(broadcast.id, broadcast)
    const unlistedIds = [...this.#states.keys()].filter((id) => !this.broadcasts.has(id))
    const signal = AbortSignal.timeout(PINNED_LOOKUP_TIMEOUT_MS)
    const loadPinnedVersion = async (id: string) => {
      const broadcast = this.isComplete(id) && (await this.mesh.get(id, { signal }).catch(() => undefined))
      if (!broadcast) return this.#states.delete(id)
      this.broadcasts.set(id, broadcast)
      return this.#expiredIds.add(id)
    }
    await Promise.all(unlistedIds.map(loadPinnedVersion))
    this.#isLoaded = true
    this.#reconcile()
  }

  #handleRemoval(id: string, reason: 'destroyed' | 'expired' | 'unpersisted'): void {
    const broadcast = this.broadcasts.get(id)
    const isPublisher = broadcast !== undefined && this.isPublisher(broadcast)
    const state = this.#states.get(id)
    if (reason === 'unpersisted') {
      // A tab that joins after an unpersist has no state yet, and downloads as usual.
      if (!isPublisher && (state === 'started' || state === 'complete')) this.pauseDownload(id, 'unpersisted')
      return
    }
    if (reason === 'expired' && state === 'complete' && !isPublisher) this.#expiredIds.add(id)
    else this.#deleteBroadcast(id)
    this.#reconcile()
  }

  /** Starts and stops downloads to match the broadcasts and states, and saves the states. */
  #reconcile(): void {
    if (!this.#isLoaded || this.mesh.state === 'closed') return
    for (const versions of groupVersions(this.broadcasts.values()).values()) {
      const latest = versions.find(({ id }) => !this.#expiredIds.has(id))
      for (const version of versions) {
        const { id } = version
        const isObsolete = !latest || this.isComplete(latest.id) || !this.isComplete(id)
        if (this.#expiredIds.has(id) && isObsolete) {
          this.#deleteBroadcast(id)
          // The call rejects if the library has dropped the version already.
          version.evict().catch(() => {})
        } else if (!this.#shouldDownload(version, version === latest)) this.#stopDownload(id)
        else if (!this.downloads.has(id)) this.#startDownload(version)
      }
    }
    this.#options.savedStates?.save(Object.fromEntries(this.#states))
    this.#options.onChange()
  }

  #shouldDownload(broadcast: Broadcast, isLatest: boolean): boolean {
    const state = this.#states.get(broadcast.id) ?? 'started'
    if (broadcast.name === ROOM_NAME_BROADCAST) return false
    if (state !== 'started') return state === 'complete'
    if (this.isPublisher(broadcast)) return true
    // Offline, a download costs nothing, and completes only if the store has every piece.
    return this.#options.isPassive ? this.mesh.state === 'offline' : isLatest
  }

  #startDownload(broadcast: Broadcast): void {
    const { id } = broadcast
    if (!this.#states.has(id)) this.#states.set(id, 'started')
    const download = async ({ signal, onProgress }: TaskOptions) => {
      await broadcast.prefetch({
        signal,
        pin: this.isPublisher(broadcast) || getSampleMeta(broadcast) ? undefined : true,
        onProgress: (progress) => {
          // The saved state is stale if the browser has lost pieces since.
          if (progress.waiting && progress.waiting !== 'disk' && !signal.aborted)
            this.#states.set(id, 'started')
          onProgress(progress)
        },
      })
      signal.throwIfAborted()
      this.#states.set(id, 'complete')
      this.#reconcile()
    }
    this.downloads.set(id, new Task('Receiving', download, this.#options.onChange))
  }

  #stopDownload(id: string): void {
    this.downloads.get(id)?.cancel()
    this.downloads.delete(id)
  }

  #deleteBroadcast(id: string): void {
    this.#stopDownload(id)
    for (const collection of [this.broadcasts, this.#states, this.#expiredIds]) collection.delete(id)
  }

  #applyUploadLimit(broadcast: Broadcast | undefined): void {
    if (broadcast?.name === ROOM_NAME_BROADCAST) return
    const sampleLimit = broadcast && getSampleMeta(broadcast)?.uploadBytesPerSecond
    const limit = this.#uploadLimitPolicy.selectLimit(sampleLimit, performance.now())
    if (limit !== this.mesh.uploadBytesPerSecond) this.mesh.uploadBytesPerSecond = limit
  }

  #wrapLink(link: Link): Link {
    return {
      peer: link.peer,
      sendMessage: (id, message) => link.sendMessage(id, message),
      close: () => link.close(),
      send: (payload) => {
        const broadcast = this.broadcasts.get(payload.id)
        this.#applyUploadLimit(broadcast)
        const shouldCorrupt =
          this.isCorrupting && broadcast && getSampleMeta(broadcast) && !this.isPublisher(broadcast)
        return link.send(shouldCorrupt ? { ...payload, bytes: corruptFirstPiece(payload.bytes) } : payload)
      },
    }
  }
}

/** A batch starts with the bytes of its first piece. */
function corruptFirstPiece(batch: Uint8Array<ArrayBuffer>): Uint8Array<ArrayBuffer> {
  return batch.with(0, ~(batch[0] ?? 0))
}
