import { expect, test } from 'vitest'
import { KiB, LIMITS } from '#protocol'
import { createScriptedTab, filterCommands, getCommandPieces, getMessagePieces } from './scripted-tab.ts'
import { range } from './simulated-room.ts'

test('the rarest piece is requested first, unless another has priority', () => {
  const getFirstRequest = (priorityPieces) => {
    const tab = createScriptedTab('mesh', { pieceCount: 8 })
    tab.receiveHandshake('a.0', [1, 2, 3, 4])
    tab.receiveHandshake('b.0', [1, 2, 4])
    tab.dispatch({ type: 'prioritize', pieces: priorityPieces })
    return getMessagePieces(tab.requirePieces(tab.allPieces), 'request', 'a.0')[0]
  }
  expect(getFirstRequest([])).toBe(3)
  expect(getFirstRequest([2])).toBe(2)
})

test("a request has the peer's batch size, and keeps a rare run together", () => {
  const tab = createScriptedTab('mesh')
  tab.receiveHandshake('a.0', range(1, 20), 4)
  for (const peer of ['b.0', 'c.0']) tab.receiveHandshake(peer, [...range(1, 8), ...range(12, 20)])
  expect(
    getMessagePieces(tab.requirePieces(tab.allPieces), 'request', 'a.0').toSorted((a, b) => a - b),
  ).toEqual(range(8, 12))
})

test('in the endgame a piece is requested from a second peer, and the slower request is cancelled', () => {
  const tab = createScriptedTab('mesh')
  tab.receiveHandshake('slow.0', [1])
  tab.receiveHandshake('fast.0', [1])
  expect(getMessagePieces(tab.requirePieces([1]), 'request', 'slow.0')).toEqual([1])
  expect(getMessagePieces(tab.advanceClock(300), 'request', 'fast.0')).toEqual([1])
  tab.receiveBatch('fast.0', 1)
  expect(getMessagePieces(tab.dispatch({ type: 'gained', pieces: [1] }), 'cancel', 'slow.0')).toEqual([1])
})

test('a required piece that is lost is requested again', () => {
  const tab = createScriptedTab('mesh')
  tab.dispatch({ type: 'gained', pieces: [1] })
  tab.requirePieces([1])
  tab.receiveHandshake('a.0', [1])
  expect(getMessagePieces(tab.dispatch({ type: 'lost', pieces: [1] }), 'request')).toEqual([1])
})

test('a piece that waits for the manifest is not requested again', () => {
  const tab = createScriptedTab('mesh')
  tab.receiveHandshake('a.0', [1])
  tab.receiveHandshake('b.0', [1])
  tab.requirePieces([0, 1])
  tab.receiveBatch('a.0', 1)
  expect(getMessagePieces(tab.advanceClock(20_000), 'request')).toEqual([])
})

test('the pieces that only a disconnected subscriber had are pushed again', () => {
  const tab = createScriptedTab('mesh', { pieceCount: 8 })
  const subscribe = (peer) =>
    tab.receiveMessage(peer, { type: 'subscribe', bitfield: Uint8Array.of(255), round: 1 })
  tab.dispatch({ type: 'gained', pieces: tab.allPieces })
  tab.receiveHandshake('a.0')
  tab.receiveHandshake('b.0')
  const pushed = getCommandPieces(subscribe('a.0'), 'upload')
  expect(pushed).toEqual(range(0, pushed.length))
  subscribe('b.0')
  expect(
    getCommandPieces(
      tab.receiveMessage('a.0', { type: 'ack', piece: 0, receivedAtMs: 0, verifyMs: 0 }),
      'upload',
    ),
  ).toContain(pushed.length)
  expect(getCommandPieces(tab.dispatch({ type: 'disconnected', peer: 'a.0' }), 'upload')).toContain(0)
})

test.each([
  ['a piece of the manifest at once', 0, 100],
  ['any other piece within half a second', 1, 500],
])('a super-seeder that keeps pushing to a reader still serves %s', (_, piece, timeoutMs) => {
  const tab = createScriptedTab('mesh')
  const uploads = []
  const receive = (message) => uploads.push(...filterCommands(tab.receiveMessage('a.0', message), 'upload'))
  tab.dispatch({ type: 'gained', pieces: tab.allPieces })
  tab.receiveHandshake('other.0', [0, 1])
  tab.receiveHandshake('a.0')
  receive({ type: 'subscribe', bitfield: new Uint8Array(8).fill(255), round: 1 })
  receive({ type: 'request', pieces: [piece] })
  for (const { pieces } of uploads) {
    if (tab.nowMs === timeoutMs) break
    tab.nowMs += 50
    tab.dispatch({ type: 'uploaded', peer: 'a.0', pieces, sent: pieces, bytes: pieces.length * 16 * KiB })
    receive({ type: 'ack', piece: pieces[0], receivedAtMs: tab.nowMs, verifyMs: 0 })
  }
  expect(getCommandPieces(uploads, 'upload')).toContain(piece)
})

test('a snubbed subscriber is pushed each piece once', () => {
  const tab = createScriptedTab('mesh', { pieceCount: 8 })
  tab.dispatch({ type: 'gained', pieces: [0, 1] })
  tab.receiveHandshake('a.0', [7])
  tab.requirePieces([7])
  tab.advanceClock(2000)
  const commands = tab.receiveMessage('a.0', { type: 'subscribe', bitfield: Uint8Array.of(3), round: 1 })
  expect(getCommandPieces(commands, 'upload')).toEqual([0, 1])
})

test('a reader dials two tabs, and looks for the rest once those have responded', () => {
  const tab = createScriptedTab('mesh')
  const getCounts = (commands) => filterCommands(commands, 'find-peers').map(({ count }) => count)
  expect(getCounts(tab.requirePieces(tab.allPieces))).toEqual([2])
  tab.dispatch({ type: 'peers-found', peers: ['a.0', 'b.0'] })
  tab.receiveHandshake('a.0')
  expect(getCounts(tab.advanceClock(1000))).toEqual([])
  expect(getCounts(tab.receiveHandshake('b.0'))).toEqual([3])
})

test('a source at its peer limit refuses new peers, unless one is idle', () => {
  const tab = createScriptedTab('mesh')
  const isAccepted = (peer) => tab.receiveHandshake(peer).some(({ message }) => message?.type === 'handshake')
  tab.dispatch({ type: 'gained', pieces: tab.allPieces })
  expect(range(0, 5000).filter((index) => isAccepted(`reader${index}.0`))).toHaveLength(10)
  tab.advanceClock(5000)
  expect(isAccepted('late.0')).toBe(true)
})

test('a broadcast with the maximum piece count is read to its end', () => {
  const tab = createScriptedTab('mesh', { pieceCount: LIMITS.pieces })
  const commands = [
    ...tab.requirePieces(tab.allPieces),
    ...tab.receiveHandshake('a.0', tab.allPieces.slice(1), 16),
    ...tab.receiveHandshake('b.0', [0]),
  ]
  const gained = new Set()
  while (commands.length > 0) {
    const { peer, message } = commands.pop()
    if (message?.type !== 'request') continue
    const { pieces } = message
    for (const piece of pieces) gained.add(piece)
    commands.push(...tab.receiveBatch(peer, ...pieces), ...tab.dispatch({ type: 'gained', pieces }))
  }
  expect(gained.size).toBe(LIMITS.pieces)
})
