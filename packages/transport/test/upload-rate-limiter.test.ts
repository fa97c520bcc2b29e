import { afterEach, beforeEach, expect, test, vi } from 'vitest'
import { KiB, MiB } from '#protocol'
import { UploadRateLimiter } from '../src/upload-rate-limiter.ts'
import { createSendQueue, EMPTY_ACK } from './fixtures.ts'

beforeEach(() => vi.useFakeTimers())
afterEach(() => {
  vi.unstubAllGlobals()
  vi.useRealTimers()
})

/** Returns the bytes that each link sends in `durationMs`, given its next payload 3 ms after the previous one. */
async function measureSentBytes(limiter, { linkCount, durationMs }) {
  const payload = { id: 'abcdefghijkl', piece: 0, bytes: new Uint8Array(64 * KiB) }
  const transport = { getSendCapacity: () => 128 * KiB, send() {} }
  const queues = Array.from({ length: linkCount }, () => createSendQueue(transport, limiter))
  for (const queue of queues) {
    const sendNext = async () => {
      queue.acknowledge({ ...EMPTY_ACK, payloadSequence: Infinity })
      if (await queue.send(payload)) setUnthrottledTimeout(sendNext, 3)
    }
    sendNext()
  }
  await vi.advanceTimersByTimeAsync(durationMs)
  for (const queue of queues) queue.close()
  return queues.map((queue) => queue.sentBytes)
}

function setUnthrottledTimeout(task, delayMs) {
  const timer = setInterval(() => {
    clearInterval(timer)
    task()
  }, delayMs)
}
const sum = (numbers) => numbers.reduce((a, b) => a + b)
const createLimiter = (bytesPerSecond) => Object.assign(new UploadRateLimiter(), { bytesPerSecond })

test('idle time accrues no burst', async () => {
  const limiter = createLimiter(MiB)
  await vi.advanceTimersByTimeAsync(60_000)
  const sentBytes = sum(await measureSentBytes(limiter, { linkCount: 3, durationMs: 500 }))
  expect(sentBytes / (MiB / 2)).toBeCloseTo(1, 1)
})

test('links share the limit evenly', async () => {
  for (const sentBytes of await measureSentBytes(createLimiter(MiB), { linkCount: 4, durationMs: 8000 })) {
    expect(sentBytes / (2 * MiB)).toBeCloseTo(1, 1)
  }
})

test.each([100 * KiB, MiB, 8 * MiB])(
  'a hidden tab, whose timers fire once a second, sends %i bytes per second',
  async (rate) => {
    const { setTimeout } = globalThis
    const throttleDelay = (delayMs) =>
      Math.ceil((performance.now() + Math.max(delayMs, 1)) / 1000) * 1000 - performance.now()
    vi.stubGlobal('setTimeout', (task, delayMs) => setTimeout(task, throttleDelay(delayMs)))
    const sentBytes = sum(await measureSentBytes(createLimiter(rate), { linkCount: 2, durationMs: 20_500 }))
    expect(sentBytes / (20.5 * rate)).toBeCloseTo(1, 1)
  },
)

test('raising the limit resumes blocked senders', async () => {
  const limiter = createLimiter(1)
  setTimeout(() => Object.assign(limiter, { bytesPerSecond: MiB }), 1000)
  const sentBytes = sum(await measureSentBytes(limiter, { linkCount: 1, durationMs: 3000 }))
  expect(sentBytes / (2 * MiB)).toBeCloseTo(1, 1)
})
