import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import {
  addRelayTag,
  ConnectionSignalSchema,
  createRoom,
  decodeMessagePack,
  decodePacket,
  deriveKeyring,
  encodeControlBatch,
  encodeMessagePack,
  encodePacket,
  KiB,
} from '#protocol'
import {
  FUZZ_TEST_OPTIONS,
  generateMalformedMessages,
  getFuzzParameters,
  mutateBytes,
} from '../../protocol/test/fuzzing.ts'
import { decryptHandshake } from '../src/handshake.ts'
import { Relay } from '../src/relay.ts'
import { EMPTY_ACK as ack, BROADCAST_ID, createPayload, createReceiver, createSendQueue } from './fixtures.ts'

const doNothing = () => {}

test('a corrupted packet is rejected, or decodes to exactly its bytes', FUZZ_TEST_OPTIONS, async () => {
  const data = { ...createPayload(0), sequence: 0, length: KiB + 2, offset: KiB, bytes: Uint8Array.of(1, 2) }
  const batch = encodeControlBatch([[BROADCAST_ID, { type: 'have', pieces: [1, 2] }]])
  const validPackets = [
    { ack, isPing: true },
    { ack, data },
    { ack, data: { ...data, offset: 0, bytes: new Uint8Array(KiB) } },
    { ack, control: { sequence: 0, isLast: true, bytes: batch }, data },
    { ack, control: { sequence: 1, isLast: false, bytes: Uint8Array.of(0x90) } },
  ].map(encodePacket)
  const withChangedByte = fc
    .tuple(fc.constantFrom(...validPackets), fc.nat(100), fc.nat(255))
    .map(([packet, index, byte]) => packet.with(index % packet.length, byte))
  const packets = fc.array(
    fc.oneof(fc.constantFrom(...validPackets), withChangedByte, mutateBytes(...validPackets)),
  )
  const property = fc.property(packets, (packets) => {
    const receiver = createReceiver()
    const queue = createSendQueue({ getSendCapacity: () => KiB, send: doNothing })
    queue.send(createPayload(2 * KiB))
    for (const encoded of packets) {
      const packet = decodePacket(encoded)
      const isAccepted = receiver.accept(encoded)
      if (!packet) expect(isAccepted).toBe(false)
      else expect(Buffer.compare(encodePacket(packet), encoded)).toBe(0)
      if (packet && queue.acknowledge(packet.ack)) queue.retransmit()
    }
    expect(queue.sentBytes).toBe(2 * KiB)
  })
  await fc.assert(property, getFuzzParameters(300))
})

test("no relay message corrupts the window that a tab's links share", FUZZ_TEST_OPTIONS, async () => {
  const offset = fc.oneof(fc.constantFrom(0, 0, 3, 10), fc.double())
  const message = fc
    .tuple(offset, offset, fc.uint8Array({ minLength: 4, maxLength: 7 }))
    .map(([start, ackOffset, rest]) => {
      const bytes = Buffer.concat([Buffer.alloc(16), rest])
      bytes.writeDoubleBE(start, 0)
      bytes.writeDoubleBE(ackOffset, 8)
      return bytes
    })
  const property = fc.property(fc.array(fc.oneof(message, fc.uint8Array())), (messages) => {
    const tabWindow = { unacknowledgedBytes: 0 }
    const relay = new Relay({
      cipher: { encrypt: (_type, bytes) => bytes, decrypt: (_type, bytes) => bytes },
      tabWindow,
      sendToTracker: doNothing,
      onPacket: doNothing,
      onDrain: doNothing,
      onLoss: doNothing,
    })
    relay.send('data', new Uint8Array(10))
    for (const bytes of messages) relay.receive(addRelayTag('link', bytes))
    expect(tabWindow.unacknowledgedBytes).toBeGreaterThanOrEqual(0)
    relay.close()
    expect(tabWindow.unacknowledgedBytes).toBe(0)
  })
  await fc.assert(property, getFuzzParameters(200))
})

test('a handshake signal is rejected or well formed', FUZZ_TEST_OPTIONS, async () => {
  const keyring = deriveKeyring(createRoom().executorKey)
  const key = new Uint8Array(32)
  const sessionIds = { fromSessionId: 1, toSessionId: 0 }
  const validSignals = [
    { type: 'open', ...sessionIds, certificate: { exchangeKey: key, storeKey: key, signature: key } },
    { type: 'close', ...sessionIds },
  ]
  const encrypt = (plaintext) => keyring.encrypt('signal a b', plaintext)
  const ciphertexts = fc.oneof(fc.uint8Array(), generateMalformedMessages(validSignals).map(encrypt))
  const property = fc.property(ciphertexts, (ciphertext) => {
    const signal = decryptHandshake({ self: 'b', keyring }, 'a', ciphertext)
    if (!signal) return
    expect([signal.fromSessionId, signal.toSessionId].every(Number.isSafeInteger)).toBe(true)
    for (const field of Object.values(signal.certificate ?? {})) expect(field).toBeInstanceOf(Uint8Array)
  })
  await fc.assert(property, getFuzzParameters(200))
})

test(
  'a connection signal is rejected, or is well formed and describes no media',
  FUZZ_TEST_OPTIONS,
  async () => {
    const offer = { type: 'offer', connectionId: 0, sdp: 'm=application 9', candidates: ['candidate:1'] }
    const validSignals = [offer, { type: 'candidate', connectionId: 0, candidate: 'candidate:1' }]
    const withVideo = encodeMessagePack({ ...offer, sdp: 'm=application 9\r\nm=video 9' })
    expect(decodeMessagePack(ConnectionSignalSchema, withVideo)).toBeUndefined()
    const property = fc.property(generateMalformedMessages(validSignals), (plaintext) => {
      const signal = decodeMessagePack(ConnectionSignalSchema, plaintext)
      if (!signal) return
      expect(Number.isSafeInteger(signal.connectionId)).toBe(true)
      expect(signal.sdp || 'm=application').toMatch(/^m=application/m)
      for (const candidate of signal.candidates ?? [signal.candidate])
        expect(candidate).toMatch(/^candidate:.+$/)
    })
    await fc.assert(property, getFuzzParameters(200))
  },
)
