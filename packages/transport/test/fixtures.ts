import { randomBytes } from 'node:crypto'
import { decodePacket } from '#protocol'
import { FrameReassembler } from '../src/frame-reassembler.ts'
import { SendQueue } from '../src/send-queue.ts'
import { UploadRateLimiter } from '../src/upload-rate-limiter.ts'

export const BROADCAST_ID = 'abcdefghijkl'
export const EMPTY_ACK = { controlSequence: 0, payloadSequence: 0, payloadBytes: 0, creditBytes: 0 }

export function createPayload(length, piece = 0) {
  return { id: BROADCAST_ID, piece, bytes: new Uint8Array(randomBytes(length)) }
}

export function createSendQueue(transport, rateLimiter = new UploadRateLimiter()) {
  return new SendQueue({
    rateLimiter,
    getTransports: () => [transport],
    getCreditBytes: () => Infinity,
    createAck: () => EMPTY_ACK,
  })
}

/** A `FrameReassembler` that takes encoded packets and records what it delivers. */
export function createReceiver() {
  const receiver = { messages: [], payloads: [], firstFragmentCount: 0 }
  const reassembler = new FrameReassembler({
    onMessage: (_id, message) => receiver.messages.push(message),
    onFragment: (_frame, isFirst) => (receiver.firstFragmentCount += Number(isFirst)),
    onPayload: (payload) => receiver.payloads.push(payload),
  })
  return Object.assign(receiver, {
    getAck: () => reassembler.getAck(0),
    accept(encoded) {
      const packet = decodePacket(encoded)
      return packet !== undefined && reassembler.accept(packet)
    },
  })
}
