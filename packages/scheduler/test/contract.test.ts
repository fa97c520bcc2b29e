import { describe, expect, test } from 'vitest'
import { KiB } from '#protocol'
import { createScriptedTab, filterCommands, getCommandPieces, getMessagePieces } from './scripted-tab.ts'
import { PIECE_COUNT, range, repeat, simulateRoom } from './simulated-room.ts'

describe.each(['mesh', 'spark', 'central'])('%s', (strategy) => {
  test('every reader finishes, and then no tab has a timer or an attached peer', () => {
    const result = simulateRoom({ strategy })
    expect(result.finishedMs).toBeLessThan(10_000)
    expect(result.nonIdleTabCount).toBe(0)
  })

  test("more readers than the source's peer limit finish", () => {
    expect(simulateRoom({ strategy, readers: 40, payloadBytes: 128 * KiB }).finishedMs).toBeLessThan(30_000)
  })

  test('only required pieces that are not local are transferred', () => {
    const { finishedMs, copies } = simulateRoom({
      strategy,
      readers: [{ initialPieces: range(0, 12), requiredPieces: range(8, 16) }],
    })
    expect(finishedMs).toBeLessThan(2000)
    expect(copies).toBeLessThan(6 / PIECE_COUNT)
  })

  test('readers finish after one crashes', () => {
    expect(simulateRoom({ strategy, readers: [...repeat(3), { crashesAtMs: 900 }] }).finishedMs).toBeLessThan(
      60_000,
    )
  })

  test('the mirror replaces the publisher once it is available', () => {
    const { finishedMs } = simulateRoom({
      strategy,
      sourceCrashesAtMs: 0,
      mirror: { mbps: 50, availableAtMs: 3000 },
    })
    expect(finishedMs).toBeGreaterThan(3000)
    expect(finishedMs).toBeLessThan(30_000)
  })

  test('the mirror is read while the tracker is down', () => {
    const { finishedMs } = simulateRoom({
      strategy,
      sourceCrashesAtMs: 0,
      trackerCrashesAtMs: 0,
      mirror: { mbps: 50 },
    })
    expect(finishedMs).toBeLessThan(5000)
  })

  test('the mirror is used before the relay', () => {
    const result = simulateRoom({ strategy, readers: [{ isRelayed: true }], mirror: { mbps: 50 } })
    expect(result.finishedMs).toBeLessThan(5000)
    expect(result.copies).toBeLessThan(0.05)
  })

  test('the relay is used while the mirror fails', () => {
    const options = { strategy, readers: [{ isRelayed: true }], mirror: { mbps: 50, availableAtMs: 20_000 } }
    // 'central' never uses a peer for a broadcast that has a mirror.
    expect(simulateRoom(options).finishedMs).toBeLessThan(strategy === 'central' ? 40_000 : 10_000)
  })

  test('a failing mirror is retried with backoff', () => {
    const tab = createScriptedTab(strategy, { hasMirror: true })
    let fetchCount = 0
    const respond = (commands) => {
      for (const { type, pieces } of commands) {
        if (type === 'locate')
          respond(tab.dispatch({ type: 'located', pieces, holders: undefined, leased: [] }))
        if (type !== 'fetch-mirror') continue
        fetchCount++
        for (const piece of pieces) respond(tab.dispatch({ type: 'rejected', from: 'mirror', piece }))
      }
    }
    tab.dispatch({ type: 'prioritize', pieces: [0] })
    respond(tab.requirePieces(tab.allPieces))
    for (let ms = 0; ms < 30_000; ms += 100) respond(tab.advanceClock(100))
    expect(fetchCount).toBeGreaterThan(3)
    expect(fetchCount).toBeLessThan(12)
  })

  test('nothing is requested before a read, or while paused', () => {
    const tab = createScriptedTab(strategy)
    expect(tab.dispatch({ type: 'gained', pieces: [0] })).toEqual([])
    tab.dispatch({ type: 'pause', paused: true })
    expect(tab.requirePieces(tab.allPieces)).toEqual([])
    expect(tab.dispatch({ type: 'pause', paused: false })).not.toEqual([])
  })

  test('an unrequested piece is discarded while it cannot be verified', () => {
    const tab = createScriptedTab(strategy)
    tab.requirePieces(tab.allPieces)
    tab.receiveHandshake('other.0')
    expect(getCommandPieces(tab.receiveBatch('other.0', 5), 'discard')).toEqual([5])
    expect(getCommandPieces(tab.receiveBatch('unknown.0', 6), 'discard')).toEqual([6])
  })

  test('a missing piece that arrives after its peer was disconnected is kept', () => {
    const tab = createScriptedTab(strategy)
    tab.dispatch({ type: 'gained', pieces: [0, 1] })
    tab.requirePieces(range(0, 4))
    expect(getCommandPieces(tab.receiveBatch('former.0', 1, 2, 3, 4), 'discard')).toEqual([1, 4])
  })

  test('the sender of a corrupt piece is banned', () => {
    const tab = createScriptedTab(strategy)
    expect(tab.dispatch({ type: 'rejected', from: 'other.0', piece: 1 })).toMatchObject([
      { type: 'ban', peer: 'other.0' },
    ])
  })

  test('a request for a lost piece is answered with dont-have', () => {
    const tab = createScriptedTab(strategy)
    tab.dispatch({ type: 'gained', pieces: [0, 1] })
    tab.receiveHandshake('other.0')
    expect(getMessagePieces(tab.dispatch({ type: 'lost', pieces: [1] }), 'dont-have')).toEqual([1])
    const commands = tab.receiveMessage('other.0', { type: 'request', pieces: [0, 1, 9999] })
    expect(filterCommands(commands, 'upload')).toMatchObject([{ peer: 'other.0', pieces: [0] }])
    expect(getMessagePieces(commands, 'dont-have')).toEqual([1, 9999])
  })

  test('a piece of a batch that cannot be loaded is answered with dont-have', () => {
    const tab = createScriptedTab(strategy, { pieceBytes: 8 * KiB })
    tab.dispatch({ type: 'gained', pieces: [1, 2] })
    tab.receiveHandshake('other.0')
    const [{ pieces }] = filterCommands(
      tab.receiveMessage('other.0', { type: 'request', pieces: [1, 2] }),
      'upload',
    )
    const commands = tab.dispatch({ type: 'uploaded', peer: 'other.0', pieces, sent: [2], bytes: 16 * KiB })
    expect(getMessagePieces(commands, 'dont-have')).toEqual([1])
  })

  test('a flood of requests starts few uploads, and does not block the next reader', () => {
    const tab = createScriptedTab(strategy, { pieceCount: 10_000 })
    tab.dispatch({ type: 'gained', pieces: tab.allPieces })
    tab.receiveHandshake('flooder.0')
    tab.receiveHandshake('reader.0')
    const flood = range(0, 20).flatMap(() =>
      tab.receiveMessage('flooder.0', { type: 'request', pieces: tab.allPieces }),
    )
    expect(getCommandPieces(flood, 'upload').length).toBeLessThan(5)
    tab.receiveMessage('reader.0', { type: 'request', pieces: [7] })
    expect(filterCommands(tab.advanceClock(1000), 'upload')).toMatchObject([
      { peer: 'reader.0', pieces: [7] },
    ])
  })
})

test('central downloads nothing from other readers', () => {
  expect(simulateRoom({ strategy: 'central' }).copies).toBeGreaterThan(4)
})

test('central does not use the publisher when there is a mirror', () => {
  expect(simulateRoom({ strategy: 'central', mirror: { mbps: 50 } }).copies).toBe(0)
})

test('spark locates and transfers each piece on its own, some from other readers', () => {
  const { trackerMessagesPerReader, copies, sendsPerMiB } = simulateRoom({ strategy: 'spark' })
  expect(trackerMessagesPerReader).toBeGreaterThan(PIECE_COUNT)
  expect(sendsPerMiB).toBeGreaterThan(3 * PIECE_COUNT)
  expect(copies).toBeLessThan(3.5)
})
