/** From a snapshot to an announced broadcast: Spark's `writeBlocks`. */
import { type Codec, choosePieceSize, chunkManifest, chunkPayload, type Payload } from '#pieces'
import {
  type BroadcastId,
  type BroadcastRecord,
  type Bytes,
  createBroadcastId,
  decryptRecordBody,
  encodeManifest,
  encryptRecordBody,
  type Keyring,
  KiB,
  LIMITS,
  MiB,
  type Piece,
  type PieceRef,
  type RecordBody,
  STATEMENT_FORMAT,
  type StorageLevel,
  type StoreId,
  signStatement,
  TabcastError,
} from '#protocol'
import type { BlockManager, PieceSink, PublishTransaction } from '#storage'
import { requireDriverSigner } from './errors.ts'
import { PieceLayout } from './layout.ts'
import type { MirrorCheck } from './mirror/check-mirror.ts'
import type { MirrorVerifier } from './mirror/mirror-verifier.ts'
import type { Operation, OperationScope } from './operation.ts'
import type { ParsedOptions } from './options.ts'
import { ProgressMeter } from './progress.ts'
import type { PublishRequest } from './publish-request.ts'
import type { StartRead } from './read.ts'
import type { Replica } from './replica/replica.ts'
import type { ReplicaRegistry } from './replica/replica-registry.ts'
import type { TrackerManifestStore } from './replica/tracker-manifest-store.ts'
import type { SyncBarrier } from './sync-barrier.ts'
import type { StatementSync } from './tracker/statement-sync.ts'
import type { SupersessionDetector } from './tracker/supersession-detector.ts'
import type { TrackerClient } from './tracker/tracker-client.ts'

const COPY_BATCH_BYTES = 2 * MiB

export interface PublisherContext {
  readonly operations: OperationScope
  readonly keyring: Keyring
  readonly storeId: StoreId
  readonly defaultStorageLevel: StorageLevel
  readonly store: BlockManager
  readonly codec: Codec
  readonly statements: StatementSync
  readonly supersession: SupersessionDetector
  readonly tracker: TrackerClient
  readonly syncBarrier: SyncBarrier
  readonly replicas: ReplicaRegistry
  readonly manifests: TrackerManifestStore
  readonly mirrors: MirrorVerifier
  readonly startRead: StartRead
  readonly warn: (cause: unknown) => void
}

/** A broadcast whose pieces are in a transaction, and whose record is not yet signed. */
interface StagedBroadcast {
  readonly body: RecordBody
  readonly layout: PieceLayout
  readonly encodedManifest: Bytes
}

export class Publisher {
  readonly #context: PublisherContext
  /** For each name with a publish in progress, a promise that resolves when the last one has settled. */
  readonly #queueTails = new Map<string, Promise<unknown>>()

  constructor(context: PublisherContext) {
    this.#context = context
  }

  publish(operation: Operation, request: PublishRequest): Promise<BroadcastRecord> {
    const { syncBarrier, mirrors, operations, defaultStorageLevel, warn } = this.#context
    const { name = null, mirror, requireMirror, storageLevel = defaultStorageLevel, keepVersions } = request
    return this.#enqueue(operation, name, async () => {
      // Both the piece size and the version depend on the name's earlier versions.
      await (mirror ? syncBarrier.waitUntilSynced(operation) : syncBarrier.waitForInitialSync(operation))
      let check: MirrorCheck | undefined
      const record = await this.#commit(operation, storageLevel, keepVersions, async (transaction) => {
        const staged = await this.#stagePayload(operation, transaction, request, storageLevel)
        check = await this.#createMirrorCheck(staged, requireMirror ? 'all-sizes' : 'sample')
        if (check && requireMirror) await mirrors.checkFiles(operation, check)
        return staged
      })
      // Only a warning, since the upload to the mirror may follow.
      const backgroundCheck = requireMirror ? undefined : check
      if (backgroundCheck)
        operations.run(undefined, (checking) => mirrors.checkFiles(checking, backgroundCheck)).catch(warn)
      return record
    })
  }

  /** Publishes the pieces of `source` under a new record. Nothing is chunked again, so every hash stays the same. */
  republish(
    operation: Operation,
    source: Replica,
    { keepVersions, onProgress }: ParsedOptions<'republish'>,
  ): Promise<BroadcastRecord> {
    const { operations, syncBarrier, startRead, mirrors, warn } = this.#context
    const storageLevel = source.storage.stored.level
    operation.defer(source.storage.stored.retain())
    return this.#enqueue(operation, source.body.name, async () => {
      await syncBarrier.waitForInitialSync(operation)
      const layout = await operations.run(operation.signal, (read) =>
        startRead(source, read, onProgress).prefetch(),
      )
      return this.#commit(operation, storageLevel, keepVersions, async (transaction) => {
        const encodedManifest = await this.#copyPieces(operation, transaction, source)
        const body = { ...source.body, storageLevel }
        const staged = { body, layout, encodedManifest }
        const check = await this.#createMirrorCheck(staged, 'all-sizes')
        try {
          if (check) await mirrors.checkFiles(operation, check)
        } catch (cause) {
          operation.throwIfFailed()
          body.mirror = null
          const message = `Broadcast ${source.record.id} is republished without its mirror. ${TabcastError.from(cause).message}`
          warn(new TabcastError('mirror', message, { cause }))
        }
        return staged
      })
    })
  }

  /** Runs the publishes of one name in call order, so that their versions are in that order too. */
  #enqueue<T>(operation: Operation, name: string | null, publish: () => Promise<T>): Promise<T> {
    if (name === null) return publish()
    const previous = this.#queueTails.get(name) ?? Promise.resolve()
    const published = operation.wait(previous).then(publish)
    const queueTail = Promise.allSettled([previous, published]).then(() => {
      if (this.#queueTails.get(name) === queueTail) this.#queueTails.delete(name)
    })
    this.#queueTails.set(name, queueTail)
    return published
  }

  /** Stages the pieces, signs the record, commits both, and only then announces the record. */
  async #commit(
    operation: Operation,
    storageLevel: StorageLevel,
    keepVersions: number,
    stage: (transaction: PublishTransaction) => Promise<StagedBroadcast>,
  ): Promise<BroadcastRecord> {
    const { store, replicas } = this.#context
    const id = createBroadcastId()
    const transaction = store.beginPublish(id, storageLevel)
    let staged: StagedBroadcast
    let replica: Replica
    try {
      staged = await stage(transaction)
      const record = await this.#signRecord(id, staged.layout.pieces.length, staged.body, keepVersions)
      operation.throwIfFailed()
      replica = replicas.add(record, staged.body, await transaction.commit(record))
      replica.storage.setLayout(staged.layout)
    } catch (error) {
      await transaction.abort()
      throw error
    }
    await this.#announceRecord(operation, replica)
    if (staged.body.mirror !== null) await this.#uploadManifest(operation, id, staged.encodedManifest)
    return replica.record
  }

  /** If the payload might not fit, a dry run comes first, so that a publish that fails evicts nothing. */
  async #stagePayload(
    operation: Operation,
    transaction: PublishTransaction,
    request: PublishRequest,
    storageLevel: StorageLevel,
  ): Promise<StagedBroadcast> {
    const dryRun = await transaction.createDryRun(getMaxStoredBytes(request.payload))
    if (dryRun)
      await this.#writePieces(operation, dryRun, { ...request, onProgress: undefined }, storageLevel)
    return this.#writePieces(operation, transaction, request, storageLevel)
  }

  /** Chunks and stores the payload, then its manifest. */
  async #writePieces(
    operation: Operation,
    sink: PieceSink,
    request: PublishRequest,
    storageLevel: StorageLevel,
  ): Promise<StagedBroadcast> {
    const { payload, name = null, mirror = null, compress, strategy, meta, onProgress } = request
    const { kind, size } = payload
    const pieceSize = request.pieceSize ?? choosePieceSize(size, (await this.#getLatestBody(name))?.pieceSize)
    assertPieceCount(size / pieceSize)
    const meter = new ProgressMeter(onProgress, payload.size)
    const payloadFitsInline = payload.size <= LIMITS.inlinePayloadBytes
    const refs: PieceRef[] = []
    const inlinePieces = new Map<string, Bytes>()
    let writtenBytes = 0
    meter.update(writtenBytes)
    for await (const pieces of chunkPayload(payload, pieceSize, this.#context.codec.chunkInWorker)) {
      for (const piece of pieces) {
        refs.push(toPieceRef(piece))
        writtenBytes += piece.length
        if (payloadFitsInline) inlinePieces.set(piece.hash, piece.bytes)
      }
      assertPieceCount(refs.length)
      await operation.wait(sink.put(pieces))
      meter.update(writtenBytes)
    }

    const { files, view, emptyDirectories, blobOffset } = payload
    const manifest = { pieces: refs, files, view, emptyDirectories, blobOffset }
    const encodedManifest = encodeManifest(manifest)
    const manifestPieces = await chunkManifest(encodedManifest)
    const manifestRefs = manifestPieces.map(toPieceRef)
    const layout = new PieceLayout(manifestRefs, manifest)
    assertPieceCount(layout.pieces.length)
    await operation.wait(sink.put(manifestPieces))
    const isInline = payloadFitsInline && encodedManifest.length <= LIMITS.inlinePayloadBytes
    const carried = isInline ? [...manifestPieces.map(({ bytes }) => bytes), ...inlinePieces.values()] : []
    const description = { name, kind, size, pieceSize, compress, storageLevel, strategy, mirror, meta }
    return { body: { ...description, manifest: manifestRefs, carried }, layout, encodedManifest }
  }

  /** Adds every piece of a complete replica to `transaction`, and returns the encoded manifest. */
  async #copyPieces(operation: Operation, transaction: PublishTransaction, source: Replica): Promise<Bytes> {
    const { record, body, storage } = source
    const createLossError = () =>
      this.#context.replicas.getRemovalError(record) ??
      new TabcastError(
        'unavailable',
        `The store lost a piece of broadcast ${record.id}. Call republish() again.`,
      )
    const indexes = [...Array(record.pieceCount).keys()]
    const batchSize = Math.ceil(COPY_BATCH_BYTES / body.pieceSize)
    for (let start = 0; start < indexes.length; start += batchSize) {
      const pieces = await Promise.all(
        indexes.slice(start, start + batchSize).map((index) => storage.getPiece(index)),
      )
      if (!pieces.every((piece) => piece !== undefined)) throw createLossError()
      await operation.wait(transaction.put(pieces))
    }
    const encodedManifest = await storage.getManifest()
    if (encodedManifest) return encodedManifest
    throw createLossError()
  }

  async #createMirrorCheck(
    { body, layout }: StagedBroadcast,
    coverage: MirrorCheck['coverage'],
  ): Promise<MirrorCheck | undefined> {
    if (body.mirror === null) return undefined
    const { replicas } = this.#context
    const latestId = await this.#getLatestId(body.name)
    const latest = replicas.listByName(body.name ?? '').find(({ record }) => record.id === latestId)
    return { url: body.mirror, payload: body, layout, coverage, otherLayout: latest?.storage.layout }
  }

  async #signRecord(
    id: BroadcastId,
    pieceCount: number,
    body: RecordBody,
    keepVersions: number,
  ): Promise<BroadcastRecord> {
    const { keyring, statements, storeId, tracker } = this.#context
    const nameHash = body.name === null ? null : await keyring.hashName(body.name)
    const earlierVersions =
      nameHash === null ? [] : statements.index.getVersions(nameHash).map(({ version }) => version)
    const version = Math.max(tracker.now(), (earlierVersions.at(-1) ?? 0) + 1, statements.index.horizon + 1)
    const keptVersions = [...earlierVersions, version].slice(-keepVersions)
    const expiresVersion = keptVersions.length <= earlierVersions.length
    if (statements.index.liveCount >= LIMITS.broadcastsPerRoom && !expiresVersion) {
      throw new TabcastError(
        'limit',
        `A room holds at most ${LIMITS.broadcastsPerRoom} broadcasts. Destroy some first.`,
      )
    }
    return signStatement(requireDriverSigner(keyring, 'broadcast'), {
      type: 'record',
      format: STATEMENT_FORMAT,
      room: keyring.room,
      id,
      nameHash,
      version,
      floor: keptVersions.length === keepVersions ? Math.min(...keptVersions) : 0,
      publisher: storeId,
      pieceCount,
      body: encryptRecordBody(keyring, id, body),
    })
  }

  /** Adds the record to the local index last, so that a record which the tracker refuses expires no version. */
  async #announceRecord(operation: Operation, replica: Replica): Promise<void> {
    const { statements, replicas, warn } = this.#context
    const { record } = replica
    try {
      const announced = statements.announce([record])
      // The tracker ignores reports on a broadcast until it has the record.
      replica.reporter.sendFullReport()
      await operation.wait(announced)
    } catch (error) {
      // An abort cannot recall the record, so it only ends the wait for the tracker's response.
      if (!operation.signal.aborted) {
        await replicas.remove(replica)
        throw error
      }
    }
    // The commit stored the record with the pieces, so this write need not be awaited.
    statements.add([record]).catch(warn)
    this.#context.supersession.trackRecord(replica.body.name, record)
    // Another driver's newer versions may have expired the record already.
    if (statements.index.hasExpired(record)) await replicas.reconcile(replica).catch(warn)
  }

  /** The broadcast is already published, so a failure is a warning. The next sync with the tracker retries. */
  async #uploadManifest(operation: Operation, id: BroadcastId, encodedManifest: Bytes): Promise<void> {
    const { manifests, warn } = this.#context
    const uploaded = manifests.upload(id, encodedManifest).catch((cause) => {
      const { code, message } = TabcastError.from(cause)
      const problem = `Broadcast ${id} is published, but its mirror cannot be used until the tracker has its manifest.`
      warn(new TabcastError(code, `${problem} ${message}`, { cause }))
    })
    await operation.wait(uploaded).catch(() => {})
  }

  async #getLatestId(name: string | null): Promise<BroadcastId | undefined> {
    const { statements, keyring } = this.#context
    return name === null ? undefined : statements.getLatestId(await keyring.hashName(name))
  }

  async #getLatestBody(name: string | null): Promise<RecordBody | undefined> {
    const { statements, keyring } = this.#context
    const { record } = statements.index.getStatements((await this.#getLatestId(name)) ?? '')
    return record && decryptRecordBody(keyring, record)
  }
}

/** An upper bound on the payload plus its manifest, which has one entry per file and per piece of 512 bytes or more. */
function getMaxStoredBytes({ size, files, emptyDirectories = [] }: Payload): number {
  const texts = [...files.map(({ path, type }) => path + type), ...emptyDirectories]
  return texts.reduce((sum, text) => sum + 3 * text.length + 128, 1.25 * size + KiB)
}

function assertPieceCount(pieceCount: number): void {
  if (pieceCount <= LIMITS.pieces) return
  throw new TabcastError(
    'limit',
    `A broadcast has at most ${LIMITS.pieces} pieces, and this one needs ${Math.ceil(pieceCount)} or more. Choose a larger pieceSize.`,
  )
}

const toPieceRef = ({ hash, length }: Piece): PieceRef => ({ hash, length })
