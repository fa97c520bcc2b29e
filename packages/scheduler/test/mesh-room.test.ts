import { describe, expect, test } from 'vitest'
import { KiB, MiB } from '#protocol'
import { getTimeRatio, PIECE_COUNT, range, repeat, simulateCrowd, simulateRoom } from './simulated-room.ts'

test('eight readers finish in little more than one upload', () => {
  const result = simulateCrowd()
  expect(getTimeRatio(result)).toBeLessThan(1.2)
  expect(result.copies).toBeLessThan(1.15)
})

test('timers that fire once a second cost little', () => {
  expect(getTimeRatio(simulateCrowd({ isHidden: true }))).toBeLessThan(1.2)
})

test('eight streams from the start still trade pieces', () => {
  expect(getTimeRatio(simulateCrowd({ readers: repeat(8, { isStreaming: true }) }))).toBeLessThan(1.3)
})

test('a fast publisher makes up for slow readers', () => {
  const readers = [1, 1, 2, 2, 4, 8, 8, 16].map((uplinkMbps) => ({ uplinkMbps }))
  expect(getTimeRatio(simulateCrowd({ readers, sourceMbps: 32 }))).toBeLessThan(1.35)
})

test('a long round trip does not leave an uplink idle', () => {
  expect(
    getTimeRatio(simulateCrowd({ payloadBytes: 32 * MiB, pieceBytes: 64 * KiB, roundTripMs: 150 })),
  ).toBeLessThan(1.3)
})

test.each(['omits-have', 'omits-uploads', 'false-bitfield', 'corrupt-pieces', 'request-flood'])(
  'the fault %s in a quarter of the readers less than doubles the time of the others',
  (fault) => {
    const payloadBytes = 4 * MiB
    const result = simulateCrowd({ payloadBytes, readers: [...repeat(2, { fault }), ...repeat(6)] })
    expect(result.finishedMs).toBeLessThan(2 * simulateCrowd({ payloadBytes }).finishedMs)
  },
)

test('a late reader collects pieces from more idle holders than its peer limit', () => {
  const holders = range(0, 32).map((index) => ({
    initialPieces: [2 * index, 2 * index + 1],
    requiredPieces: [],
  }))
  expect(
    simulateRoom({ readers: [...holders, { joinsAtMs: 500 }], sourceCrashesAtMs: 0 }).finishedMs,
  ).toBeLessThan(20_000)
})

test('transfers continue without the tracker', () => {
  expect(getTimeRatio(simulateCrowd({ trackerCrashesAtMs: 1000 }))).toBeLessThan(1.2)
})

test('few readers of a large room connect to the publisher', () => {
  const result = simulateRoom({ readers: 300, payloadBytes: 256 * KiB, roundTripMs: 40 })
  expect(result.finishedMs).toBeLessThan(6000)
  expect(result.sourceLinkCount).toBeLessThan(40)
})

describe('batches', () => {
  test('grow with the rate of the link', () => {
    expect(simulateCrowd({ uplinkMbps: 50, payloadBytes: 16 * MiB }).sendsPerMiB).toBeLessThan(25)
  })

  test('make small pieces as cheap as large ones', () => {
    const countSends = (pieceBytes) =>
      simulateRoom({ readers: 1, uplinkMbps: 50, payloadBytes: 8 * MiB, pieceBytes }).sendsPerMiB
    expect(countSends(2 * KiB)).toBeLessThan(1.25 * countSends(64 * KiB))
  })

  test('shrink on slow links, where the time stays near the limit', () => {
    expect(getTimeRatio(simulateCrowd({ uplinkMbps: 2 }))).toBeLessThan(1.14)
  })
})

describe('many broadcasts', () => {
  test.each([8, 0.25])('share an uplink of %s Mbit/s with no piece sent twice', (uplinkMbps) => {
    const result = simulateRoom({ readers: 1, uplinkMbps, payloadBytes: repeat(100, 200_000) })
    expect(getTimeRatio(result)).toBeLessThan(1.15)
    expect(result.discardedShare).toBe(0)
    expect(result.nonIdleTabCount).toBe(0)
  })

  test('reach a crowd almost as fast as one of their total size', () => {
    expect(simulateCrowd({ payloadBytes: repeat(10, Math.round(0.8 * MiB)) }).finishedMs).toBeLessThan(
      1.1 * simulateCrowd().finishedMs,
    )
  })

  test('do not make a small read wait for large ones', () => {
    const { broadcastFinishedMs } = simulateRoom({
      readers: 1,
      payloadBytes: [...repeat(6, 4 * MiB), 50_000],
    })
    expect(broadcastFinishedMs.at(-1)).toBeLessThan(2000)
  })
})

describe('with a mirror', () => {
  test('eight readers divide its pieces among them', () => {
    const result = simulateCrowd({ sourceCrashesAtMs: 0, mirror: { mbps: 50 } })
    expect(getTimeRatio(result)).toBeLessThan(1.5)
    expect(result.mirrorCopies).toBeLessThan(1.5)
  })

  test('eight readers use it to make up for a slow publisher', () => {
    const result = simulateCrowd({ sourceMbps: 0.25, mirror: { mbps: 50 } })
    expect(result.finishedMs).toBeLessThan(15_000)
    expect(result.mirrorCopies).toBeLessThan(1.5)
  })

  test('it is not used while the publisher is fast', () => {
    expect(simulateCrowd({ payloadBytes: 4 * MiB, mirror: { mbps: 50 } }).mirrorCopies).toBe(0)
  })

  test('it is used when the only holder uploads nothing', () => {
    const readers = [
      { fault: 'omits-uploads', initialPieces: range(0, PIECE_COUNT) },
      ...repeat(3, { joinsAtMs: 500 }),
    ]
    expect(simulateRoom({ readers, sourceCrashesAtMs: 0, mirror: { mbps: 50 } }).finishedMs).toBeLessThan(
      15_000,
    )
  })
})

describe('at the pace of a CDN', () => {
  const CDN_MBPS = 20
  /** With the simulator's framing. */
  const PLAIN_FETCH_MS = (1.084 * 8 * 16 * MiB) / (1000 * CDN_MBPS)
  const visitor = { isMirrorPaced: true }
  const simulateSite = (options) =>
    simulateRoom({
      readers: [visitor],
      payloadBytes: 16 * MiB,
      uplinkMbps: 50,
      mirror: { mbps: CDN_MBPS, isPerTab: true },
      ...options,
    })

  test.each([
    ['no peer', { sourceCrashesAtMs: 0 }],
    ['a very slow peer', { sourceMbps: 1 }],
    ['a peer of half its rate', { sourceMbps: CDN_MBPS / 2 }],
    ['no tracker', { sourceCrashesAtMs: 0, trackerCrashesAtMs: 1000 }],
  ])('a visitor with %s takes at most 10 percent and 300 ms longer', (_, options) => {
    expect(simulateSite(options).longestReadMs).toBeLessThan(1.1 * PLAIN_FETCH_MS + 300)
  })

  test('a visitor with a faster peer hardly uses it', () => {
    expect(simulateSite({ sourceMbps: 2 * CDN_MBPS }).mirrorCopies).toBeLessThan(0.1)
  })

  test.each([0, 1000])('eight visitors %i ms apart cost it at most 1.5 copies', (intervalMs) => {
    const readers = range(0, 8).map((index) => ({ ...visitor, joinsAtMs: index * intervalMs }))
    const { mirrorCopies, longestReadMs } = simulateSite({ readers, sourceCrashesAtMs: 0 })
    expect(mirrorCopies).toBeLessThan(1.5)
    expect(longestReadMs).toBeLessThan(1.1 * PLAIN_FETCH_MS + 300)
  })

  test('visitors whose uplinks are too slow to share stop waiting for each other', () => {
    const { longestReadMs } = simulateSite({
      readers: repeat(4, visitor),
      uplinkMbps: 1,
      sourceCrashesAtMs: 0,
    })
    expect(longestReadMs).toBeLessThan(PLAIN_FETCH_MS + 3000)
  })
})
