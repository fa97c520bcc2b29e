import { MiB, type TabId, TokenBucket, type TrackerNotifications } from '#protocol'
import type { TrackerMetrics } from '../metrics.ts'
import type { RoomMember } from './room-member.ts'

/** A sender's frames are dropped while this much is waiting for its rate limit. */
const MAX_SENDER_QUEUE_BYTES = 1 * MiB
/** Frames for a recipient are dropped while it has this much unsent. It has several senders, each with a window. */
const MAX_RECIPIENT_QUEUE_BYTES = 4 * MiB
const BURST_SECONDS = 0.1
/** Charged for each frame, so that empty frames count against the limits. */
const FRAME_OVERHEAD_BYTES = 64
/** Far more than the number of links that a tab keeps open. */
const MAX_RECENT_PEERS = 256

type RelayMessage = TrackerNotifications['relay']

interface RelayQueue {
  readonly bucket: TokenBucket
  readonly frames: RelayMessage[]
  timer?: NodeJS.Timeout
}

/** Routes signals and relay frames between a room's members, and notifies a member's recent peers when it leaves. */
export class MessageRouter {
  readonly #members: ReadonlyMap<TabId, RoomMember>
  readonly #relayBytesPerSecond: number
  readonly #metrics: TrackerMetrics
  /** Least recent first. */
  readonly #recentPeers = new Map<RoomMember, Set<TabId>>()
  readonly #relayQueues = new Map<RoomMember, RelayQueue>()

  constructor(members: ReadonlyMap<TabId, RoomMember>, relayBytesPerSecond: number, metrics: TrackerMetrics) {
    this.#members = members
    this.#relayBytesPerSecond = relayBytesPerSecond
    this.#metrics = metrics
  }

  routeSignal(sender: RoomMember, { to, ciphertext }: TrackerNotifications['signal']): void {
    this.#resolveRecipient(sender, to)?.send('signal', { from: sender.id, ciphertext })
  }

  routeFrame(sender: RoomMember, { to, ciphertext }: RelayMessage): void {
    const tokensPerSecond = this.#relayBytesPerSecond
    const queue = this.#relayQueues.getOrInsertComputed(sender, () => ({
      bucket: new TokenBucket({ capacity: tokensPerSecond * BURST_SECONDS, tokensPerSecond }),
      frames: [],
    }))
    if (sender.connection.relayQueueBytes > MAX_SENDER_QUEUE_BYTES)
      return void this.#metrics.droppedFrames.inc()
    // A frame that has to wait is copied, because it is a view that retains the whole network chunk.
    queue.frames.push({ to, ciphertext: queue.timer ? new Uint8Array(ciphertext) : ciphertext })
    sender.connection.relayQueueBytes += FRAME_OVERHEAD_BYTES + ciphertext.length
    if (!queue.timer) this.#drainQueue(sender, queue)
  }

  removeMember(member: RoomMember): void {
    for (const peer of this.#recentPeers.get(member) ?? [])
      this.#members.get(peer)?.send('peerLeft', { tab: member.id })
    clearTimeout(this.#relayQueues.get(member)?.timer)
    this.#recentPeers.delete(member)
    this.#relayQueues.delete(member)
  }

  #drainQueue(sender: RoomMember, queue: RelayQueue): void {
    queue.timer = undefined
    for (let frame = queue.frames[0]; frame; frame = queue.frames[0]) {
      const { waitMs } = queue.bucket
      if (waitMs > 0) {
        queue.timer = setTimeout(() => this.#drainQueue(sender, queue), waitMs)
        return
      }
      const frameBytes = FRAME_OVERHEAD_BYTES + frame.ciphertext.length
      queue.frames.shift()
      sender.connection.relayQueueBytes -= frameBytes
      queue.bucket.consume(frameBytes)
      this.#deliverFrame(sender, frame)
    }
  }

  #deliverFrame(sender: RoomMember, { to, ciphertext }: RelayMessage): void {
    const recipient = this.#resolveRecipient(sender, to)
    if (!recipient) return
    if (recipient.connection.unsentBytes > MAX_RECIPIENT_QUEUE_BYTES)
      return void this.#metrics.droppedFrames.inc()
    recipient.send('relay', { from: sender.id, ciphertext })
    this.#metrics.relayedBytes.inc(ciphertext.length)
  }

  /** Notifies `sender` if tab `to` is not in the room. */
  #resolveRecipient(sender: RoomMember, to: TabId): RoomMember | undefined {
    const recipient = this.#members.get(to)
    if (!recipient) return void sender.send('peerLeft', { tab: to })
    this.#recordPeer(sender, recipient)
    this.#recordPeer(recipient, sender)
    return recipient
  }

  #recordPeer(member: RoomMember, peer: RoomMember): void {
    const peers = this.#recentPeers.getOrInsertComputed(member, () => new Set())
    peers.delete(peer.id)
    peers.add(peer.id)
    const [oldest] = peers
    if (oldest && peers.size > MAX_RECENT_PEERS) peers.delete(oldest)
  }
}
