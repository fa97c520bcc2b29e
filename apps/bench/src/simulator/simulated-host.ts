import type { BroadcastId, Milliseconds, PeerMessage, PieceIndex, TabId } from '#protocol'
import { ACK_BYTES_PER_BYTE, PACKET_HEADER_BYTES, SimulatedUplink } from './simulated-uplink.ts'
import type { Simulation } from './simulation.ts'

/** Signaling through the tracker, then ICE, DTLS and SCTP. */
const CONNECT_ROUND_TRIPS = 7
const CONNECT_MS = 200
const CONNECT_BYTES = 5000
const SIGNALS_PER_CONNECTION = 4
/** A dial without a response, or a link to a crashed tab, fails after this long. */
export const LINK_TIMEOUT_MS = 8000
/** From the network to a page's scheduler. */
const DISPATCH_MS = 2
/** About a message's MessagePack length with its broadcast's id, apart from its list or bitfield. */
const MESSAGE_BYTES = 36

export type AddressedMessage = readonly [BroadcastId, PeerMessage]

export interface SimulatedBatch {
  readonly id: BroadcastId
  readonly pieces: PieceIndex[]
  readonly have: PieceIndex[]
  readonly bytes: number
  readonly isCorrupt: boolean
}

export interface SimulatedHostHandlers {
  onOpen(peer: TabId): void
  onClose(peer: TabId): void
  onMessages(peer: TabId, messages: AddressedMessage[]): void
  onBatch(peer: TabId, batch: SimulatedBatch): void
}

interface SimulatedLink {
  readonly hosts: readonly SimulatedHost[]
  isOpen: boolean
}

/** One tab's transport. A link stays open until one of its tabs crashes or bans the other. */
export class SimulatedHost {
  readonly id: TabId
  readonly uplink: SimulatedUplink
  readonly links = new Map<TabId, SimulatedLink>()
  hasCrashed = false
  /** Data-channel messages. */
  sendCount = 0
  readonly #simulation: Simulation
  readonly #handlers: SimulatedHostHandlers
  readonly #bannedPeers = new Set<TabId>()

  constructor(simulation: Simulation, id: TabId, uplinkMbps: number, handlers: SimulatedHostHandlers) {
    this.id = id
    this.uplink = new SimulatedUplink(simulation.clock, uplinkMbps)
    this.#simulation = simulation
    this.#handlers = handlers
  }

  dial(remote: SimulatedHost): void {
    if (this.links.has(remote.id)) return
    const simulation = this.#simulation
    const link = { hosts: [this, remote], isOpen: false }
    this.links.set(remote.id, link)
    remote.links.set(this.id, link)
    simulation.trackerMessageCount += SIGNALS_PER_CONNECTION
    for (const { uplink } of link.hosts) uplink.sendPackets(CONNECT_BYTES)
    const isBanned = this.#bannedPeers.has(remote.id) || remote.#bannedPeers.has(this.id)
    if (isBanned || remote.hasCrashed || simulation.isTrackerDown) {
      simulation.clock.scheduleAfter(LINK_TIMEOUT_MS, () => this.#closeLink(link))
      return
    }
    const connectMs =
      CONNECT_ROUND_TRIPS * simulation.options.roundTripMs + CONNECT_MS * (0.5 + simulation.random())
    simulation.clock.scheduleAfter(connectMs, () => {
      link.isOpen = true
      this.#handlers.onOpen(remote.id)
      remote.#handlers.onOpen(this.id)
    })
  }

  banPeer(peer: TabId): void {
    const link = this.links.get(peer)
    this.#bannedPeers.add(peer)
    if (link) this.#closeLink(link)
  }

  closeAllLinks(): void {
    for (const link of this.links.values()) this.#closeLink(link)
  }

  sendMessages(peer: TabId, messages: AddressedMessage[]): void {
    const link = this.links.get(peer)
    if (!link) return
    this.sendCount++
    const bytes = messages.reduce(
      (sum, [, message]) => sum + estimateMessageBytes(message),
      PACKET_HEADER_BYTES,
    )
    const leavesAtMs = this.uplink.sendPackets(bytes)
    this.#deliver(link, leavesAtMs, PACKET_HEADER_BYTES / 2, (handlers) =>
      handlers.onMessages(this.id, messages),
    )
  }

  sendBatch(peer: TabId, batch: SimulatedBatch, onAccepted: () => void): void {
    const link = this.links.get(peer)
    if (!link) return
    this.sendCount++
    const onSent = (atMs: Milliseconds) =>
      this.#deliver(link, atMs, batch.bytes * ACK_BYTES_PER_BYTE, (handlers) =>
        handlers.onBatch(this.id, batch),
      )
    this.uplink.sendPayload(link, { bytes: batch.bytes, onAccepted, onSent })
  }

  #deliver(
    link: SimulatedLink,
    leavesAtMs: Milliseconds,
    ackBytes: number,
    notify: (handlers: SimulatedHostHandlers) => void,
  ): void {
    const { clock, options } = this.#simulation
    const remote = link.hosts.find((host) => host !== this)
    clock.scheduleAt(leavesAtMs + options.roundTripMs / 2 + DISPATCH_MS, () => {
      if (!remote || !link.isOpen || this.hasCrashed || remote.hasCrashed) return
      remote.uplink.sendPackets(ackBytes)
      notify(remote.#handlers)
    })
  }

  #closeLink(link: SimulatedLink): void {
    link.isOpen = false
    for (const host of link.hosts) {
      const peer = link.hosts.find((other) => other !== host)?.id ?? ''
      host.uplink.closeConnection(link)
      this.#simulation.clock.scheduleAfter(0, () => {
        if (host.links.get(peer) === link && host.links.delete(peer)) host.#handlers.onClose(peer)
      })
    }
  }
}

function estimateMessageBytes(message: PeerMessage): number {
  if ('pieces' in message) return MESSAGE_BYTES + 3 * message.pieces.length
  return MESSAGE_BYTES + ('bitfield' in message ? message.bitfield.length : 0)
}
