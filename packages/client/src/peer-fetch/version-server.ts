import { type ByteRange, createFileResponse, getContentType } from '#http'
import type { Bytes, Milliseconds } from '#protocol'
import type { FileInfo } from '../api.ts'
import type { Broadcast } from '../broadcast.ts'
import { createLazyStream } from '../lazy-stream.ts'
import type { Mesh } from '../mesh.ts'
import { Operation, sleep } from '../operation.ts'

/** Requests wait this long in all for a version's manifest. It continues to load for later requests. */
const MANIFEST_TIMEOUT_MS = 1000
/** Without the tracker only the local store has the manifest. */
const OFFLINE_MANIFEST_TIMEOUT_MS = 200
/** After a read has failed, requests go to the network for this long. */
const FAILURE_BACKOFF_MS = 30_000

type FilesByPath = Map<string, FileInfo>

/** Answers HTTP requests from one version of a name, so that no response mixes two. */
export class VersionServer {
  readonly broadcastId: string
  readonly #mesh: Mesh
  readonly #broadcast: Broadcast
  readonly #baseUrl: string
  #files: FilesByPath | undefined
  /** Resolves when the manifest has loaded, has failed, or is overdue. */
  #manifestWait: Promise<unknown> | undefined
  #retryAtMs: Milliseconds = -Infinity

  constructor(mesh: Mesh, broadcast: Broadcast, baseUrl: string) {
    this.broadcastId = broadcast.id
    this.#mesh = mesh
    this.#broadcast = broadcast
    this.#baseUrl = baseUrl
  }

  /** Resolves once the first bytes are verified. If it rejects or has no response, the caller uses the network. */
  async respond(path: string, { method, headers, signal }: Request): Promise<Response | undefined> {
    if (performance.now() < this.#retryAtMs) return undefined
    this.#manifestWait ??= this.#waitForManifest()
    await new Operation(signal).wait(this.#manifestWait)
    const file = this.#files?.get(path)
    if (!file) return undefined
    return createFileResponse(
      { method, range: headers.get('Range') },
      {
        size: file.size,
        headers: { 'Content-Type': getContentType(file) },
        openRange: (range) => this.#openRange(path, range, signal),
      },
    )
  }

  async #waitForManifest(): Promise<void> {
    const timeoutMs = this.#mesh.state === 'online' ? MANIFEST_TIMEOUT_MS : OFFLINE_MANIFEST_TIMEOUT_MS
    const wait = new Operation()
    void this.#loadManifest().then(() => wait.end())
    if (!this.#broadcast.hasMirror) {
      this.#broadcast.status({ signal: wait.signal }).then(
        ({ holders }) => holders.every(({ pieces }) => pieces === 0) && wait.end(),
        () => {},
      )
    }
    await sleep(timeoutMs, wait.signal).catch(() => {})
    wait.end()
  }

  async #loadManifest(): Promise<void> {
    const broadcast = this.#broadcast
    try {
      broadcast.enableMirrorPacing(undefined)
      const files = await broadcast.files()
      const fileName = broadcast.kind === 'folder' ? '' : encodeURIComponent(files[0]?.path ?? '')
      broadcast.enableMirrorPacing(this.#baseUrl + fileName)
      this.#files = new Map(files.map((file) => [file.path, file]))
    } catch {
      this.#manifestWait = undefined
      this.#startBackoff()
    }
  }

  /** Reads the first chunk before it resolves: until then the network can still answer the entire request. */
  async #openRange(path: string, range: ByteRange, signal: AbortSignal): Promise<ReadableStream<Bytes>> {
    const stall = new AbortController()
    let hasStarted = false
    const reader = this.#broadcast
      .stream({
        ...range,
        path: this.#broadcast.kind === 'folder' ? path : undefined,
        signal: AbortSignal.any([signal, stall.signal]),
        onProgress: ({ waiting }) => waiting && !hasStarted && stall.abort(),
      })
      .getReader()
    const readChunk = () =>
      reader.read().catch((error) => {
        if (!signal.aborted) this.#startBackoff()
        throw error
      })
    let result = await readChunk()
    hasStarted = true
    return createLazyStream(
      async function* () {
        for (; !result.done; result = await readChunk()) yield result.value
      },
      () => void reader.cancel().catch(() => {}),
    )
  }

  #startBackoff(): void {
    this.#retryAtMs = performance.now() + FAILURE_BACKOFF_MS
  }
}
