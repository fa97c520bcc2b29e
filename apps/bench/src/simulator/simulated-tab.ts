import type { BroadcastId, Milliseconds, PeerMessage, PieceIndex, TabId } from '#protocol'
import { Scheduler, type SchedulerCommand, type SchedulerEvent, type SwarmCommand } from '#scheduler'
import { injectFault } from './fault-injection.ts'
import { type AddressedMessage, LINK_TIMEOUT_MS, SimulatedHost } from './simulated-host.ts'
import { SimulatedReplica } from './simulated-replica.ts'
import { type Simulation, sumPieceLengths } from './simulation.ts'
import type { SimulatedTabOptions } from './simulation-options.ts'

/** Stands in for the client around the real scheduler: runs its commands and feeds it events. */
export class SimulatedTab {
  readonly id: TabId
  readonly options: SimulatedTabOptions
  readonly host: SimulatedHost
  readonly replicas = new Map<BroadcastId, SimulatedReplica>()
  timerAtMs: Milliseconds | undefined
  /** Real time spent in the scheduler. */
  schedulingMs: Milliseconds = 0
  maxUnsentBatchCount = 0

  readonly #simulation: Simulation
  readonly #tabs: ReadonlyMap<TabId, SimulatedTab>
  readonly #scheduler: Scheduler
  #unsentBatchCount = 0

  constructor(
    simulation: Simulation,
    tabs: ReadonlyMap<TabId, SimulatedTab>,
    id: TabId,
    options: SimulatedTabOptions,
  ) {
    this.id = id
    this.options = options
    this.#simulation = simulation
    this.#tabs = tabs
    this.#scheduler = new Scheduler(id, simulation.random)
    this.host = new SimulatedHost(simulation, id, options.uplinkMbps ?? simulation.options.uplinkMbps, {
      onOpen: (peer) => {
        for (const [id, { attachedPeers }] of this.replicas)
          if (attachedPeers.has(peer)) this.#dispatch(id, this.#createConnectedEvent(peer))
      },
      onClose: (peer) => {
        for (const [id, { attachedPeers }] of this.replicas)
          if (attachedPeers.delete(peer)) this.#dispatch(id, { type: 'disconnected', peer })
      },
      onMessages: (peer, messages) => {
        for (const [id, message] of messages) this.#handleMessage(peer, id, message)
      },
      onBatch: (peer, { id, pieces, have, isCorrupt }) => {
        const replica = this.replicas.get(id)
        if (have.length > 0 && replica?.attachedPeers.has(peer))
          this.#handleMessage(peer, id, { type: 'have', pieces: have })
        replica?.receivePieces(peer, pieces, isCorrupt)
      },
    })
    for (const broadcast of simulation.broadcasts) {
      this.#scheduler.addBroadcast(broadcast)
      this.replicas.set(
        broadcast.id,
        new SimulatedReplica(simulation, broadcast, this, (event) => this.#dispatch(broadcast.id, event)),
      )
    }
    if (options.crashesAtMs !== undefined)
      simulation.clock.scheduleAt(options.crashesAtMs, () => this.#crash())
  }

  startReads(): void {
    if (!this.host.hasCrashed) for (const replica of this.replicas.values()) replica.startRead()
  }

  #crash(): void {
    const { clock, broadcasts } = this.#simulation
    this.host.hasCrashed = true
    clock.scheduleAfter(clock.nowMs === 0 ? 0 : LINK_TIMEOUT_MS, () => {
      for (const { locations } of broadcasts) locations.removeTab(this.id)
      this.host.closeAllLinks()
    })
  }

  #handleMessage(peer: TabId, id: BroadcastId, message: PeerMessage): void {
    const attachedPeers = this.replicas.get(id)?.attachedPeers
    if (!attachedPeers?.has(peer)) {
      attachedPeers?.add(peer)
      this.#dispatch(id, this.#createConnectedEvent(peer))
    }
    this.#dispatch(id, { type: 'message', peer, message })
  }

  #createConnectedEvent(peer: TabId): SchedulerEvent {
    const isRelayed = this.options.isRelayed || this.#tabs.get(peer)?.options.isRelayed
    return { type: 'connected', peer, route: isRelayed ? 'relayed' : 'direct' }
  }

  #dispatch(id: BroadcastId, event: SchedulerEvent): SchedulerCommand[] {
    return this.#runTurn((nowMs) => this.#scheduler.handleEvent(id, event, nowMs))
  }

  #runTurn(getCommands: (nowMs: Milliseconds) => SchedulerCommand[]): SchedulerCommand[] {
    if (this.host.hasCrashed) return []
    const startedAtMs = performance.now()
    const commands = getCommands(this.#simulation.clock.nowMs)
    this.schedulingMs += performance.now() - startedAtMs
    const messagesByPeer = new Map<TabId, AddressedMessage[]>()
    for (const original of commands) {
      if (original.type === 'set-timer') this.#setTimer(original.atMs)
      const replica = original.type !== 'set-timer' && this.replicas.get(original.id)
      if (!replica) continue
      for (const command of injectFault(this.options.fault, original, replica.broadcast.pieceCount)) {
        if (command.type === 'send')
          messagesByPeer.getOrInsert(command.peer, []).push([original.id, command.message])
        else this.#runCommand(replica, command)
      }
    }
    for (const [peer, messages] of messagesByPeer) this.host.sendMessages(peer, messages)
    return commands
  }

  #runCommand(replica: SimulatedReplica, command: SwarmCommand): void {
    const simulation = this.#simulation
    const { id, locations } = replica.broadcast
    switch (command.type) {
      case 'connect':
        this.#connect(replica, command.peer)
        break
      case 'release':
        replica.attachedPeers.delete(command.peer)
        break
      case 'ban':
        this.host.banPeer(command.peer)
        break
      case 'upload':
        this.#upload(replica, command)
        break
      case 'fetch-mirror':
        for (const piece of command.pieces) this.#fetchFromMirror(replica, piece)
        break
      case 'find-peers':
        simulation.trackerMessageCount++
        this.#respondAfterRoundTrip(id, () => ({
          type: 'peers-found',
          peers: simulation.isTrackerDown
            ? []
            : locations.selectPeers(this.id, command.count, command.exclude),
        }))
        break
      case 'locate':
        simulation.trackerMessageCount++
        this.#respondAfterRoundTrip(id, () => {
          const { pieces, lease } = command
          if (simulation.isTrackerDown) return { type: 'located', pieces, holders: undefined, leased: [] }
          return {
            type: 'located',
            pieces,
            ...locations.locatePieces(this.id, pieces, lease, simulation.clock.nowMs),
          }
        })
    }
  }

  #connect({ attachedPeers, broadcast }: SimulatedReplica, peer: TabId): void {
    const remote = this.#tabs.get(peer)
    attachedPeers.add(peer)
    if (this.host.links.get(peer)?.isOpen) {
      this.#simulation.clock.scheduleAfter(0, () =>
        this.#dispatch(broadcast.id, this.#createConnectedEvent(peer)),
      )
    } else if (remote) {
      this.host.dial(remote.host)
    }
  }

  #upload(
    { broadcast, localPieces }: SimulatedReplica,
    { peer, pieces, have }: Extract<SwarmCommand, { type: 'upload' }>,
  ): void {
    if (!pieces.every((piece) => localPieces.has(piece))) {
      throw new Error(`Tab ${this.id} uploads pieces ${pieces}: expected only local pieces.`)
    }
    const { id } = broadcast
    const bytes = sumPieceLengths(broadcast, pieces)
    this.maxUnsentBatchCount = Math.max(this.maxUnsentBatchCount, ++this.#unsentBatchCount)
    this.host.sendBatch(
      peer,
      { id, pieces, have, bytes, isCorrupt: this.options.fault === 'corrupt-pieces' },
      () => {
        this.#unsentBatchCount--
        this.#dispatch(id, { type: 'uploaded', peer, pieces, sent: pieces, bytes })
      },
    )
  }

  #fetchFromMirror(replica: SimulatedReplica, piece: PieceIndex): void {
    const { clock, options } = this.#simulation
    const mirror = this.#simulation.getMirrorUplink(this.id)
    const { broadcast } = replica
    if (piece >= broadcast.manifestPieceCount && !replica.hasManifest) {
      throw new Error(`Tab ${this.id} fetches piece ${piece} from the mirror: expected the manifest first.`)
    }
    if (!mirror || clock.nowMs < (options.mirror?.availableAtMs ?? 0)) {
      this.#respondAfterRoundTrip(broadcast.id, () => ({ type: 'rejected', from: 'mirror', piece }))
      return
    }
    const onSent = (atMs: Milliseconds) =>
      clock.scheduleAt(atMs + options.roundTripMs, () => replica.receivePieces('mirror', [piece]))
    mirror.sendPayload(this, { bytes: sumPieceLengths(broadcast, [piece]), onSent })
  }

  #respondAfterRoundTrip(id: BroadcastId, createEvent: () => SchedulerEvent): void {
    const { clock, options } = this.#simulation
    clock.scheduleAfter(options.roundTripMs + 1, () => this.#dispatch(id, createEvent()))
  }

  #setTimer(atMs: Milliseconds): void {
    const { clock, options } = this.#simulation
    this.timerAtMs = atMs
    clock.scheduleAt(options.isHidden ? Math.ceil(atMs / 1000) * 1000 : atMs, () => {
      if (this.timerAtMs !== atMs) return
      this.timerAtMs = undefined
      this.#runTurn((nowMs) => this.#scheduler.handleTimer(nowMs))
    })
  }
}
