import { expect, test, vi } from 'vitest'
import { LossDetector } from '../src/loss-detector.ts'

/** Simulates three seconds of a sender with a permanent backlog. */
function detectLoss({ baseMs, loadedMs = baseMs, bytesPerMs, pauseMs = 0 }) {
  let sentBytes = 0
  let lossy = false
  let nowMs = 0
  vi.spyOn(performance, 'now').mockImplementation(() => nowMs)
  const detector = new LossDetector({
    sendPing() {},
    getBaseRoundTripMs: () => baseMs,
    getSentBytes: () => sentBytes,
    onLossDetected: () => (lossy = true),
  })
  for (; nowMs < 3000; nowMs += pauseMs) {
    detector.recordBacklog()
    sentBytes += bytesPerMs(nowMs) * loadedMs
    nowMs += loadedMs
    detector.recordPong()
  }
  return lossy
}

test('a high-latency path with a constant low rate and no queueing is lossy', () => {
  expect(detectLoss({ baseMs: 40, loadedMs: 44, bytesPerMs: () => 800 })).toBe(true)
})

test.each([
  ['a saturated uplink', { baseMs: 40, loadedMs: 90, bytesPerMs: () => 800 }],
  ['a LAN', { baseMs: 1, bytesPerMs: () => 800 }],
  ['a connection in slow start', { baseMs: 40, bytesPerMs: (nowMs) => 300 * 1.5 ** (nowMs / 40) }],
  ['an application-limited sender', { baseMs: 40, bytesPerMs: () => 800, pauseMs: 400 }],
])('%s is not lossy', (_name, path) => {
  expect(detectLoss(path)).toBe(false)
})
