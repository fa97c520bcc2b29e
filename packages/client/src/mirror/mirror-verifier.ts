import { concatBytes, decodeManifest, type Milliseconds, TabcastError, toBase64 } from '#protocol'
import { PieceLayout } from '../layout.ts'
import type { Operation } from '../operation.ts'
import type { Replica } from '../replica/replica.ts'
import type { TrackerManifestStore } from '../replica/tracker-manifest-store.ts'
import type { SyncBarrier } from '../sync-barrier.ts'
import type { TrackerClient } from '../tracker/tracker-client.ts'
import { checkMirror, type MirrorCheck } from './check-mirror.ts'

/** `confirm` does not repeat a check of every size that passed within this time. */
const CHECK_TTL_MS = 60_000
/** Applies even if the stall timeout is infinite, so that a background check ends. */
const MAX_IDLE_MS = 60_000

interface MirrorVerifierContext {
  readonly tracker: TrackerClient
  readonly syncBarrier: SyncBarrier
  readonly manifests: TrackerManifestStore
  readonly fetch: typeof fetch
  readonly stallTimeoutMs: Milliseconds
}

/** Decides whether a mirror, together with the tracker, can serve a broadcast when no tab holds it. */
export class MirrorVerifier {
  readonly #context: MirrorVerifierContext
  readonly #passedAtMs = new WeakMap<PieceLayout, Milliseconds>()

  constructor(context: MirrorVerifierContext) {
    this.#context = context
  }

  async checkFiles(operation: Operation, check: MirrorCheck): Promise<void> {
    const { fetch, stallTimeoutMs } = this.#context
    await checkMirror(check, { fetch, timeoutMs: Math.min(stallTimeoutMs, MAX_IDLE_MS) }, operation.signal)
    if (check.coverage !== 'sample') this.#passedAtMs.set(check.layout, performance.now())
  }

  /** Resolves once the tracker has durably stored the record and the manifest, and the mirror has the files. */
  async confirm(operation: Operation, replica: Replica, coverage: MirrorCheck['coverage']): Promise<void> {
    const { tracker, syncBarrier } = this.#context
    const { record, body } = replica
    if (body.mirror === null) throw new TabcastError('mirror', `Broadcast ${record.id} has no mirror.`)
    await syncBarrier.waitUntilSynced(operation)
    if (!tracker.persistsRecords) {
      throw new TabcastError(
        'refused',
        `The tracker keeps records only in memory, so the mirror alone cannot keep broadcast ${record.id} readable. Give the tracker a data directory or Redis.`,
      )
    }
    await operation.wait(tracker.request('addStatements', { statements: [toBase64(record.signed)] }))
    const layout = await operation.wait(this.#ensureTrackerHasManifest(replica))
    const checkAgeMs = performance.now() - (this.#passedAtMs.get(layout) ?? Number.NEGATIVE_INFINITY)
    if (coverage === 'all-sizes' && checkAgeMs < CHECK_TTL_MS) return
    await this.checkFiles(operation, { url: body.mirror, payload: body, layout, coverage })
  }

  async #ensureTrackerHasManifest({ record, body, storage, isPublisher }: Replica): Promise<PieceLayout> {
    const { manifests } = this.#context
    // The tracker accepts a manifest only from the publisher's store.
    if (isPublisher) {
      await storage.load()
      const manifest = await storage.getManifest()
      if (manifest) await manifests.upload(record.id, manifest)
    }
    const pieces = await manifests.download(record.id, body.manifest)
    if (pieces)
      return storage.layout ?? new PieceLayout(body.manifest, decodeManifest(concatBytes(pieces), body))
    throw new TabcastError(
      'mirror',
      `The tracker lacks the manifest of broadcast ${record.id}, without which its mirror cannot be read. Reconnect the publisher to upload it.`,
    )
  }
}
