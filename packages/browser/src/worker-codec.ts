import { type Codec, type CodecBackend, createCodec, deflateBytes } from '#pieces'
import { KiB, TabcastError } from '#protocol'

// Up to these sizes a job takes about 1 ms, less than the round trip to a worker.
const INLINE_CHUNK_BYTES = 256 * KiB
const INLINE_DEFLATE_BYTES = 8 * KiB
/** Up to this size, a piece is deflated inline instead of waiting for the worker to start. */
const INLINE_DEFLATE_BYTES_DURING_STARTUP = 128 * KiB

const inlineBackend: CodecBackend = { deflateBytes }

/**
 * Creates a codec that runs long jobs in a worker. The worker is loaded on first use, so a tab that only reads may
 * never load it. If a content security policy forbids the worker, jobs run on the main thread.
 */
export function createWorkerCodec(): Codec {
  const lifetime = new AbortController()
  let backendPromise: Promise<CodecBackend> | undefined
  let startedBackend: CodecBackend | undefined

  function getBackend(): Promise<CodecBackend> {
    backendPromise ??= import('./worker-backend.ts')
      .then(({ startWorkerBackend }) => startWorkerBackend(lifetime.signal))
      .catch(() => inlineBackend)
      .then((backend) => (startedBackend = backend))
    return backendPromise
  }

  return createCodec(
    {
      chunkInWorker: async (job) =>
        (job.buffer.length <= INLINE_CHUNK_BYTES ? inlineBackend : await getBackend()).chunkInWorker?.(job),
      async deflateBytes(bytes) {
        if (bytes.length <= INLINE_DEFLATE_BYTES) return inlineBackend.deflateBytes(bytes)
        const worker = getBackend()
        const backend =
          bytes.length <= INLINE_DEFLATE_BYTES_DURING_STARTUP
            ? (startedBackend ?? inlineBackend)
            : await worker
        return backend.deflateBytes(bytes).catch(() => undefined)
      },
    },
    () => lifetime.abort(new TabcastError('closed', 'The mesh was closed while it was publishing.')),
  )
}
