import { type BroadcastId, type Bytes, type PieceIndex, type RecordBody, TabcastError } from '#protocol'
import type { PieceLayout } from '../layout.ts'
import { MirrorPayloadFetcher } from '../mirror/payload-fetcher.ts'
import { RangeFetcher } from '../mirror/range-fetcher.ts'
import type { TrackerManifestStore } from './tracker-manifest-store.ts'

/** A browser waits minutes for a silent server, and meanwhile no peer would be asked for those pieces. */
const MAX_IDLE_MS = 10_000

interface MirrorContext {
  readonly id: BroadcastId
  readonly body: RecordBody
  readonly url: string
  readonly manifests: TrackerManifestStore
  readonly fetch: typeof fetch
  readonly stallTimeoutMs: number
}

/** The piece source for one broadcast's mirror: the manifest from the tracker, and the payload over HTTP. */
export class HttpMirrorClient {
  readonly #context: MirrorContext
  readonly #ranges: RangeFetcher
  readonly #payload: MirrorPayloadFetcher
  /** Pieces that failed verification when last fetched. */
  readonly #stalePieces = new Set<PieceIndex>()
  #requestError: TabcastError | undefined
  #manifestPieces: Promise<Bytes[] | undefined> | undefined

  constructor(context: MirrorContext) {
    this.#context = context
    this.#ranges = new RangeFetcher(context.url, {
      fetch: context.fetch,
      timeoutMs: Math.min(MAX_IDLE_MS, context.stallTimeoutMs / 2),
    })
    this.#payload = new MirrorPayloadFetcher(this.#ranges, context.body)
  }

  /** Why the mirror is not delivering, if it is not. */
  get failure(): TabcastError | undefined {
    if (this.#requestError || this.#stalePieces.size === 0) return this.#requestError
    return this.#ranges.createError('', 'holds other bytes than were published. Upload the published version')
  }

  /** Yields each piece once, unverified, or without bytes if it could not be fetched. */
  async *fetch(
    pieces: PieceIndex[],
    layout: PieceLayout | undefined,
    onBytes: (piece: PieceIndex) => void,
  ): AsyncGenerator<[PieceIndex, Bytes | undefined]> {
    const manifestPieceCount = this.#context.body.manifest.length
    const recordError = (error: unknown) => {
      if (!(error instanceof DOMException && error.name === 'AbortError'))
        this.#requestError = TabcastError.from(error)
      return undefined
    }
    for (const piece of pieces.filter((piece) => piece < manifestPieceCount)) {
      yield [piece, await this.#fetchManifestPiece(piece).catch(recordError)]
    }
    if (!layout) return
    this.#manifestPieces = undefined
    const payloadPieces = pieces.filter((piece) => piece >= manifestPieceCount)
    const fetches = this.#payload.fetch(payloadPieces, layout, (piece) => {
      this.#requestError = undefined
      onBytes(piece)
    })
    const results = [...fetches].map(([piece, bytes]) => [piece, bytes.catch(recordError)] as const)
    for (const [piece, bytes] of results) yield [piece, await bytes]
  }

  /** Records whether a piece that `fetch` yielded matched its hash. */
  recordVerification(piece: PieceIndex, isVerified: boolean): void {
    if (isVerified) {
      this.#stalePieces.delete(piece)
      if (piece < this.#context.body.manifest.length) this.#requestError = undefined
    } else {
      this.#stalePieces.add(piece)
      this.#ranges.clearRedirects()
    }
  }

  /** Cancels the requests in progress. */
  abort(): void {
    this.#ranges.abort()
  }

  async #fetchManifestPiece(piece: PieceIndex): Promise<Bytes> {
    const { id, body, manifests } = this.#context
    this.#manifestPieces ??= manifests.download(id, body.manifest)
    let bytes: Bytes | undefined
    try {
      bytes = (await this.#manifestPieces)?.[piece]
    } finally {
      if (!bytes) this.#manifestPieces = undefined
    }
    if (bytes) return bytes
    throw this.#ranges.createError(
      '',
      `cannot serve broadcast ${id}, because the tracker lacks its manifest. Reconnect the publisher to upload it`,
    )
  }
}
