import { KiB, MiB } from '#protocol'
import { simulate } from '../../../apps/bench/src/simulator/simulate.ts'

export const PIECE_COUNT = 64

/** By default the payload has `PIECE_COUNT` pieces. All times are virtual, so they are the same on any machine. */
export const simulateRoom = (options) =>
  simulate({
    readers: 4,
    payloadBytes: MiB,
    pieceBytes: 16 * KiB,
    uplinkMbps: 8,
    roundTripMs: 10,
    ...options,
  })

export const simulateCrowd = (options) =>
  simulateRoom({ readers: 8, payloadBytes: 8 * MiB, roundTripMs: 2, ...options })
export const getTimeRatio = ({ finishedMs, limitMs }) => finishedMs / limitMs
export const repeat = (count, value = {}) => Array(count).fill(value)
export const range = (start, end) => Array.from({ length: end - start }, (_, index) => start + index)
