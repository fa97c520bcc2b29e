import type { Codec } from '#pieces'
import { type BatchEntry, type BroadcastId, encodeBatch, type PieceIndex, type TabId } from '#protocol'
import type { Link } from '#transport'
import type { DeltaSender } from '../delta/delta-sender.ts'
import type { ReplicaStorage } from './replica-storage.ts'

interface BatchSenderContext {
  readonly id: BroadcastId
  readonly storage: ReplicaStorage
  /** `undefined` if the broadcast is not compressed. */
  readonly codec: Codec | undefined
  readonly deltas: DeltaSender
  readonly warn: (cause: unknown) => void
}

/** Loads, compresses and sends the batches of one broadcast. */
export class BatchSender {
  readonly #context: BatchSenderContext

  constructor(context: BatchSenderContext) {
    this.#context = context
  }

  /** Sends those of `pieces` that can be loaded. Resolves, with what was sent, once the network has taken it. */
  async sendBatch(link: Link, pieces: PieceIndex[], have: PieceIndex[]): Promise<BatchEntry[]> {
    const { id } = this.#context
    const loadedEntries = await Promise.all(pieces.map((piece) => this.#loadEntry(link.peer, piece)))
    // Started together, so that the codec makes one round trip to its worker.
    const entries = await Promise.all(
      loadedEntries.filter((entry) => entry !== undefined).map((entry) => this.#compressEntry(entry)),
    )
    const [first] = entries
    if (first)
      return (await link.send({
        id,
        piece: first.piece,
        bytes: encodeBatch({ entries, have }),
      }))
        ? entries
        : []
    if (have.length > 0) link.sendMessage(id, { type: 'have', pieces: have })
    return []
  }

  async #loadEntry(peer: TabId, piece: PieceIndex): Promise<BatchEntry | undefined> {
    const { storage, deltas, warn } = this.#context
    try {
      const delta = await deltas.getDelta(peer, piece)
      const source = delta ?? (await storage.getPiece(piece))
      return source && { piece, bytes: source.bytes, deflated: source.deflated, isDelta: delta !== undefined }
    } catch (error) {
      warn(error)
      return undefined
    }
  }

  async #compressEntry(entry: BatchEntry): Promise<BatchEntry> {
    const { codec } = this.#context
    return codec && !entry.isDelta ? codec.deflate(entry).catch(() => entry) : entry
  }
}
