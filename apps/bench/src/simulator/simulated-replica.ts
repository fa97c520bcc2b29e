import { Bitfield, getStoreId, MiB, type Milliseconds, type PieceIndex, type TabId } from '#protocol'
import type { PieceSource, SchedulerCommand, SchedulerEvent } from '#scheduler'
import { PUBLISHER_STORE, type SimulatedBroadcast, type Simulation, sumPieceLengths } from './simulation.ts'
import type { SimulatedTabOptions } from './simulation-options.ts'

const VERIFY_MS = 1
const STREAM_PRIORITY_PIECES = 16
const READ_AHEAD_BYTES = 32 * MiB
const REPORT_INTERVAL_MS = 500

interface UnverifiedPieces {
  readonly from: PieceSource
  readonly pieces: PieceIndex[]
  readonly isCorrupt: boolean
}

/** One broadcast in one simulated tab: stores and verifies pieces, and reports them to the tracker. */
export class SimulatedReplica {
  readonly broadcast: SimulatedBroadcast
  readonly localPieces: Bitfield
  /** The peers whose link the scheduler uses for this broadcast. */
  readonly attachedPeers = new Set<TabId>()
  finishedAtMs: Milliseconds | undefined
  discardedCount = 0

  readonly #simulation: Simulation
  readonly #tab: TabId
  readonly #options: SimulatedTabOptions
  readonly #dispatch: (event: SchedulerEvent) => SchedulerCommand[]
  readonly #awaitingManifest: UnverifiedPieces[] = []
  readonly #unreportedPieces: PieceIndex[] = []
  #missingPieces = new Bitfield(0)
  #streamPosition: PieceIndex = 0
  #refillPosition: PieceIndex = 0
  #isReportScheduled = false

  constructor(
    simulation: Simulation,
    broadcast: SimulatedBroadcast,
    tab: { id: TabId; options: SimulatedTabOptions },
    dispatch: (event: SchedulerEvent) => SchedulerCommand[],
  ) {
    this.broadcast = broadcast
    this.localPieces = new Bitfield(broadcast.pieceCount)
    this.#simulation = simulation
    this.#tab = tab.id
    this.#options = tab.options
    this.#dispatch = dispatch
  }

  get hasManifest(): boolean {
    for (let piece = 0; piece < this.broadcast.manifestPieceCount; piece++)
      if (!this.localPieces.has(piece)) return false
    return true
  }

  startRead(): void {
    const { pieceCount, manifestPieceCount } = this.broadcast
    const { initialPieces, requiredPieces } = this.#options
    const allPieces = [...Array(pieceCount).keys()]
    const manifest = allPieces.slice(0, manifestPieceCount)
    const addManifest = (payload: PieceIndex[]) => [
      ...manifest,
      ...payload.map((index) => index + manifestPieceCount),
    ]
    const required = requiredPieces ? addManifest(requiredPieces) : allPieces
    this.#missingPieces = new Bitfield(pieceCount, required)
    this.#addPieces(
      getStoreId(this.#tab) === PUBLISHER_STORE ? allPieces : initialPieces ? addManifest(initialPieces) : [],
    )
    this.#sendReport()
    this.#dispatch({ type: 'prioritize', pieces: manifest })
    const { isMirrorPaced } = this.#options
    if (isMirrorPaced) this.#dispatch({ type: 'pace-mirror' })
    this.#dispatch({ type: 'require', pieces: new Bitfield(pieceCount, isMirrorPaced ? manifest : required) })
  }

  receivePieces(from: PieceSource, pieces: PieceIndex[], isCorrupt = false): void {
    const commands = this.#dispatch({
      type: 'arrived',
      from,
      pieces,
      bytes: sumPieceLengths(this.broadcast, pieces),
    })
    const discarded = commands.find((command) => command.type === 'discard')?.pieces ?? []
    const accepted = pieces.filter((piece) => !discarded.includes(piece))
    this.discardedCount += discarded.length
    this.#simulation.clock.scheduleAfter(VERIFY_MS, () =>
      this.#verifyPieces({ from, pieces: accepted, isCorrupt }),
    )
  }

  #verifyPieces({ from, pieces, isCorrupt }: UnverifiedPieces): void {
    const hadManifest = this.hasManifest
    const verifiable = pieces.filter((piece) => hadManifest || piece < this.broadcast.manifestPieceCount)
    const deferred = pieces.filter((piece) => !verifiable.includes(piece))
    if (deferred.length > 0) this.#awaitingManifest.push({ from, pieces: deferred, isCorrupt })
    if (isCorrupt) for (const piece of verifiable) this.#dispatch({ type: 'rejected', from, piece })
    else if (verifiable.length > 0) this.#addPieces(verifiable)
    if (this.hasManifest)
      for (const unverified of this.#awaitingManifest.splice(0)) this.#verifyPieces(unverified)
  }

  #addPieces(pieces: PieceIndex[]): void {
    const { clock } = this.#simulation
    for (const piece of pieces) {
      this.localPieces.add(piece)
      this.#missingPieces.delete(piece)
      this.#unreportedPieces.push(piece)
    }
    if (this.#missingPieces.size === 0) {
      this.finishedAtMs ??= clock.nowMs
      this.#sendReport()
    } else if (!this.#isReportScheduled) {
      this.#isReportScheduled = true
      clock.scheduleAfter(REPORT_INTERVAL_MS, () => {
        this.#isReportScheduled = false
        if (this.#unreportedPieces.length > 0) this.#sendReport()
      })
    }
    this.#dispatch({ type: 'gained', pieces })
    const { isStreaming, isMirrorPaced } = this.#options
    if ((isStreaming || isMirrorPaced) && this.localPieces.has(this.#streamPosition)) this.#advanceStream()
  }

  #advanceStream(): void {
    while (this.localPieces.has(this.#streamPosition)) this.#streamPosition++
    const { pieceCount, pieceBytes } = this.broadcast
    const getNextPieces = (count: number) =>
      Array.from(
        { length: Math.min(count, pieceCount - this.#streamPosition) },
        (_, index) => this.#streamPosition + index,
      )
    this.#dispatch({ type: 'prioritize', pieces: getNextPieces(STREAM_PRIORITY_PIECES) })
    if (!this.#options.isMirrorPaced || !this.hasManifest || this.#streamPosition < this.#refillPosition)
      return
    const windowSize = Math.ceil(READ_AHEAD_BYTES / pieceBytes)
    this.#refillPosition = this.#streamPosition + windowSize / 4
    this.#dispatch({ type: 'require', pieces: new Bitfield(pieceCount, getNextPieces(windowSize)) })
  }

  #sendReport(): void {
    this.#simulation.trackerMessageCount++
    this.broadcast.locations.applyReport(this.#tab, {
      gained: this.#unreportedPieces.splice(0),
      lost: [],
      reading: this.#missingPieces.size > 0,
      complete: this.localPieces.isFull,
      epoch: 0,
    })
  }
}
