import type { Command } from 'commander'
import { type Broadcast, formatBytes, type Mesh, TabcastError } from 'tabcast/node'
import { getDisplayName, subscribeToBroadcasts, toJsonFields } from '../broadcasts.ts'
import { connectUnlessLocked, hasErrorCode, runWithMesh } from '../connection.ts'
import { resolveCredentials } from '../credentials.ts'
import { runUntilStopped, stopRequested } from '../exit.ts'
import { NameIndex } from '../name-index.ts'
import { addRoomOptions, createUploadLimitOption, parseSize, type RoomOptions } from '../options.ts'
import { retryUntilDone } from '../retry.ts'
import { printEvent, printWarning, withProgress } from '../terminal.ts'

export function addHoldCommand(program: Command): void {
  const command = program
    .command('hold')
    .summary('store and serve a copy of everything in a room')
    .description(
      'Store a copy of everything in a room, and serve it until stopped, so that publishers can exit.',
    )
    .option('--disk-limit <size>', 'maximum size of the stored pieces, such as 20GiB', parseSize)
    .addOption(createUploadLimitOption())
  addRoomOptions(command).action((link, flags) => runUntilStopped(runHold(link, flags)))
}

async function runHold(link: string | undefined, flags: RoomOptions): Promise<void> {
  const credentials = await resolveCredentials(link, flags)
  const mesh = await connectUnlessLocked(credentials, 'hold', { ...flags, timeout: Number.POSITIVE_INFINITY })
  if (!mesh) throw new TabcastError('refused', 'Another `tabcast hold` on this machine is serving this room.')
  await runWithMesh(mesh, { ...credentials, waitForTracker: true }, async () => {
    printEvent('started', {}, 'Holding everything in the room until stopped.')
    const failure = Promise.withResolvers<never>()
    const replicator = new RoomReplicator(mesh, new NameIndex(credentials), failure.reject)
    mesh.on('removed', ({ id, reason }) => replicator.handleRemoval(id, reason))
    await subscribeToBroadcasts(mesh, (broadcast) => replicator.replicate(broadcast))
    await Promise.race([stopRequested, failure.promise])
  })
}

interface Replication {
  readonly broadcast: Broadcast
  readonly controller: AbortController
  isReported: boolean
}

/**
 * Fetches every live broadcast. Pins each unnamed broadcast, and the newest version of each name that is completely
 * on disk, which then outlives its expiry until a newer one is. Older versions are evicted when space is short.
 */
class RoomReplicator {
  readonly #mesh: Mesh
  readonly #nameIndex: NameIndex
  readonly #onError: (error: unknown) => void
  readonly #replicationById = new Map<string, Replication>()
  readonly #watchControllerByName = new Map<string, AbortController>()

  constructor(mesh: Mesh, nameIndex: NameIndex, onError: (error: unknown) => void) {
    this.#mesh = mesh
    this.#nameIndex = nameIndex
    this.#onError = onError
  }

  replicate(broadcast: Broadcast): void {
    const { id, name } = broadcast
    if (this.#replicationById.has(id)) return
    const controller = new AbortController()
    this.#replicationById.set(id, { broadcast, controller, isReported: false })
    retryUntilDone(() => this.#fetch(broadcast, controller.signal), controller.signal).catch(this.#onError)
    if (name !== undefined && !this.#watchControllerByName.has(name)) this.#pinNewestVersions(name)
  }

  handleRemoval(id: string, reason: 'destroyed' | 'expired' | 'unpersisted'): void {
    const replication = this.#replicationById.get(id)
    if (!replication) return
    const { broadcast, controller } = replication
    controller.abort()
    this.#replicationById.delete(id)
    const text = `Dropped ${getDisplayName(broadcast)} (${id}): ${reason}.`
    printEvent('removed', { ...toJsonFields(broadcast), reason }, text)
    if (reason !== 'unpersisted') return
    // An unpersist also removes the pin.
    if (broadcast.name !== undefined) this.#pinNewestVersions(broadcast.name)
    this.replicate(broadcast)
  }

  async #fetch(broadcast: Broadcast, signal: AbortSignal): Promise<void> {
    const pin = broadcast.name === undefined || undefined
    try {
      await withProgress('fetching', getDisplayName(broadcast), (onProgress) =>
        broadcast.prefetch({ pin, onProgress, signal }),
      )
    } catch (error) {
      // Retrying would make old versions evict each other forever. `#pinNewestVersions` retries the newest.
      if (pin || !hasErrorCode(error, 'quota')) throw error
      return printWarning(error.code, error.message)
    }
    // Without a pin, `prefetch` also succeeds when pieces are only in memory.
    const holders = pin ? [] : (await broadcast.status({ signal })).holders
    if (pin || holders.some(({ tab, whole }) => whole && tab === this.#mesh.tabId))
      this.#reportHeld(broadcast)
  }

  #pinNewestVersions(name: string): void {
    const controller = new AbortController()
    const { signal } = controller
    this.#watchControllerByName.get(name)?.abort()
    this.#watchControllerByName.set(name, controller)
    this.#nameIndex.add(name)
    retryUntilDone(async () => {
      for await (const pinned of this.#mesh.watch(name, { complete: true, signal })) this.#reportHeld(pinned)
    }, signal).catch(this.#onError)
  }

  #reportHeld(broadcast: Broadcast): void {
    const replication = this.#replicationById.get(broadcast.id)
    if (!replication || replication.isReported) return
    replication.isReported = true
    const text = `Holding ${getDisplayName(broadcast)} (${broadcast.id}), ${formatBytes(broadcast.size)}.`
    printEvent('held', toJsonFields(broadcast), text)
  }
}
