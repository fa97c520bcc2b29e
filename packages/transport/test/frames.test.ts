import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import {
  encodeControlBatch,
  encodePacket,
  KiB,
  LIMITS,
  MAX_CONTROL_FRAME_BYTES,
  MAX_PACKET_BYTES,
  MAX_PAYLOAD_BYTES,
  MiB,
  PACKET_OVERHEAD_BYTES,
  toBase64,
} from '#protocol'
import { MAX_INCOMPLETE_BYTES } from '../src/frame-reassembler.ts'
import { createPayload, createReceiver, createSendQueue, EMPTY_ACK, BROADCAST_ID as id } from './fixtures.ts'

const MAX_FRAME_BYTES = MAX_PACKET_BYTES - PACKET_OVERHEAD_BYTES

const encodeData = (fields) =>
  encodePacket({
    ack: EMPTY_ACK,
    data: { ...createPayload(KiB), sequence: 0, length: 2 * KiB, offset: 0, ...fields },
  })
const encodeControl = (sequence, bytes, isLast = true) =>
  encodePacket({ ack: EMPTY_ACK, control: { sequence, isLast, bytes } })

function createSender(capacity = MAX_FRAME_BYTES) {
  const packets = []
  const transport = {
    capacity,
    hasBacklog: false,
    getSendCapacity: () => transport.capacity,
    send: (_channel, packet) => packets.push(packet),
  }
  return { packets, transport, queue: createSendQueue(transport) }
}

test('messages and payloads arrive once, however packets are lost, reordered and retransmitted', async () => {
  const lengths = fc.array(fc.integer({ min: 1, max: 6 * KiB }), { maxLength: 6 })
  const capacity = fc.integer({ min: KiB, max: 8 * KiB })
  const property = fc.property(
    lengths,
    capacity,
    capacity,
    fc.gen(),
    async (lengths, first, second, generate) => {
      const { queue, packets, transport } = createSender(first)
      const payloads = lengths.map(createPayload)
      const messages = payloads.map(({ piece }) => ({ type: 'have', pieces: [piece] }))
      for (const payload of payloads) {
        queue.sendMessage(id, messages[payload.piece])
        expect(await queue.send(payload)).toBe(true)
      }
      const receiver = createReceiver()
      expect(generate(fc.shuffledSubarray, [...packets]).every(receiver.accept)).toBe(true)
      expect(queue.acknowledge(receiver.getAck())).toBe(true)
      const latePackets = generate(fc.shuffledSubarray, packets.splice(0))
      transport.capacity = second
      queue.retransmit()
      packets.push(...latePackets)
      expect(
        generate(fc.shuffledSubarray, packets, { minLength: packets.length }).every(receiver.accept),
      ).toBe(true)

      const encodePayload = ({ bytes, ...fields }) => ({ ...fields, bytes: toBase64(bytes) })
      expect(receiver.messages).toEqual(messages)
      expect(receiver.payloads.toSorted((a, b) => a.piece - b.piece).map(encodePayload)).toEqual(
        payloads.map(encodePayload),
      )
      expect(receiver.firstFragmentCount).toBe(payloads.length)
      expect(receiver.getAck().payloadBytes).toBe(queue.sentBytes)
    },
  )
  await fc.assert(property, { seed: 6, numRuns: 300 })
})

test('a payload that fits is one packet, shared with pending messages, and is delivered without a copy', () => {
  const { queue, packets } = createSender()
  queue.sendMessage(id, { type: 'bye' })
  queue.send(createPayload(250_000))
  expect(packets).toHaveLength(1)
  const receiver = createReceiver()
  receiver.accept(packets[0])
  expect(receiver.messages).toHaveLength(1)
  expect(receiver.payloads[0].bytes.buffer === packets[0].buffer).toBe(true)
})

test('a message does not share a packet that would wait in the data channel', () => {
  const { queue, packets, transport } = createSender()
  transport.hasBacklog = true
  queue.sendMessage(id, { type: 'bye' })
  queue.send(createPayload(KiB))
  expect(packets).toHaveLength(2)
})

test('messages sent in one task share a packet', async () => {
  const { queue, packets } = createSender()
  for (let piece = 0; piece < 20; piece++) queue.sendMessage(id, { type: 'have', pieces: [piece] })
  await Promise.resolve()
  expect(packets).toHaveLength(1)
})

test('several messages that each list every piece of the largest broadcast are delivered', async () => {
  const { queue, packets } = createSender()
  const pieces = Array.from({ length: LIMITS.pieces }, (_, piece) => piece)
  for (let count = 0; count < 2; count++) queue.sendMessage(id, { type: 'have', pieces })
  await Promise.resolve()
  const receiver = createReceiver()
  expect(packets.every(receiver.accept)).toBe(true)
  expect(receiver.messages.map((message) => message.pieces.length)).toEqual([LIMITS.pieces, LIMITS.pieces])
})

test('a sender stops at its retention limit, and continues after an acknowledgement', () => {
  const { queue } = createSender()
  const payload = createPayload(MiB)
  for (let count = 0; count < 40; count++) queue.send(payload)
  expect(queue.sentBytes).toBe(32 * MiB)
  expect(queue.acknowledge({ ...EMPTY_ACK, payloadBytes: 33 * MiB })).toBe(false)
  queue.acknowledge({ ...EMPTY_ACK, payloadSequence: 32, payloadBytes: 32 * MiB })
  queue.flush()
  expect(queue.sentBytes).toBe(40 * MiB)
})

test.each([
  ['a payload over the limit', [encodeData({ length: MAX_PAYLOAD_BYTES + 1 })]],
  ['a fragment past the end of its payload', [encodeData({ offset: 2 * KiB })]],
  ['an unaligned fragment', [encodeData({ offset: 1 })]],
  ['a payload that changes its length', [encodeData({}), encodeData({ length: 9 * KiB, offset: 8 * KiB })]],
  ['a payload that changes its piece index', [encodeData({}), encodeData({ piece: 1, offset: KiB })]],
  ['a payload far ahead of the others', [encodeData({ sequence: 100_000 })]],
  ['an oversized packet', [encodeData({ length: MiB, bytes: new Uint8Array(MAX_PACKET_BYTES) })]],
  ['a message of an unknown type', [encodeControl(0, encodeControlBatch([[id, { type: 'format-disk' }]]))]],
])('%s is rejected', (_name, packets) => {
  const receiver = createReceiver()
  expect(packets.findIndex((packet) => !receiver.accept(packet))).toBe(packets.length - 1)
})

const BYE_BATCH = encodeControlBatch(Array(300).fill([id, { type: 'bye' }]))
const FULL_CONTROL_FRAME = new Uint8Array(MAX_CONTROL_FRAME_BYTES)
const FRAGMENT = createPayload(KiB)

test.each([
  [
    'long incomplete payloads',
    (sequence) => encodeData({ sequence, length: MiB }),
    MAX_INCOMPLETE_BYTES / MiB,
  ],
  [
    'short incomplete payloads',
    (sequence) =>
      encodePacket({ ack: EMPTY_ACK, data: { ...FRAGMENT, sequence, length: KiB + 1, offset: 0 } }),
    MAX_INCOMPLETE_BYTES / KiB,
  ],
  ['fragments of an endless message', (sequence) => encodeControl(sequence, FULL_CONTROL_FRAME, false), 1024],
  ['control frames after a gap', (sequence) => encodeControl(sequence + 1, Uint8Array.of(0)), 8192],
  ['messages', (sequence) => encodeControl(sequence, BYE_BATCH), 660],
])('a flood of %s is rejected', (_name, createPacket, maxPacketCount) => {
  const receiver = createReceiver()
  let packetCount = 0
  while (packetCount <= maxPacketCount && receiver.accept(createPacket(packetCount))) packetCount++
  expect(packetCount).toBeGreaterThan(1)
  expect(packetCount).toBeLessThanOrEqual(maxPacketCount)
})
