/** The entry point of the worker that `startWorkerBackend` starts. */
import { expose, transfer } from 'comlink'
import { type ChunkJob, chunkBuffer, deflateBytes } from '#pieces'
import type { Bytes } from '#protocol'

const workerApi = {
  async chunkBuffer(job: ChunkJob) {
    const result = await chunkBuffer(job)
    return transfer(result, [result.remainder.buffer, ...result.pieces.map((piece) => piece.bytes.buffer)])
  },
  async deflateAll(inputs: Bytes[]) {
    const outputs = await Promise.all(inputs.map(deflateBytes))
    return transfer(
      outputs,
      outputs.flatMap((output) => output?.buffer ?? []),
    )
  },
}

export type CodecWorkerApi = typeof workerApi

expose(workerApi)
postMessage('ready')
