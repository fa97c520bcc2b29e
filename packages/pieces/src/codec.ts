import type { Bytes, Piece } from '#protocol'
import type { ChunkJob, ChunkResult } from './chunker.ts'
import { deflateBytes, isCompressible } from './compression.ts'
import { OverloadDetector } from './overload-detector.ts'

/** The CPU-intensive part of publishing and uploading. */
export interface Codec extends Pick<CodecBackend, 'chunkInWorker'> {
  /**
   * Returns `piece` deflated. Returns it unchanged if it is already deflated, if the saving is too small, or if
   * the saving is under `MIN_SAVING_UNDER_LOAD` while the links send faster than the backend deflates.
   */
  deflate<Data extends Pick<Piece, 'bytes' | 'deflated'>>(piece: Data): Promise<Data>
  close(): void
}

/** The operations of a codec that may run on another thread. */
export interface CodecBackend {
  /** Transfers the job's buffers, unless it resolves with `undefined`: then the caller runs the job itself. */
  chunkInWorker?(job: ChunkJob): Promise<ChunkResult | undefined>
  deflateBytes(bytes: Bytes): Promise<Bytes | undefined>
}

/** Data that compresses less than this is also the slowest to deflate: several times slower than a LAN. */
const MIN_SAVING_UNDER_LOAD = 0.5

export function createCodec(backend: CodecBackend, close: () => void): Codec {
  const incompressibleBuffers = new WeakSet<Bytes>()
  const overloadDetector = new OverloadDetector()
  let lastSaving = 1
  return {
    chunkInWorker: backend.chunkInWorker,
    async deflate(piece) {
      if (overloadDetector.isOverloaded && lastSaving < MIN_SAVING_UNDER_LOAD) return piece
      if (incompressibleBuffers.has(piece.bytes) || !isCompressible(piece)) return piece
      const bytes = await overloadDetector.run(piece.bytes.length, () => backend.deflateBytes(piece.bytes))
      lastSaving = 1 - (bytes ?? piece.bytes).length / piece.bytes.length
      if (bytes) return { ...piece, bytes, deflated: true }
      incompressibleBuffers.add(piece.bytes)
      return piece
    },
    close,
  }
}

/** Runs on the calling thread. */
export const inlineCodec: Codec = /* @__PURE__ */ createCodec({ deflateBytes }, () => {})
