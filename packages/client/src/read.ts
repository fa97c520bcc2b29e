/** From pieces to a value: Spark's `readBroadcastBlock` and `readBlocks`. */
import { decodePayload, isBlobPayload } from '#pieces'
import { type Bytes, concatBytes, formatBytes, MiB, type PieceIndex, TabcastError } from '#protocol'
import type { BlockManager } from '#storage'
import type { StreamOptions } from './api.ts'
import type { PieceLayout, Span } from './layout.ts'
import { createLazyStream } from './lazy-stream.ts'
import type { Operation } from './operation.ts'
import { type ProgressListener, ProgressMeter } from './progress.ts'
import type { Replica, WantList } from './replica/replica.ts'
import type { StallDetector } from './stall-detector.ts'
import type { DecodedValue } from './value-cache.ts'

/** A Blob up to this size is assembled on the heap as it arrives. A larger one is streamed from the store afterwards. */
const MAX_HEAP_BLOB_BYTES = 64 * MiB
/** Pieces that arrive before the manifest are buffered unverified, so only payloads up to this size request them. */
const MAX_SPECULATIVE_BYTES = 64 * MiB
/** A disk serves a batch of this size much faster than its pieces one by one. */
const STORE_BATCH_BYTES = 2 * MiB
/** The read-ahead window of a stream. Tabs that stream together need this much to have pieces to exchange. */
const READ_AHEAD_BYTES = 8 * MiB
/** Readers that keep pace with a mirror also divide the window's mirror fetches among them. */
const PACED_READ_AHEAD_BYTES = 32 * MiB
const MIN_READ_AHEAD_PIECES = 32
const MAX_PRIORITY_PIECES = 16

export interface ReadContext {
  readonly store: Pick<BlockManager, 'getUsage'>
  readonly stallDetector: StallDetector
  /** The store's memory budget. */
  readonly memoryBytes: number
}

export type StartRead = (replica: Replica, operation: Operation, onProgress?: ProgressListener) => ReadSession

/** One read of one broadcast. It lasts as long as its operation. */
export class ReadSession {
  readonly #context: ReadContext
  readonly #replica: Replica
  readonly #operation: Operation
  readonly #meter: ProgressMeter
  readonly #wantList: WantList
  /** The progress of a stream. That of any other read is the number of bytes in the store. */
  #streamedBytes: number | undefined
  #isBackpressured = false

  constructor(context: ReadContext, replica: Replica, operation: Operation, onProgress?: ProgressListener) {
    this.#context = context
    this.#replica = replica
    this.#operation = operation
    this.#meter = new ProgressMeter(onProgress, replica.body.size)
    this.#wantList = replica.openWantList(operation, () => this.#reportProgress())
    context.stallDetector.monitor(operation, replica, {
      isBackpressured: () => this.#isBackpressured,
      onTick: (waiting) => this.#meter.update(this.#completedBytes, waiting),
    })
  }

  /** Reads the manifest, then every piece, and decodes the payload. */
  async readValue(): Promise<DecodedValue> {
    const { kind, size } = this.#replica.body
    const isLarge = size > Math.min(MAX_HEAP_BLOB_BYTES, this.#context.memoryBytes)
    if (isLarge && isBlobPayload(kind, (await this.readLayout()).manifest)) {
      const layout = await this.prefetch()
      return this.#decode(layout, await this.#spoolBlob(layout))
    }
    const payload = allocatePayload(size)
    const layout = await this.#requestAllPieces()
    await this.#readPiecesInto(payload, layout)
    return this.#decode(layout, isBlobPayload(kind, layout.manifest) ? new Blob([payload]) : payload)
  }

  /** Fetches every piece, and resolves once the store has written them all. */
  async prefetch(): Promise<PieceLayout> {
    const { storage, changes } = this.#replica
    const layout = await this.#requestAllPieces()
    do {
      await this.#operation.waitUntil(changes, () => storage.localPieces.isFull)
      await this.#operation.wait(storage.stored.flush())
    } while (!storage.localPieces.isFull)
    this.#reportProgress()
    return layout
  }

  /** Yields a range of the payload, or of one of its files, in order. */
  async *stream({ path, joined, start = 0, end }: StreamOptions): AsyncGenerator<Bytes> {
    this.#streamedBytes = 0
    const layout = await this.readLayout()
    const { offset, length } = this.#getExtent(layout, { path, joined })
    const [from, to] = [Math.min(start, length), Math.min(end ?? length, length)]
    this.#meter.totalBytes = to - from
    for await (const chunk of this.#readRange(layout, offset + from, offset + to)) {
      this.#streamedBytes += chunk.length
      this.#reportProgress()
      this.#isBackpressured = true
      yield chunk
      this.#isBackpressured = false
    }
  }

  /** Reads the manifest from the record, the store or peers. `speculate` also requests the payload meanwhile. */
  async readLayout({ speculate = false } = {}): Promise<PieceLayout> {
    const { storage, body, record, changes } = this.#replica
    if (body.carried.length > 0) await this.#operation.wait(storage.loadInlinePieces())
    if (storage.layout) return storage.layout

    // An empty store has no piece to reuse, so the requests need not wait for the manifest's hashes.
    const { memoryBytes, diskBytes } = this.#context.store.getUsage()
    const maySpeculate =
      speculate &&
      memoryBytes + diskBytes === 0 &&
      body.size <= Math.min(MAX_SPECULATIVE_BYTES, this.#context.memoryBytes)
    await this.#operation.wait(this.#replica.reuseStoredPieces(storage.manifestPieces))
    if (!storage.layout) {
      const requestsAll = maySpeculate && storage.localPieces.size === 0
      const pieces = requestsAll ? [...Array(record.pieceCount).keys()] : storage.manifestPieces
      this.#wantList.request(pieces, storage.manifestPieces)
    }
    return this.#operation.waitUntil(changes, () => storage.layout)
  }

  async #requestAllPieces(): Promise<PieceLayout> {
    const { stored } = this.#replica.storage
    this.#operation.defer(stored.retain())
    const layout = await this.readLayout({ speculate: true })
    stored.assertCapacity(layout.pieces)
    await this.#requestPieces([...layout.pieces.keys()])
    this.#reportProgress()
    return layout
  }

  /** Looks `pieces` up in the local store, and requests the rest from peers. Replaces the previous request. */
  async #requestPieces(pieces: PieceIndex[]): Promise<void> {
    await this.#operation.wait(this.#replica.reuseStoredPieces(pieces))
    this.#wantList.request(pieces)
  }

  /** Spark's `readBlocks`: copies each verified piece to its offsets in `payload`, in order of availability. */
  async #readPiecesInto(payload: Bytes, layout: PieceLayout): Promise<void> {
    const { storage } = this.#replica
    const unreadPieces = new Set(layout.pieces.keys())
    const takeAvailablePieces = this.#replica.openPieceQueue(this.#operation)
    while (unreadPieces.size > 0) {
      const copies = (await takeAvailablePieces(this.#batchPieceCount)).map(async ({ piece, received }) => {
        // A piece that the store has lost is fetched again, and then re-enters the queue.
        const raw = received ?? (await storage.getRawPiece(piece))
        if (!raw || !unreadPieces.delete(piece)) return
        for (const { start } of layout.getPieceSpans(piece)) payload.set(raw, start)
      })
      await this.#operation.wait(Promise.all(copies))
      this.#operation.recordProgress()
    }
    this.#reportProgress()
  }

  /** Yields payload bytes `start` to `end` in order, and keeps a read-ahead window of pieces requested. */
  async *#readRange(layout: PieceLayout, start: number, end: number): AsyncGenerator<Bytes> {
    const { storage, body } = this.#replica
    const spans = layout.getSpansInRange(start, end)
    const getPieces = (from: number, count: number) =>
      spans.slice(from, from + count).map(({ piece }) => piece)
    const trim = (span: Span, raw: Bytes) => raw.subarray(Math.max(0, start - span.start), end - span.start)
    const windowBytes = Math.min(
      Math.max(
        this.#replica.transfer.isMirrorPaced ? PACED_READ_AHEAD_BYTES : READ_AHEAD_BYTES,
        MIN_READ_AHEAD_PIECES * body.pieceSize,
      ),
      this.#context.memoryBytes / 4,
    )
    const windowSize = Math.ceil(windowBytes / body.pieceSize)
    const batchSize = Math.min(windowSize, this.#batchPieceCount)

    for (let index = 0, refillIndex = 0; index < spans.length;) {
      if (index >= refillIndex) {
        await this.#requestPieces(getPieces(index, windowSize))
        refillIndex = index + Math.ceil(windowSize / 4)
      }
      // A batch is the next piece, and the consecutive local pieces after it.
      const firstMissing = getPieces(index, batchSize).findIndex((piece) => !storage.localPieces.has(piece))
      if (firstMissing === 0)
        this.#wantList.prioritize(getPieces(index, Math.min(windowSize, MAX_PRIORITY_PIECES)))
      const batchEnd = Math.min(
        refillIndex,
        index + (firstMissing < 0 ? batchSize : Math.max(firstMissing, 1)),
      )
      const parts = spans
        .slice(index, batchEnd)
        .map(async (span) => trim(span, await this.#readRawPiece(span.piece)))
      // One chunk per batch, since each chunk costs a service worker or a file a round trip. It aliases no stored piece.
      yield concatBytes(await Promise.all(parts))
      index += parts.length
    }
  }

  /** Waits for a requested piece. The result may be the store's own buffer, and must not reach the app. */
  async #readRawPiece(piece: PieceIndex): Promise<Bytes> {
    const { storage, changes } = this.#replica
    for (;;) {
      await this.#operation.waitUntil(changes, () => storage.localPieces.has(piece))
      const raw = await this.#operation.wait(storage.getRawPiece(piece))
      this.#operation.recordProgress()
      if (raw) return raw
    }
  }

  /** The browser keeps a Blob that is filled from a stream off the heap, and can page it to disk. */
  async #spoolBlob(layout: PieceLayout): Promise<Blob> {
    const { size } = this.#replica.body
    const stream = createLazyStream(() => this.#readRange(layout, 0, size))
    return new Response(stream).blob().catch((cause) => {
      this.#operation.throwIfFailed()
      const message = `The browser cannot store a Blob of ${formatBytes(size)}. Use stream().`
      throw new TabcastError('quota', message, { cause })
    })
  }

  async #decode({ manifest }: PieceLayout, payload: Bytes | Blob): Promise<DecodedValue> {
    const buffers: WeakRef<ArrayBuffer>[] = []
    const value = await decodePayload(this.#replica.body.kind, manifest, payload, (buffer) => {
      if (buffer.byteLength > 0) buffers.push(new WeakRef(buffer))
    })
    return { value, buffers }
  }

  /** Returns the payload range of the file at `path`, or without `path` that of the entire payload. */
  #getExtent(layout: PieceLayout, { path, joined }: StreamOptions): { offset: number; length: number } {
    const { body, record } = this.#replica
    if (path === undefined) {
      if (joined || body.kind !== 'folder') return { offset: 0, length: body.size }
      throw new TabcastError(
        'bad-argument',
        `Broadcast ${record.id} is a folder: stream() requires a \`path\` from files(), or joined: true.`,
      )
    }
    const file = layout.getFile(path)
    if (file) return file
    throw new TabcastError(
      'not-found',
      `Broadcast ${record.id} has no file ${JSON.stringify(path)}. See files().`,
    )
  }

  get #batchPieceCount(): number {
    return Math.ceil(STORE_BATCH_BYTES / this.#replica.body.pieceSize)
  }

  get #completedBytes(): number {
    return this.#streamedBytes ?? this.#replica.storage.localBytes
  }

  #reportProgress(): void {
    this.#meter.update(this.#completedBytes)
  }
}

function allocatePayload(size: number): Bytes {
  try {
    return new Uint8Array(size)
  } catch (cause) {
    throw new TabcastError('limit', `Cannot allocate a buffer of ${formatBytes(size)}. Use stream().`, {
      cause,
    })
  }
}
