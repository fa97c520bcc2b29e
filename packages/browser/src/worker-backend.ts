import { transfer, wrap } from 'comlink'
import type { CodecBackend } from '#pieces'
import type { Bytes } from '#protocol'
import type { CodecWorkerApi } from './codec-worker.ts'
// Inlined, because a worker script must have the page's origin and this library may be served from another.
import CodecWorker from './codec-worker.ts?worker&inline'

const START_TIMEOUT_MS = 10_000

/** Starts a worker that runs until `signal` aborts. Rejects if the page is not allowed to start one. */
export async function startWorkerBackend(signal: AbortSignal): Promise<CodecBackend> {
  signal.throwIfAborted()
  const worker = new CodecWorker({ name: 'tabcast' })
  const pendingRejects = new Set<(reason: unknown) => void>()
  const terminateWorker = (reason: unknown) => {
    worker.terminate()
    for (const reject of pendingRejects) reject(reason)
  }
  signal.addEventListener('abort', () => terminateWorker(signal.reason))

  /** A terminated worker never responds, so its pending calls are rejected here. */
  function rejectOnTermination<Result>(response: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted()
      pendingRejects.add(reject)
      response.then(resolve, reject).finally(() => pendingRejects.delete(reject))
    })
  }

  const timer = setTimeout(terminateWorker, START_TIMEOUT_MS)
  worker.onerror = terminateWorker
  await rejectOnTermination(
    new Promise((resolve) => worker.addEventListener('message', resolve, { once: true })),
  ).finally(() => {
    clearTimeout(timer)
    worker.onerror = null
  })

  const remote = wrap<CodecWorkerApi>(worker)
  /** The pieces that are submitted in one microtask, normally those of one batch, share a round trip. */
  let group: { inputs: Bytes[]; outputs: Promise<(Bytes | undefined)[]> } | undefined
  function startGroup(): NonNullable<typeof group> {
    const inputs: Bytes[] = []
    const outputs = Promise.resolve().then(() => {
      group = undefined
      return rejectOnTermination(
        remote.deflateAll(
          transfer(
            inputs,
            inputs.map((input) => input.buffer),
          ),
        ),
      )
    })
    return { inputs, outputs }
  }

  return {
    chunkInWorker: (job) =>
      rejectOnTermination(remote.chunkBuffer(transfer(job, [job.remainder.buffer, job.buffer.buffer]))),
    async deflateBytes(bytes) {
      group ??= startGroup()
      const index = group.inputs.push(bytes.slice()) - 1
      return (await group.outputs)[index]
    },
  }
}
