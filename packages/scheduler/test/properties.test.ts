import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Bitfield, KiB, MAX_BATCH_PIECES } from '#protocol'
import { createScriptedTab, filterCommands, getCommandPieces } from './scripted-tab.ts'
import { range, repeat, simulateRoom } from './simulated-room.ts'

const PIECE_COUNT = 24
const RUN_OPTIONS = { seed: 1, numRuns: 300, endOnFailure: true }
const makeOptional = (arbitrary) => fc.oneof(fc.constant(undefined), fc.constant(undefined), arbitrary)
const strategy = fc.constantFrom('mesh', 'mesh', 'spark', 'central')
const pieceSubset = fc.subarray(range(0, PIECE_COUNT))
const timeMs = fc.integer({ min: 0, max: 3000 })

const reader = fc.record({
  uplinkMbps: fc.constantFrom(0.25, 1, 8, 100),
  joinsAtMs: makeOptional(timeMs),
  crashesAtMs: makeOptional(timeMs),
  fault: makeOptional(
    fc.constantFrom('omits-have', 'omits-uploads', 'false-bitfield', 'corrupt-pieces', 'request-flood'),
  ),
  initialPieces: makeOptional(pieceSubset),
  requiredPieces: makeOptional(pieceSubset),
  isStreaming: fc.boolean(),
  isRelayed: makeOptional(fc.boolean()),
})

/** The ways in which a complete copy stays reachable. */
const origin = fc.oneof(
  fc.record({ sourceMbps: fc.constantFrom(0.5, 8, 100) }),
  fc.record({
    sourceCrashesAtMs: timeMs,
    mirror: fc.record({ mbps: fc.constantFrom(1, 50), availableAtMs: timeMs }),
  }),
)

test('honest readers finish whenever a copy exists, with few unsent batches', async () => {
  const room = fc.record({
    strategy,
    readers: fc.array(reader, { maxLength: 14 }).map((readers) => [...readers, {}]),
    roundTripMs: fc.constantFrom(1, 40, 300),
    payloadBytes: fc.constantFrom(1, 1, 1, 1, 7).map((count) => repeat(count, PIECE_COUNT * 16 * KiB)),
    isHidden: fc.boolean(),
    seed: fc.nat(),
  })
  const property = fc.property(room, origin, (roomOptions, originOptions) => {
    const result = simulateRoom({ ...roomOptions, ...originOptions })
    expect(result.finishedMs).toBeLessThan(Infinity)
    expect(result.maxUnsentBatchCount).toBeLessThan(16 * roomOptions.readers.length + 1)
  })
  await fc.assert(property, RUN_OPTIONS)
})

test('for any peer messages, a tab uploads only local pieces and emits few commands', async () => {
  const peer = fc.constantFrom('a.0', 'b.0', 'publisher.0')
  const piece = fc.nat(PIECE_COUNT + 4)
  const pieces = fc.array(piece)
  const bitfield = fc.oneof(fc.uint8Array(), fc.constant(Bitfield.full(PIECE_COUNT).bytes))
  const batchPieces = fc.integer({ min: 1, max: MAX_BATCH_PIECES })
  const createVariant = (type, fields = {}) =>
    fc.record({ type: fc.constantFrom(...[type].flat()), ...fields })
  const message = fc.oneof(
    createVariant(['handshake', 'handshake', 'batch-size'], { bitfield, reading: fc.boolean(), batchPieces }),
    createVariant(['have', 'dont-have', 'request', 'cancel', 'prioritize'], { pieces }),
    createVariant('subscribe', { bitfield, round: fc.nat(3) }),
    createVariant('ack', {
      piece,
      verifyMs: fc.nat(),
      receivedAtMs: fc.double({ noNaN: true, noDefaultInfinity: true }),
    }),
    createVariant(['seeded', 'bye'], { round: fc.nat(3) }),
  )
  const event = fc.oneof(
    { weight: 8, arbitrary: createVariant('message', { peer, message }) },
    createVariant('arrived', {
      from: peer,
      pieces: fc.uniqueArray(piece, { minLength: 1 }),
      bytes: fc.nat(9),
    }),
    createVariant(['connected', 'rerouted', 'disconnected', 'timer'], {
      peer,
      route: fc.constantFrom('connecting', 'direct', 'relayed'),
    }),
  )
  const steps = fc.array(fc.tuple(fc.nat(500), event), { size: 'large' })
  const property = fc.property(strategy, pieceSubset, steps, (name, localPieces, steps) => {
    const tab = createScriptedTab(name, { pieceCount: PIECE_COUNT })
    tab.dispatch({ type: 'gained', pieces: localPieces })
    tab.requirePieces(tab.allPieces)
    for (const [elapsedMs, step] of steps) {
      tab.nowMs += elapsedMs
      const commands = step.type === 'timer' ? tab.advanceClock(0) : tab.dispatch(step)
      expect(commands.length).toBeLessThan(32)
      for (const uploaded of getCommandPieces(commands, 'upload')) expect(localPieces).toContain(uploaded)
      for (const { atMs } of filterCommands(commands, 'set-timer')) expect(atMs).toBeGreaterThan(tab.nowMs)
    }
  })
  await fc.assert(property, RUN_OPTIONS)
})
