import type { ControlBatch } from '#protocol'
import {
  type Bytes,
  type ControlFrame,
  concatBytes,
  type DataFrame,
  decodeControlBatch,
  FRAGMENT_ALIGNMENT_BYTES,
  KiB,
  type LinkAck,
  type LinkPacket,
  MAX_CONTROL_BATCH_BYTES,
  MAX_PAYLOAD_BYTES,
  TokenBucket,
} from '#protocol'
import type { PiecePayload } from './link.ts'

/** One slow connection of a striped link can leave a few of the longest payloads incomplete. */
export const MAX_INCOMPLETE_BYTES = 4 * MAX_PAYLOAD_BYTES
const MAX_BUFFERED_CONTROL_BYTES = 4 * MAX_CONTROL_BATCH_BYTES
/** How far a payload may be ahead of the oldest incomplete one. `SendQueue` stays below half of this. */
const MAX_PAYLOAD_SEQUENCE_GAP = 65_536
/** Added to the size of each buffered frame, so that the number of small frames is bounded too. */
const ENTRY_OVERHEAD_BYTES = KiB
/** Several times what the fastest link needs for the smallest pieces. */
const CONTROL_RATE_LIMIT = { capacity: 30_000, tokensPerSecond: 10_000 }

export interface ReassemblerHandlers {
  onMessage(...message: ControlBatch[number]): void
  onFragment(frame: DataFrame, isFirst: boolean): void
  onPayload(payload: PiecePayload): void
}

interface IncompletePayload {
  readonly payload: PiecePayload
  /** One element per `FRAGMENT_ALIGNMENT_BYTES` of the payload: 1 if those bytes have arrived. */
  readonly receivedBlocks: Uint8Array
  missingBytes: number
}

/** Reassembles one peer's frames in bounded memory. They may arrive in any order, and more than once. */
export class FrameReassembler {
  readonly #handlers: ReassemblerHandlers
  readonly #rateLimit = new TokenBucket(CONTROL_RATE_LIMIT)

  readonly #incompletePayloads = new Map<number, IncompletePayload>()
  #incompleteBytes = 0
  /** The sequence numbers above `#nextPayloadSequence` whose payloads are complete. */
  readonly #completedSequences = new Set<number>()
  #nextPayloadSequence = 0
  #payloadBytes = 0

  readonly #outOfOrderControlFrames = new Map<number, ControlFrame>()
  #nextControlSequence = 0
  readonly #batchFragments: Bytes[] = []
  #bufferedControlBytes = 0

  constructor(handlers: ReassemblerHandlers) {
    this.#handlers = handlers
  }

  getAck(creditBytes: number): LinkAck {
    return {
      controlSequence: this.#nextControlSequence,
      payloadSequence: this.#nextPayloadSequence,
      payloadBytes: this.#payloadBytes,
      creditBytes,
    }
  }

  /** Returns `false` if `packet` violates the protocol or a limit. */
  accept({ control, data, isPing }: LinkPacket): boolean {
    if ((control || isPing || !data) && !this.#rateLimit.consume()) return false
    return (!control || this.#acceptControlFrame(control)) && (!data || this.#acceptDataFrame(data))
  }

  #acceptDataFrame(frame: DataFrame): boolean {
    const { sequence, id, piece, length, bytes } = frame
    if (sequence < this.#nextPayloadSequence || this.#completedSequences.has(sequence)) return true
    if (sequence > this.#nextPayloadSequence + MAX_PAYLOAD_SEQUENCE_GAP) return false
    let entry = this.#incompletePayloads.get(sequence)
    const isFirst = !entry
    if (!entry && bytes.length === length) {
      this.#payloadBytes += length
      this.#markComplete(sequence)
      this.#handlers.onFragment(frame, true)
      this.#handlers.onPayload({ id, piece, bytes })
      return true
    }
    if (!entry) {
      this.#incompleteBytes += length + ENTRY_OVERHEAD_BYTES
      if (this.#incompleteBytes > MAX_INCOMPLETE_BYTES) return false
      entry = {
        payload: { id, piece, bytes: new Uint8Array(length) },
        receivedBlocks: new Uint8Array(Math.ceil(length / FRAGMENT_ALIGNMENT_BYTES)),
        missingBytes: length,
      }
      this.#incompletePayloads.set(sequence, entry)
    }
    const { payload } = entry
    if (length !== payload.bytes.length || id !== payload.id || piece !== payload.piece) return false
    this.#payloadBytes += copyFragment(frame, entry)
    if (entry.missingBytes === 0) {
      this.#incompletePayloads.delete(sequence)
      this.#incompleteBytes -= length + ENTRY_OVERHEAD_BYTES
      this.#markComplete(sequence)
    }
    this.#handlers.onFragment(frame, isFirst)
    if (entry.missingBytes === 0) this.#handlers.onPayload(payload)
    return true
  }

  #markComplete(sequence: number): void {
    this.#completedSequences.add(sequence)
    while (this.#completedSequences.delete(this.#nextPayloadSequence)) this.#nextPayloadSequence++
  }

  #acceptControlFrame(frame: ControlFrame): boolean {
    const frames = this.#outOfOrderControlFrames
    if (frame.sequence < this.#nextControlSequence || frames.has(frame.sequence)) return true
    this.#bufferedControlBytes += frame.bytes.length + ENTRY_OVERHEAD_BYTES
    if (this.#bufferedControlBytes > MAX_BUFFERED_CONTROL_BYTES) return false
    // A view would retain the data frame of the same packet, which the receiver of the payload may also transfer.
    frames.set(frame.sequence, { ...frame, bytes: frame.bytes.slice() })
    for (
      let next = frames.get(this.#nextControlSequence);
      next;
      next = frames.get(this.#nextControlSequence)
    ) {
      frames.delete(this.#nextControlSequence++)
      this.#batchFragments.push(next.bytes)
      if (next.isLast && !this.#deliverBatch()) return false
    }
    return true
  }

  #deliverBatch(): boolean {
    const fragments = this.#batchFragments.splice(0)
    const encoded = concatBytes(fragments)
    this.#bufferedControlBytes -= encoded.length + fragments.length * ENTRY_OVERHEAD_BYTES
    const batch = decodeControlBatch(encoded)
    // One long message costs as much to decode as many short ones.
    if (!batch || !this.#rateLimit.consume(batch.length + encoded.length / KiB)) return false
    for (const [id, message] of batch) this.#handlers.onMessage(id, message)
    return true
  }
}

/** Copies a fragment into its payload, and returns how many of its bytes were missing. */
function copyFragment({ offset, bytes }: DataFrame, entry: IncompletePayload): number {
  const end = offset + bytes.length
  let newBytes = 0
  for (let start = offset; start < end; start += FRAGMENT_ALIGNMENT_BYTES) {
    const blockIndex = start / FRAGMENT_ALIGNMENT_BYTES
    if (!entry.receivedBlocks[blockIndex]) newBytes += Math.min(FRAGMENT_ALIGNMENT_BYTES, end - start)
    entry.receivedBlocks[blockIndex] = 1
  }
  entry.payload.bytes.set(bytes, offset)
  entry.missingBytes -= newBytes
  return newBytes
}
