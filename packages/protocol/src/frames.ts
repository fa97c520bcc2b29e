/** The packets of a link, which are the same on every route. docs/formats.md has the byte layout. */
import { fromBase64, toBase64 } from './bytes.ts'
import type { BroadcastId } from './ids.ts'
import { LIMITS } from './limits.ts'
import type { PieceIndex } from './piece.ts'
import { type Bytes, KiB, MiB } from './units.ts'

/** The maximum data-channel message size of Chromium and libdatachannel. */
export const MAX_PACKET_BYTES = 256 * KiB
export const MAX_CONTROL_FRAME_BYTES = 8 * KiB
/** Fits the longest peer message, which lists every piece of a broadcast. */
export const MAX_CONTROL_BATCH_BYTES = 2 * MiB
/** The longest piece, and the header of its batch. */
export const MAX_PAYLOAD_BYTES = LIMITS.pieceBytes + 4 * KiB
/** Payloads are fragmented at multiples of this, so that a receiver can deduplicate overlapping fragments. */
export const FRAGMENT_ALIGNMENT_BYTES = KiB
export const UNLIMITED_CREDIT = 2 ** 32 - 1

/** What the sender of a packet has received. Every field is cumulative, so packets may be lost or reordered. */
export interface LinkAck {
  /** All control frames with a lower sequence number have arrived. */
  readonly controlSequence: number
  /** All payloads with a lower sequence number are complete. */
  readonly payloadSequence: number
  /** The distinct payload bytes that have arrived, those of incomplete payloads included. */
  readonly payloadBytes: number
  /** The total payload bytes that the other side may relay while ICE runs. */
  readonly creditBytes: number
}

/** A fragment of an encoded `ControlBatch`. */
export interface ControlFrame {
  readonly sequence: number
  readonly isLast: boolean
  readonly bytes: Bytes
}

/** A fragment of a payload. It is self-describing, so the fragments of one payload may take different routes. */
export interface DataFrame {
  /** The sequence number of the payload. */
  readonly sequence: number
  readonly id: BroadcastId
  readonly piece: PieceIndex
  /** The length of the complete payload. */
  readonly length: number
  readonly offset: number
  readonly bytes: Bytes
}

/** One data-channel message. Without a frame, it is a ping or the pong that answers one. */
export interface LinkPacket {
  readonly ack: LinkAck
  readonly isPing?: boolean
  readonly control?: ControlFrame
  readonly data?: DataFrame
}

const FLAGS = { ping: 1, control: 2, lastControl: 4, data: 8 } as const
const PACKET_HEADER_BYTES = 21
const CONTROL_HEADER_BYTES = 6
const DATA_HEADER_BYTES = 25
const BROADCAST_ID_OFFSET = 16
/** The most that headers add to the frames of a packet. */
export const PACKET_OVERHEAD_BYTES = PACKET_HEADER_BYTES + CONTROL_HEADER_BYTES + DATA_HEADER_BYTES

function computeFlags({ isPing, control, data }: LinkPacket): number {
  return (
    (isPing ? FLAGS.ping : 0) |
    (control ? FLAGS.control : 0) |
    (control?.isLast ? FLAGS.lastControl : 0) |
    (data ? FLAGS.data : 0)
  )
}

export function encodePacket(packet: LinkPacket): Bytes {
  const { ack, control, data } = packet
  const dataStart = PACKET_HEADER_BYTES + (control ? CONTROL_HEADER_BYTES + control.bytes.length : 0)
  const encoded = new Uint8Array(dataStart + (data ? DATA_HEADER_BYTES + data.bytes.length : 0))
  const view = new DataView(encoded.buffer)
  view.setUint8(0, computeFlags(packet))
  view.setUint32(1, ack.controlSequence)
  view.setUint32(5, ack.payloadSequence)
  view.setFloat64(9, ack.payloadBytes)
  view.setUint32(17, ack.creditBytes)
  if (control) {
    view.setUint32(PACKET_HEADER_BYTES, control.sequence)
    view.setUint16(PACKET_HEADER_BYTES + 4, control.bytes.length)
    encoded.set(control.bytes, PACKET_HEADER_BYTES + CONTROL_HEADER_BYTES)
  }
  if (data) {
    view.setUint32(dataStart, data.sequence)
    view.setUint32(dataStart + 4, data.piece)
    view.setUint32(dataStart + 8, data.length)
    view.setUint32(dataStart + 12, data.offset)
    encoded.set(fromBase64(data.id), dataStart + BROADCAST_ID_OFFSET)
    encoded.set(data.bytes, dataStart + DATA_HEADER_BYTES)
  }
  return encoded
}

/** Returns `undefined` if `encoded` is malformed. The `bytes` of each frame are a view of `encoded`. */
export function decodePacket(encoded: Bytes): LinkPacket | undefined {
  if (encoded.length < PACKET_HEADER_BYTES || encoded.length > MAX_PACKET_BYTES) return undefined
  const view = new DataView(encoded.buffer, encoded.byteOffset)
  const flags = view.getUint8(0)
  const ack = {
    controlSequence: view.getUint32(1),
    payloadSequence: view.getUint32(5),
    payloadBytes: view.getFloat64(9),
    creditBytes: view.getUint32(17),
  }
  let body = encoded.subarray(PACKET_HEADER_BYTES)
  const control = flags & FLAGS.control ? decodeControlFrame(body, flags) : undefined
  if (control) body = body.subarray(CONTROL_HEADER_BYTES + control.bytes.length)
  const data = flags & FLAGS.data ? decodeDataFrame(body) : undefined
  const packet = { ack, isPing: (flags & FLAGS.ping) !== 0, control, data }
  // The flags differ if one is unknown, or if a frame that they declare is malformed.
  const isValid = computeFlags(packet) === flags && (data || body.length === 0)
  return isValid && Number.isSafeInteger(ack.payloadBytes) ? packet : undefined
}

function decodeControlFrame(body: Bytes, flags: number): ControlFrame | undefined {
  if (body.length <= CONTROL_HEADER_BYTES) return undefined
  const view = new DataView(body.buffer, body.byteOffset)
  const length = view.getUint16(4)
  const bytes = body.subarray(CONTROL_HEADER_BYTES, CONTROL_HEADER_BYTES + length)
  if (length === 0 || length > MAX_CONTROL_FRAME_BYTES || bytes.length < length) return undefined
  return { sequence: view.getUint32(0), isLast: (flags & FLAGS.lastControl) !== 0, bytes }
}

function decodeDataFrame(body: Bytes): DataFrame | undefined {
  if (body.length <= DATA_HEADER_BYTES) return undefined
  const view = new DataView(body.buffer, body.byteOffset)
  const piece = view.getUint32(4)
  const length = view.getUint32(8)
  const offset = view.getUint32(12)
  const bytes = body.subarray(DATA_HEADER_BYTES)
  const end = offset + bytes.length
  const isAligned =
    offset % FRAGMENT_ALIGNMENT_BYTES === 0 && (end === length || end % FRAGMENT_ALIGNMENT_BYTES === 0)
  if (piece >= LIMITS.pieces || length > MAX_PAYLOAD_BYTES || end > length || !isAligned) return undefined
  const id = toBase64(body.subarray(BROADCAST_ID_OFFSET, DATA_HEADER_BYTES))
  return {
    sequence: view.getUint32(0),
    id,
    piece,
    length,
    offset,
    bytes,
  }
}
