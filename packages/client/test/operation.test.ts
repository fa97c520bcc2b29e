import { afterEach, expect, test, vi } from 'vitest'
import { Operation } from '../src/operation.ts'

afterEach(() => vi.useRealTimers())

function startOperation(timeoutMs) {
  vi.useFakeTimers()
  const operation = new Operation(undefined)
  operation.failOnStall(timeoutMs, () => new Error('stalled'))
  return operation
}

test('an operation stalls only after the full timeout without progress', () => {
  const operation = startOperation(30_000)
  vi.advanceTimersByTime(29_000)
  operation.recordProgress()
  vi.advanceTimersByTime(29_000)
  expect(() => operation.throwIfFailed()).not.toThrow()
  vi.advanceTimersByTime(1500)
  expect(() => operation.throwIfFailed()).toThrow('stalled')
  expect(vi.getTimerCount()).toBe(0)
})

test('time spent suspended does not count as a stall', () => {
  const operation = startOperation(30_000)
  const getRealTime = performance.now.bind(performance)
  vi.spyOn(performance, 'now').mockImplementation(() => getRealTime() + 120_000)
  vi.advanceTimersByTime(1000)
  expect(() => operation.throwIfFailed()).not.toThrow()
})

test('unverified bytes defer a stall by at most ten timeouts', () => {
  const operation = startOperation(30_000)
  setInterval(() => operation.recordActivity(), 1000)
  vi.advanceTimersByTime(299_000)
  expect(() => operation.throwIfFailed()).not.toThrow()
  vi.advanceTimersByTime(1500)
  expect(() => operation.throwIfFailed()).toThrow('stalled')
})
