import type { BroadcastId, PeerMessage, PieceIndex, TabId } from '#protocol'
import type { LinkRoute, SchedulerEvent } from '#scheduler'
import type { Link, PiecePayload, Route, Transport, TransportHandlers } from '#transport'
import type { TelemetryClient } from '../tracker/telemetry-client.ts'

/** Receives the link events, messages and payloads of one broadcast. */
export interface TransferEndpoint {
  dispatch(event: SchedulerEvent): unknown
  handleFragment(from: TabId, piece: PieceIndex, isFirst: boolean): void
  handlePayload(from: TabId, payload: PiecePayload, route: Route): void
}

interface PeerEntry {
  /** Unset while the peer is being dialled. */
  link?: Link
  route: LinkRoute
  readonly endpoints: Set<TransferEndpoint>
}

/** A link that is still connecting uses the relay. */
const toPublicRoute = (route: LinkRoute): Route => (route === 'direct' ? 'direct' : 'relayed')

/** Shares one link per peer among all broadcasts, and routes what arrives to the broadcast that it names. */
export class PeerMultiplexer {
  readonly links: Transport
  readonly #telemetry: TelemetryClient
  readonly #endpoints = new Map<BroadcastId, TransferEndpoint>()
  readonly #peers = new Map<TabId, PeerEntry>()

  constructor(
    createTransport: (handlers: TransportHandlers) => Transport,
    telemetry: TelemetryClient,
    wrapLink: (link: Link) => Link = (link) => link,
  ) {
    this.#telemetry = telemetry
    this.links = createTransport({
      open: (link, route) => {
        this.#getOrCreateEntry(link.peer).link = wrapLink(link)
        this.#setRoute('connected', link.peer, route)
      },
      reroute: (peer, route) => this.#setRoute('rerouted', peer, route),
      close: (peer) => this.#handleClose(peer),
      message: (peer, id, message) => this.#handleMessage(peer, id, message),
      receiving: (peer, id, piece, isFirst) => this.#endpoints.get(id)?.handleFragment(peer, piece, isFirst),
      payload: (peer, payload, route) => this.#endpoints.get(payload.id)?.handlePayload(peer, payload, route),
    })
  }

  /** Routes the messages about broadcast `id` to `endpoint`. Returns the function that unsubscribes. */
  subscribe(id: BroadcastId, endpoint: TransferEndpoint): () => void {
    this.#endpoints.set(id, endpoint)
    return () => {
      if (this.#endpoints.get(id) === endpoint) this.#endpoints.delete(id)
    }
  }

  /** Returns the link to `peer` if it is open. */
  getLink(peer: TabId): Link | undefined {
    return this.#peers.get(peer)?.link
  }

  /** Returns the route of each open link. */
  listRoutes(): [TabId, Route][] {
    return [...this.#peers]
      .filter(([, { link }]) => link)
      .map(([peer, { route }]) => [peer, toPublicRoute(route)])
  }

  /** Dials `peer` if necessary. `endpoint` then gets `connected` or `disconnected`. */
  attach(peer: TabId, endpoint: TransferEndpoint): void {
    const { link, route, endpoints } = this.#getOrCreateEntry(peer)
    endpoints.add(endpoint)
    if (link) endpoint.dispatch({ type: 'connected', peer, route })
    else this.links.dial(peer)
  }

  /** The link stays open for other broadcasts until its idle timeout. */
  detach(peer: TabId, endpoint: TransferEndpoint): void {
    this.#peers.get(peer)?.endpoints.delete(endpoint)
  }

  isAttached(peer: TabId, endpoint: TransferEndpoint): boolean {
    return this.#peers.get(peer)?.endpoints.has(endpoint) ?? false
  }

  /** Includes the peers that are still being dialled. */
  getAttachedPeers(endpoint: TransferEndpoint): TabId[] {
    return [...this.#peers.keys()].filter((peer) => this.isAttached(peer, endpoint))
  }

  #getOrCreateEntry(peer: TabId): PeerEntry {
    const entry = this.#peers.get(peer) ?? { route: 'connecting', endpoints: new Set() }
    this.#peers.set(peer, entry)
    return entry
  }

  #setRoute(type: 'connected' | 'rerouted', peer: TabId, route: LinkRoute): void {
    const entry = this.#getOrCreateEntry(peer)
    entry.route = route
    this.#telemetry.recordEvent({ type: 'link', peer, state: toPublicRoute(route) })
    for (const endpoint of [...entry.endpoints]) endpoint.dispatch({ type, peer, route })
  }

  #handleClose(peer: TabId): void {
    const entry = this.#peers.get(peer)
    this.#peers.delete(peer)
    if (entry?.link) this.#telemetry.recordEvent({ type: 'link', peer, state: 'closed' })
    for (const endpoint of entry?.endpoints ?? []) endpoint.dispatch({ type: 'disconnected', peer })
  }

  #handleMessage(peer: TabId, id: BroadcastId, message: PeerMessage): void {
    const endpoint = this.#endpoints.get(id)
    const isAttached = endpoint !== undefined && this.isAttached(peer, endpoint)
    if (!isAttached && message.type === 'bye') return
    if (!endpoint) {
      this.getLink(peer)?.sendMessage(id, { type: 'bye' })
      return
    }
    if (!isAttached) this.attach(peer, endpoint)
    endpoint.dispatch({ type: 'message', peer, message })
  }
}
