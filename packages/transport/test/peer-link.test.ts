/** Route changes on a fake clock. The system tests cover the same cases with browsers and a firewall. */
import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { KiB, MiB, toBase64 } from '#protocol'
import { TIMEOUTS_MS } from '../src/link-timeouts.ts'
import { BROADCAST_ID, createPayload } from './fixtures.ts'
import { advanceClock, createLinkedTabs, createMockSignaling } from './mock-signaling.ts'
import { createMockWebRtc, EXHAUSTED_WEBRTC } from './mock-webrtc.ts'

vi.mock('../../protocol/src/crypto/native.ts', () => import('./mock-crypto.ts'))

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

/** Sends one message and one payload per length, and returns a function that asserts that each arrived once. */
function sendPayloads(link, receiver, lengths) {
  const payloads = lengths.map((length, piece) => createPayload(length, piece))
  const messages = payloads.map(({ piece }) => ({ type: 'have', pieces: [piece] }))
  for (const payload of payloads) {
    link.sendMessage(BROADCAST_ID, messages[payload.piece])
    link.send(payload)
  }
  const encodeAll = (list) => list.toSorted((a, b) => a.piece - b.piece).map(({ bytes }) => toBase64(bytes))
  return () => {
    expect(receiver.messages).toEqual(messages)
    expect(receiver.payloads.length).toBe(payloads.length)
    expect(encodeAll(receiver.payloads).join() === encodeAll(payloads).join()).toBe(true)
  }
}

test.each([
  ['has no RTCPeerConnection', {}],
  ['cannot create a peer connection', EXHAUSTED_WEBRTC],
])('a tab that %s uses the relay without a timeout, on either side', async (_name, wrtc) => {
  const tracker = createMockSignaling(createMockWebRtc())
  const [a, b, c] = [tracker.addTab(), tracker.addTab(wrtc), tracker.addTab()]
  a.transport.dial(b.self)
  b.transport.dial(c.self)
  await advanceClock(500)
  expect([a.states, c.states]).toEqual(Array(2).fill(['connecting', 'relayed']))
  const expectDelivered = sendPayloads(a.links.get(b.self), b, [MiB, 1, 40 * KiB])
  await advanceClock(500)
  expectDelivered()
})

test('128 KiB arrive while ICE runs, and bulk data after it times out', async () => {
  const { a, b, link } = await createLinkedTabs(createMockWebRtc({ connectMs: Infinity }), 10)
  const expectDelivered = sendPayloads(link, b, [KiB, 64 * KiB, 64 * KiB, MiB])
  await advanceClock(20)
  expect(b.payloads).toHaveLength(3)
  await advanceClock(2000)
  expect([a.states, b.payloads.length]).toEqual([['connecting'], 3])
  await advanceClock(2000)
  expect([a.states, b.states]).toEqual(Array(2).fill(['connecting', 'relayed']))
  expectDelivered()
})

test('five peers relay a bounded total to one reader, and the rest on the direct route', async () => {
  const tracker = createMockSignaling(createMockWebRtc({ connectMs: 1000 }))
  const reader = tracker.addTab()
  const peers = Array.from({ length: 5 }, () => tracker.addTab())
  for (const peer of peers) reader.transport.dial(peer.self)
  await advanceClock(10)
  for (const peer of peers) peer.links.get(reader.self).send(createPayload(MiB))
  await advanceClock(2000)
  expect(reader.payloads).toHaveLength(5)
  expect(tracker.getRelayedBytes()).toBeLessThan(300 * KiB)
})

test('what the tracker loses while ICE runs is retransmitted on the direct route', async () => {
  const { tracker, b, link } = await createLinkedTabs(createMockWebRtc({ connectMs: 1000 }), 900)
  tracker.shouldDrop = () => true
  const expectDelivered = sendPayloads(link, b, [KiB, MiB])
  await advanceClock(2500)
  expectDelivered()
})

test.each([2, 7, 'last'])(
  'a relayed packet that the tracker loses is retransmitted: %s',
  async (lostIndex) => {
    const { tracker, a, b, link } = await createLinkedTabs()
    let packetCount = 0
    tracker.shouldDrop = ({ from }) =>
      from === a.self && ++packetCount === (lostIndex === 'last' ? 1 : lostIndex)
    const expectDelivered = sendPayloads(link, b, lostIndex === 'last' ? [KiB] : [MiB, KiB])
    await advanceClock(2000)
    expectDelivered()
    expect(a.states).toEqual(['connecting', 'relayed'])
  },
)

test.each([
  ['drops large datagrams', 1232],
  ['drops everything', 0],
])(
  'a direct route that %s is replaced by the relay within 6 s, losing nothing',
  async (_name, maxMessageBytes) => {
    const wrtc = createMockWebRtc()
    const { a, b, link } = await createLinkedTabs(wrtc, 10_000)
    wrtc.path.maxMessageBytes = maxMessageBytes
    const expectDelivered = sendPayloads(link, b, [200 * KiB, 10, MiB])
    await advanceClock(6000)
    expect([a.states, b.states]).toEqual(Array(2).fill(['connecting', 'direct', 'relayed']))
    expectDelivered()

    wrtc.path.maxMessageBytes = Infinity
    await advanceClock(TIMEOUTS_MS.retryDirect)
    expect([a.states.at(-1), b.states.at(-1)]).toEqual(['direct', 'direct'])
  },
)

test('a peer connection that fails is replaced by the relay at once', async () => {
  const wrtc = createMockWebRtc()
  const { a, b, link } = await createLinkedTabs(wrtc)
  wrtc.path.maxMessageBytes = 0
  const expectDelivered = sendPayloads(link, b, [MiB])
  wrtc.connections[0].channels[1].onclose()
  await advanceClock(200)
  expect([a.states, b.states]).toEqual(Array(2).fill(['connecting', 'direct', 'relayed']))
  expectDelivered()
})

test('a peer that is busy for 20 s keeps its direct route', async () => {
  const wrtc = createMockWebRtc()
  const { tracker, a, b, link } = await createLinkedTabs(wrtc)
  const delayedMessages = []
  tracker.shouldDrop = (message) => delayedMessages.push(message)
  wrtc.path.isPaused = true
  const expectDelivered = sendPayloads(link, b, [MiB])
  await advanceClock(20_000)
  expect(a.signaling.checkConnection).toHaveBeenCalled()

  tracker.shouldDrop = () => false
  wrtc.path.isPaused = false
  for (const message of delayedMessages) tracker.deliver(message)
  await advanceClock(10_000)
  expect([a.states, b.states]).toEqual(Array(2).fill(['connecting', 'direct']))
  expectDelivered()
})

test('a quiet link stays open until the idle timeout, and one to a frozen peer does not', async () => {
  const [quiet, frozen] = [await createLinkedTabs(), await createLinkedTabs()]
  frozen.tracker.shouldDrop = () => true
  await advanceClock(TIMEOUTS_MS.silent + 1000)
  expect([quiet.a.links.size, frozen.a.links.size]).toEqual([1, 0])
  expect(quiet.a.signaling.checkConnection).not.toHaveBeenCalled()
  await advanceClock(TIMEOUTS_MS.idle)
  expect(quiet.a.links.size).toBe(0)
  expect(vi.getTimerCount()).toBe(0)
})

test('on a slow uplink, the relay queues only a few seconds of data before a ping', async () => {
  const bytesPerMs = 16
  const { tracker, a, link } = await createLinkedTabs()
  let uplinkFreeAtMs = 0
  tracker.shouldDrop = (message) => {
    if (message.from !== a.self) return false
    uplinkFreeAtMs = Math.max(uplinkFreeAtMs, performance.now()) + message.ciphertext.length / bytesPerMs
    return setTimeout(() => tracker.deliver(message), uplinkFreeAtMs - performance.now())
  }
  link.send(createPayload(MiB))
  await advanceClock(30_000)
  expect(a.states.at(-1)).toBe('relayed')
  expect(uplinkFreeAtMs - performance.now()).toBeLessThan(3000)
})
