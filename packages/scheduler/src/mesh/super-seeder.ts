import { Bitfield, type Milliseconds, type PeerMessage, type PieceIndex } from '#protocol'
import type { SchedulerEvent } from '../events.ts'
import { takePieces } from '../piece-scan.ts'
import type { PeerState } from '../state/peer-state.ts'
import type { SchedulerComponent, SwarmState } from '../state/swarm-state.ts'
import { canUploadTo, type PlannedUpload, type UploadSource } from '../upload/upload-scheduler.ts'

export const MAX_PRIORITY_PIECES = 64
/** At the end batches shrink, so that each subscriber still gets this many: the last must propagate quickly. */
const MIN_BATCHES_PER_SUBSCRIBER = 4

interface Subscriber {
  readonly peer: PeerState
  subscribedPieces: Bitfield
  round: number
  priorityPieces: PieceIndex[]
  /** No piece below this index is left to push to it. */
  cursor: PieceIndex
  lastPushAtMs: Milliseconds
  /** Pushed to it, and not yet announced by another peer. */
  readonly unpropagatedPieces: Set<PieceIndex>
}

const getLoad = ({ unpropagatedPieces, peer }: Subscriber): number =>
  unpropagatedPieces.size + 2 * peer.unacknowledgedPieces.size

/**
 * Super-seeding, after BEP 16. A sole seed's uplink bounds the whole broadcast, so the seed chooses what to send:
 * each piece once, in order, to the subscriber that propagates pieces best.
 */
export class SuperSeeder implements SchedulerComponent, UploadSource {
  readonly #swarm: SwarmState
  readonly #subscribers = new Map<PeerState, Subscriber>()

  constructor(swarm: SwarmState) {
    this.#swarm = swarm
  }

  get hasBacklog(): boolean {
    for (const peer of this.#subscribers.keys()) if (peer.isSubscriber) return true
    return false
  }

  get canPush(): boolean {
    return this.#selectSubscriber() !== undefined
  }

  handleEvent(event: SchedulerEvent): void {
    const peer = event.type === 'message' && this.#swarm.peers.get(event.peer)
    if (peer) this.#handleMessage(peer, event.message)
  }

  emitCommands(): void {
    for (const peer of this.#subscribers.keys()) {
      if (this.#swarm.peers.get(peer.id) === peer) continue
      // The pieces that only this peer had are unseeded again.
      this.#subscribers.delete(peer)
      for (const subscriber of this.#subscribers.values()) subscriber.cursor = 0
    }
  }

  takeUpload(isOnlyBacklog: boolean): PlannedUpload | undefined {
    const swarm = this.#swarm
    for (let subscriber = this.#selectSubscriber(); subscriber; subscriber = this.#selectSubscriber()) {
      const { peer } = subscriber
      const count = isOnlyBacklog ? this.#getTaperedBatchPieces(subscriber) : swarm.batchPieces
      const pieces = takePieces(count, this.#findUnseededPieces(subscriber))
      if (pieces.length > 0) {
        for (const piece of pieces) subscriber.unpropagatedPieces.add(piece)
        subscriber.lastPushAtMs = swarm.nowMs
        return { peer, pieces }
      }
      peer.isSubscriber = false
      swarm.sendMessage(peer, { type: 'seeded', round: subscriber.round })
      swarm.advertiseBatchSize(peer)
    }
    return undefined
  }

  #handleMessage(peer: PeerState, message: PeerMessage): void {
    const subscriber = this.#subscribers.get(peer)
    if (message.type === 'subscribe') {
      const subscribedPieces = Bitfield.fromBytes(this.#swarm.options.pieceCount, message.bitfield)
      const previous = subscriber ?? { priorityPieces: [], lastPushAtMs: 0, unpropagatedPieces: new Set() }
      this.#subscribers.set(peer, { ...previous, peer, subscribedPieces, round: message.round, cursor: 0 })
      peer.isSubscriber = subscribedPieces.size > 0
    } else if (message.type === 'have') {
      for (const other of this.#subscribers.values()) {
        if (other !== subscriber) for (const piece of message.pieces) other.unpropagatedPieces.delete(piece)
      }
    } else if (subscriber && message.type === 'prioritize') {
      subscriber.priorityPieces = message.pieces.slice(0, MAX_PRIORITY_PIECES)
    }
  }

  #selectSubscriber(): Subscriber | undefined {
    let selected: Subscriber | undefined
    for (const subscriber of this.#subscribers.values()) {
      if (!subscriber.peer.isSubscriber || !canUploadTo(subscriber.peer)) continue
      if (
        !selected ||
        (getLoad(subscriber) - getLoad(selected) || subscriber.lastPushAtMs - selected.lastPushAtMs) < 0
      ) {
        selected = subscriber
      }
    }
    return selected
  }

  #getTaperedBatchPieces({ subscribedPieces, cursor }: Subscriber): number {
    const { batchPieces, options, peers } = this.#swarm
    if (peers.size === 1) return batchPieces
    const remainingCount = Math.min(subscribedPieces.size, options.pieceCount - cursor)
    return this.#swarm.taperBatch(batchPieces, remainingCount, MIN_BATCHES_PER_SUBSCRIBER * peers.size)
  }

  *#findUnseededPieces(subscriber: Subscriber): Generator<PieceIndex> {
    const swarm = this.#swarm
    const isUnseeded = (piece: PieceIndex) =>
      subscriber.subscribedPieces.has(piece) &&
      swarm.localPieces.has(piece) &&
      !subscriber.peer.remotePieces.has(piece) &&
      swarm.countHolders(piece) === 0
    yield* subscriber.priorityPieces.filter(isUnseeded)
    for (; subscriber.cursor < swarm.options.pieceCount; subscriber.cursor++) {
      if (isUnseeded(subscriber.cursor)) yield subscriber.cursor
    }
  }
}
