import { createNanoEvents } from 'nanoevents'
import type { Codec } from '#pieces'
import {
  type BroadcastId,
  type BroadcastRecord,
  decodeBatch,
  type Milliseconds,
  type PieceIndex,
  type RecordBody,
  type TabId,
} from '#protocol'
import type { PieceSource, SchedulerCommand, SchedulerEvent, SwarmCommand } from '#scheduler'
import type { PiecePayload, Route } from '#transport'
import type { TransferCounters } from '../counters.ts'
import type { DeltaContext } from '../delta/delta-context.ts'
import { DeltaReceiver } from '../delta/delta-receiver.ts'
import { DeltaSender } from '../delta/delta-sender.ts'
import type { Waiting } from '../room-events.ts'
import type { TelemetryClient } from '../tracker/telemetry-client.ts'
import type { TrackerClient } from '../tracker/tracker-client.ts'
import { BatchReceiver } from './batch-receiver.ts'
import { BatchSender } from './batch-sender.ts'
import type { HttpMirrorClient } from './http-mirror-client.ts'
import type { PeerMultiplexer, TransferEndpoint } from './peer-multiplexer.ts'
import type { ReplicaStorage } from './replica-storage.ts'
import type { SchedulerRunner } from './scheduler-runner.ts'

interface PieceTransferContext {
  readonly record: BroadcastRecord
  readonly body: RecordBody
  readonly storage: ReplicaStorage
  readonly createMirror: (url: string) => HttpMirrorClient
  readonly codec: Codec
  readonly deltaContext: DeltaContext
  readonly scheduler: SchedulerRunner
  readonly tracker: TrackerClient
  readonly multiplexer: PeerMultiplexer
  readonly telemetry: TelemetryClient
  readonly counters: TransferCounters
  readonly warn: (cause: unknown) => void
}

/** Connects one broadcast to the scheduler: dispatches its events, and runs its commands. */
export class PieceTransfer implements TransferEndpoint {
  /** `receiving`: unverified bytes of a missing piece have arrived. */
  readonly events = createNanoEvents<{ receiving(): void }>()
  mirror: HttpMirrorClient | undefined
  isMirrorPaced = false
  readonly deltaReceiver: DeltaReceiver
  /** When a batch was last sent, on the clock of `performance.now()`. */
  lastUploadAtMs: Milliseconds = -Infinity
  readonly #id: BroadcastId
  readonly #context: PieceTransferContext
  readonly #deltaSender: DeltaSender
  readonly #sender: BatchSender
  readonly #receiver: BatchReceiver
  readonly #unsubscribe: () => void
  #isClosed = false

  constructor(context: PieceTransferContext) {
    const { record, body, storage, codec, scheduler, multiplexer, telemetry, counters, warn } = context
    const { id, publisher, pieceCount } = record
    this.#id = id
    this.#context = context
    this.mirror = body.mirror === null ? undefined : context.createMirror(body.mirror)
    this.#deltaSender = new DeltaSender(context.deltaContext)
    this.deltaReceiver = new DeltaReceiver(context.deltaContext, () => {
      for (const peer of multiplexer.getAttachedPeers(this)) this.#sendDeltaBases(peer)
    })
    this.#sender = new BatchSender({
      id,
      storage,
      deltas: this.#deltaSender,
      codec: body.compress ? codec : undefined,
      warn,
    })
    this.#receiver = new BatchReceiver({
      id,
      body,
      storage,
      deltas: this.deltaReceiver,
      telemetry,
      counters,
      dispatch: (event) => this.dispatch(event),
    })
    scheduler.addBroadcast(
      {
        id,
        publisher,
        pieceCount,
        strategy: body.strategy,
        manifestPieceCount: body.manifest.length,
        pieceBytes: body.pieceSize,
        hasMirror: this.mirror !== undefined,
      },
      (command) => this.#runCommand(command),
    )
    storage.events.on('gained', (pieces) => this.dispatch({ type: 'gained', pieces }))
    storage.events.on('lost', (pieces) => this.dispatch({ type: 'lost', pieces }))
    storage.events.on('backlog', (paused) => this.dispatch({ type: 'pause', paused }))
    this.#unsubscribe = multiplexer.subscribe(id, this)
  }

  /** Keeps reads at the pace of the mirror from now on. `defaultUrl` is used if the record names none. */
  enableMirrorPacing(defaultUrl: string | undefined): void {
    if (defaultUrl !== undefined) this.mirror ??= this.#context.createMirror(defaultUrl)
    if (this.isMirrorPaced || !this.mirror) return
    this.isMirrorPaced = true
    this.dispatch({ type: 'pace-mirror' })
  }

  /** Returns the most likely cause, supposing that no piece is arriving. */
  getStallReason(): Waiting {
    const { multiplexer, tracker, storage } = this.#context
    const peers = multiplexer.getAttachedPeers(this)
    if (storage.isWriteBacklogged) return 'disk'
    if (this.mirror?.failure) return 'mirror'
    if (peers.some((peer) => multiplexer.getLink(peer))) return 'pieces'
    if (!tracker.isOnline) return 'tracker'
    if (peers.length > 0) return 'links'
    return this.mirror ? 'mirror' : 'holders'
  }

  /** Whether, in the last `intervalMs`, a batch arrived of a broadcast behind which this one waits for its turn. */
  isWaitingForTurn(intervalMs: Milliseconds): boolean {
    return this.#context.scheduler.getLastTurnWaitTime(this.#id) >= performance.now() - intervalMs
  }

  dispatch(event: SchedulerEvent): SchedulerCommand[] {
    if (event.type === 'message') this.#deltaSender.handleMessage(event.peer, event.message)
    else if (event.type === 'disconnected') this.#deltaSender.removePeer(event.peer)
    return this.#isClosed ? [] : this.#context.scheduler.dispatch(this.#id, event)
  }

  handleFragment(from: PieceSource, piece: PieceIndex, isFirst: boolean): void {
    const { record, storage } = this.#context
    if (piece >= record.pieceCount || storage.localPieces.has(piece)) return
    if (isFirst) this.#receiver.recordTransfer(from, piece, 'in-flight')
    // A stale mirror keeps sending bytes, none of which is progress.
    if (from !== 'mirror' || !this.mirror?.failure) this.events.emit('receiving')
  }

  handlePayload(from: TabId, payload: PiecePayload, route: Route): void {
    const { record, counters, multiplexer, warn } = this.#context
    const batch = decodeBatch(payload.bytes)
    if (!batch || batch.entries.some(({ piece }) => piece >= record.pieceCount)) {
      this.#receiver.rejectPiece(from, Math.min(payload.piece, record.pieceCount - 1), payload.bytes.length)
      return
    }
    for (const { piece, bytes } of batch.entries) {
      counters.receivedBytes[route] += bytes.length
      if (piece !== payload.piece) this.handleFragment(from, piece, true)
    }
    if (batch.have.length > 0 && multiplexer.isAttached(from, this)) {
      this.dispatch({ type: 'message', peer: from, message: { type: 'have', pieces: batch.have } })
    }
    this.#receiver.receiveBatch(from, batch.entries).catch(warn)
  }

  close(): void {
    if (this.#isClosed) return
    const { multiplexer, scheduler } = this.#context
    this.#isClosed = true
    this.mirror?.abort()
    this.#unsubscribe()
    for (const peer of multiplexer.getAttachedPeers(this)) {
      multiplexer.getLink(peer)?.sendMessage(this.#id, { type: 'bye' })
      multiplexer.detach(peer, this)
    }
    scheduler.removeBroadcast(this.#id)
  }

  #runCommand(command: SwarmCommand): unknown {
    const { multiplexer, tracker, warn } = this.#context
    const id = this.#id
    switch (command.type) {
      case 'connect':
        return multiplexer.attach(command.peer, this)
      case 'release':
        this.#deltaSender.removePeer(command.peer)
        return multiplexer.detach(command.peer, this)
      case 'ban':
        return multiplexer.links.banPeer(command.peer)
      case 'send':
        multiplexer.getLink(command.peer)?.sendMessage(id, command.message)
        if (command.message.type === 'handshake' && this.deltaReceiver.offer.length > 0)
          this.#sendDeltaBases(command.peer)
        return
      case 'upload':
        return this.#upload(command.peer, command.pieces, command.have).catch(warn)
      case 'fetch-mirror':
        return this.#fetchFromMirror(command.pieces).catch(warn)
      case 'find-peers':
        return tracker
          .request('getPeers', { id, count: command.count, exclude: command.exclude })
          .catch(() => [])
          .then((peers) => this.dispatch({ type: 'peers-found', peers }))
      case 'locate':
        return tracker
          .request('locatePieces', { id, pieces: command.pieces, lease: command.lease })
          .catch(() => ({ holders: undefined, leased: [] }))
          .then((locations) => this.dispatch({ type: 'located', pieces: command.pieces, ...locations }))
      case 'discard':
        return
    }
  }

  #sendDeltaBases(peer: TabId): void {
    this.#context.multiplexer
      .getLink(peer)
      ?.sendMessage(this.#id, { type: 'delta-bases', bases: this.deltaReceiver.offer })
  }

  async #upload(peer: TabId, pieces: PieceIndex[], have: PieceIndex[]): Promise<void> {
    const { counters, multiplexer } = this.#context
    const link = multiplexer.getLink(peer)
    const entries = link ? await this.#sender.sendBatch(link, pieces, have) : []
    const bytes = entries.reduce((sum, entry) => sum + entry.bytes.length, 0)
    counters.sentBytes += bytes
    this.lastUploadAtMs = performance.now()
    this.dispatch({ type: 'uploaded', peer, pieces, sent: entries.map(({ piece }) => piece), bytes })
  }

  async #fetchFromMirror(pieces: PieceIndex[]): Promise<void> {
    const { storage, counters } = this.#context
    const { mirror } = this
    if (!mirror) return
    // The manifest's pieces are local before it has been decoded.
    if (!storage.layout && !pieces.every((piece) => storage.getPieceRef(piece)))
      await this.#receiver.waitForLayout()
    for (const piece of pieces) this.#receiver.recordTransfer('mirror', piece, 'in-flight')
    const onBytes = (piece: PieceIndex) => this.handleFragment('mirror', piece, false)
    for await (const [piece, bytes] of mirror.fetch(pieces, storage.layout, onBytes)) {
      if (bytes) {
        counters.receivedBytes.mirror += bytes.length
        const rejected = await this.#receiver.receiveBatch('mirror', [{ piece, bytes, deflated: false }])
        mirror.recordVerification(piece, rejected.length === 0)
      } else {
        this.#receiver.recordTransfer('mirror', piece, 'rejected')
        this.dispatch({ type: 'rejected', from: 'mirror', piece })
      }
    }
  }
}
