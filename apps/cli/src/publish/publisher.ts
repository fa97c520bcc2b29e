import { isDeepStrictEqual } from 'node:util'
import { type Broadcast, type BroadcastOptions, formatBytes, type Mesh, TabcastError } from 'tabcast/node'
import { getStoreId } from '#protocol'
import { selectCurrentVersions, toJsonFields } from '../broadcasts.ts'
import { hasErrorCode, waitUntilOnline } from '../connection.ts'
import { formatExecutorLink, type RoomCredentials } from '../credentials.ts'
import { formatCount, printEvent, printWarning, withProgress } from '../terminal.ts'
import { DigestCache } from './digest-cache.ts'
import { SkipReporter } from './skip-reporter.ts'
import { SnapshotBuilder } from './snapshot.ts'
import type { SourceScan } from './source-scanner.ts'

export interface PublisherOptions extends Pick<BroadcastOptions, 'keepVersions' | 'mirror' | 'strategy'> {
  name: string
  /** If false, readers depend on the mirror alone, so `publish` fails unless the mirror and the tracker suffice. */
  serve: boolean
}

/** Publishes successive scans of one source under one name. */
export class SourcePublisher {
  readonly #mesh: Mesh
  readonly #options: PublisherOptions
  readonly #executorLink: string
  readonly #snapshotBuilder: SnapshotBuilder
  readonly #skipReporter = new SkipReporter()
  #lastPrintedId: string | undefined

  constructor(mesh: Mesh, credentials: RoomCredentials, options: PublisherOptions) {
    this.#mesh = mesh
    this.#options = options
    this.#executorLink = formatExecutorLink(credentials)
    this.#snapshotBuilder = new SnapshotBuilder(credentials.key, new DigestCache(mesh.roomId, options.name))
  }

  /** Resolves with the name's current version, rather than a new one, if that has the same content and is available. */
  async publish(scan: SourceScan, copyPaths?: Map<string, string>): Promise<Broadcast> {
    const { name, keepVersions, mirror, serve, strategy = 'mesh' } = this.#options
    const snapshot = await withProgress('hashing', name, (onProgress) =>
      this.#snapshotBuilder.build(scan, onProgress, copyPaths),
    )
    this.#skipReporter.report(scan, snapshot)
    // More likely a running build or an unmounted drive than a request to delete every follower's files.
    if (snapshot.files.length === 0) {
      throw new TabcastError('not-found', `${JSON.stringify(scan.sourcePath)} has no files to publish.`)
    }

    const meta = { digest: snapshot.digest, mirror }
    const current = await this.#findCurrentVersion(
      (version) => version.strategy === strategy && isDeepStrictEqual(version.meta, meta),
    )
    if (current && (current.id === this.#lastPrintedId || (await this.#isAvailable(current)))) {
      this.#printVersion('unchanged', current, snapshot.files.length)
      return current
    }
    const options = { name, meta, keepVersions, mirror, strategy, requireMirror: serve ? undefined : true }
    const broadcast = await withProgress('storing', name, (onProgress) =>
      this.#mesh.broadcast(snapshot.value, { ...options, onProgress }),
    )
    if (!serve) await broadcast.confirmMirror()
    this.#printVersion('published', broadcast, snapshot.files.length)
    return broadcast
  }

  /** A match in stored records may be stale, so it is confirmed with the tracker. A mismatch can be published offline. */
  async #findCurrentVersion(isMatch: (version: Broadcast) => boolean): Promise<Broadcast | undefined> {
    for (const mesh = this.#mesh; ; await waitUntilOnline(mesh)) {
      const versions = (await mesh.list()).filter(({ name }) => name === this.#options.name)
      const [current] = await selectCurrentVersions(mesh, versions)
      if (!current || !isMatch(current)) return undefined
      if (mesh.state === 'online') return current
    }
  }

  async #isAvailable(broadcast: Broadcast): Promise<boolean> {
    const { name, serve, mirror } = this.#options
    try {
      if (!serve) await broadcast.confirmMirror()
      else if (broadcast.publisher === getStoreId(this.#mesh.tabId)) await verifyStoredCopy(broadcast, name)
      else if (!(await broadcast.status()).holders.some(({ whole }) => whole)) return false
      else await withProgress('fetching', name, (onProgress) => broadcast.prefetch({ onProgress }))
      // The library checks the mirror only for a new version.
      if (serve && mirror !== undefined) warnIfMirrorFails(broadcast)
      return true
    } catch (error) {
      if (hasErrorCode(error, 'unavailable', 'tracker-unreachable', 'mirror', 'corrupt')) return false
      throw error
    }
  }

  /** Prints one line per version, and the link with the first only. */
  #printVersion(event: 'published' | 'unchanged', broadcast: Broadcast, fileCount: number): void {
    if (broadcast.id === this.#lastPrintedId) return
    const link = this.#executorLink
    const verb = event === 'published' ? 'Published' : 'Unchanged:'
    const summary = `${formatCount(fileCount, 'file')}, ${formatBytes(broadcast.size)}`
    printEvent(
      event,
      { ...toJsonFields(broadcast), files: fileCount, link },
      `${verb} ${broadcast.name} (${broadcast.id}): ${summary}.`,
      this.#lastPrintedId === undefined ? [`  ${link}`] : [],
    )
    this.#lastPrintedId = broadcast.id
  }
}

/** Reads the whole copy, which verifies each piece. Rejects with `'unavailable'` if a lost piece has no other source. */
async function verifyStoredCopy(broadcast: Broadcast, name: string): Promise<void> {
  const controller = new AbortController()
  await withProgress('hashing', name, (reportProgress) =>
    broadcast
      .stream({
        joined: true,
        signal: controller.signal,
        onProgress(progress) {
          reportProgress(progress)
          if (progress.waiting === undefined || progress.waiting === 'disk') return
          controller.abort(new TabcastError('unavailable', `The store lacks pieces of ${broadcast.id}.`))
        },
      })
      .pipeTo(new WritableStream()),
  )
}

function warnIfMirrorFails(broadcast: Broadcast): void {
  broadcast.confirmMirror().catch((error) => {
    if (hasErrorCode(error, 'mirror')) printWarning(error.code, error.message)
  })
}
