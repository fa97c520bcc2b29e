import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { MiB } from '#protocol'
import { BAN_DURATION_MS, MAX_LINKS } from '../src/connection-manager.ts'
import { TIMEOUTS_MS } from '../src/link-timeouts.ts'
import { BROADCAST_ID, createPayload } from './fixtures.ts'
import { advanceClock, createLinkedTabs, createMockSignaling } from './mock-signaling.ts'
import { createMockWebRtc } from './mock-webrtc.ts'

const RELAYED = ['connecting', 'relayed']

vi.mock('../../protocol/src/crypto/native.ts', () => import('./mock-crypto.ts'))

beforeEach(() => vi.useFakeTimers())
afterEach(() => vi.useRealTimers())

test('two tabs that dial each other at once get one link', async () => {
  const tracker = createMockSignaling(createMockWebRtc())
  const [a, b] = [tracker.addTab(), tracker.addTab()]
  a.transport.dial(b.self)
  b.transport.dial(a.self)
  await advanceClock(TIMEOUTS_MS.open + 1000)
  expect([a.states, b.states]).toEqual(Array(2).fill(['connecting', 'direct']))
})

test('a dial made while the tracker is offline succeeds after it reconnects', async () => {
  const tracker = createMockSignaling()
  const [a, b] = [tracker.addTab(), tracker.addTab()]
  tracker.isOnline = false
  a.transport.dial(b.self)
  await advanceClock(2000)
  tracker.isOnline = true
  await advanceClock(TIMEOUTS_MS.retransmitSignals)
  expect(a.states).toEqual(RELAYED)
})

test.each([1, 2, 3, 4])('a link becomes direct although the tracker loses signal %i', async (lostIndex) => {
  const tracker = createMockSignaling(createMockWebRtc())
  const [a, b] = [tracker.addTab(), tracker.addTab()]
  let signalCount = 0
  tracker.shouldDrop = ({ name }) => name === 'signal' && ++signalCount === lostIndex
  a.transport.dial(b.self)
  await advanceClock(TIMEOUTS_MS.open)
  expect([a.states.at(-1), b.states.at(-1)]).toEqual(['direct', 'direct'])
  expect([...a.states, ...b.states]).not.toContain('closed')
})

test('a dial fails at once if the peer has left, and times out if it never responds', async () => {
  const tracker = createMockSignaling()
  const [a, b] = [tracker.addTab(), tracker.addTab()]
  tracker.shouldDrop = ({ to }) => to === b.self
  a.transport.dial(`${'x'.repeat(20)}.${'x'.repeat(8)}`)
  a.transport.dial(b.self)
  expect(a.states).toEqual([])
  await advanceClock(250)
  expect(a.states).toEqual(['closed'])
  await advanceClock(TIMEOUTS_MS.open)
  expect(a.states).toEqual(['closed', 'closed'])
})

test('replaying every message of an earlier link has no effect on the next', async () => {
  const { tracker, a, b, link } = await createLinkedTabs()
  link.sendMessage(BROADCAST_ID, { type: 'bye' })
  await advanceClock(250)
  link.close()
  a.transport.dial(b.self)
  await advanceClock(1000)
  for (const message of [...tracker.messages]) tracker.deliver(message)
  await advanceClock(1000)
  expect([a.states, b.states]).toEqual(Array(2).fill([...RELAYED, 'closed', ...RELAYED]))
  expect(b.messages).toHaveLength(1)
})

test('a peer that floods is banned temporarily', async () => {
  const { a, b, link } = await createLinkedTabs()
  for (let count = 0; count < 40_000; count++) link.sendMessage(BROADCAST_ID, { type: 'bye' })
  await advanceClock(1000)
  a.transport.dial(b.self)
  b.transport.dial(a.self)
  await advanceClock(1000)
  expect([a.states, b.states]).toEqual(Array(2).fill([...RELAYED, 'closed', 'closed']))
  await advanceClock(BAN_DURATION_MS)
  a.transport.dial(b.self)
  await advanceClock(1000)
  expect(b.links.size).toBe(1)
})

test('a tab with MAX_LINKS evicts the least recently used, and queues under 1 MiB at the tracker', async () => {
  const { tracker, a, b, link } = await createLinkedTabs()
  const otherTabs = Array.from({ length: MAX_LINKS }, () => tracker.addTab())
  for (const tab of otherTabs) {
    link.sendMessage(BROADCAST_ID, { type: 'bye' })
    tab.transport.dial(a.self)
    await advanceClock(500)
  }
  expect([...a.links.keys()]).toEqual([b, ...otherTabs.slice(1)].map(({ self }) => self))

  tracker.messages = []
  for (const openLink of a.links.values()) openLink.send(createPayload(MiB))
  expect(tracker.getRelayedBytes()).toBeLessThan(MiB)
}, 30_000)
