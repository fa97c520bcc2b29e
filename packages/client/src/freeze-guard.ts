import type { IceServer } from '#protocol'
import { LoopbackChannel } from '#transport'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

/** Chromium freezes a tab no sooner than five minutes after it is hidden. */
const CHECK_INTERVAL_MS = 60_000
/** Bounds the requests of one check. A tab with more candidate broadcasts assumes that it has an only copy. */
const MAX_CHECKED_BROADCASTS = 16

interface FreezeGuardContext {
  readonly tracker: Pick<TrackerClient, 'request'>
  readonly replicas: Pick<ReplicaRegistry, 'list'>
  readonly iceServers: () => IceServer[]
}

/**
 * Keeps a data channel open while this tab is hidden and may hold the only copy of a broadcast. Idle links close,
 * and the browser could then freeze the tab, which would make the broadcast unavailable.
 *
 * @returns The function that stops it.
 */
export function startFreezeGuard(context: FreezeGuardContext): () => void {
  const { document } = globalThis
  if (!document) return () => {}
  let channel: LoopbackChannel | undefined
  let isStopped = false

  async function updateChannel(): Promise<void> {
    const isRequired = document.hidden && (await mayHoldOnlyCopy(context)) && !isStopped
    if (isRequired && channel?.isOpen) return
    channel?.close()
    channel = isRequired ? new LoopbackChannel(globalThis, context.iceServers()) : undefined
  }

  const timer = setInterval(updateChannel, CHECK_INTERVAL_MS)
  return () => {
    isStopped = true
    clearInterval(timer)
    channel?.close()
  }
}

async function mayHoldOnlyCopy({ tracker, replicas }: FreezeGuardContext): Promise<boolean> {
  const copies = replicas.list().filter(({ storage, body }) => storage.isComplete && !body.mirror)
  // The other tabs that a publisher sees may have only some of the pieces.
  if (copies.length > MAX_CHECKED_BROADCASTS || copies.some(({ isPublisher }) => isPublisher)) return true
  const peerLists = await Promise.all(
    copies.map(({ record: { id } }) =>
      tracker.request('getPeers', { id, count: 1, exclude: [] }).catch(() => []),
    ),
  )
  return peerLists.some((peers) => peers.length === 0)
}
