/** The `simulated` benchmark: compares the simulator with real browsers, then runs rooms too large for one machine. */
import { formatBytes, KiB, MiB } from '#protocol'
import { formatSeconds } from '../report/tables.ts'
import { computeMedianRun, type ExperimentResult, type Results } from '../results.ts'
import type { TargetResult } from '../targets.ts'
import { type SimulationResult, simulate } from './simulate.ts'
import type { SimulationOptions } from './simulation-options.ts'

type SimulatedRoom = SimulationOptions & { readers: number; payloadBytes: number }

const MAX_CALIBRATION_ERROR = 0.15
const MAX_TIME_RATIO = 1.2

/** The browser scenarios of the same names. */
const CALIBRATION_ROOMS: Record<string, SimulatedRoom> = {
  'crowd-8': { readers: 8, payloadBytes: 8 * MiB, uplinkMbps: 8, roundTripMs: 2 },
  'crowd-16': { readers: 16, payloadBytes: 4 * MiB, uplinkMbps: 4, roundTripMs: 2 },
}

/** All rooms have the piece size of a 64 MiB payload, so that only the piece count varies. */
function defineRoom(readers: number, payloadBytes: number): SimulatedRoom {
  return { readers, payloadBytes, pieceBytes: 64 * KiB, uplinkMbps: 8, roundTripMs: 40 }
}

const THOUSAND_READERS = defineRoom(1000, 64 * MiB)
// The simulator's own time grows with readers times pieces, so the largest room has a small payload.
const LARGE_ROOMS = [
  defineRoom(10, 640 * MiB),
  defineRoom(10, 64 * MiB),
  defineRoom(100, 64 * MiB),
  THOUSAND_READERS,
  defineRoom(5000, 4 * MiB),
]

const HEADINGS = [
  'Room',
  'Pieces',
  'Time',
  '× T',
  'Copies',
  'Tracker messages per reader',
  'Scheduling per tab and piece',
]

function formatRow(name: string, result: SimulationResult): string[] {
  return [
    name,
    result.pieceCount.toLocaleString('en'),
    formatSeconds(result.finishedMs / 1000),
    (result.finishedMs / result.limitMs).toFixed(2),
    result.copies.toFixed(2),
    result.trackerMessagesPerReader.toFixed(0),
    `${((1000 * result.schedulingMsPerReader) / result.pieceCount).toFixed(0)} µs`,
  ]
}

function checkCalibration(name: string, { finishedMs }: SimulationResult, { series }: Results): TargetResult {
  const description = `within ${100 * MAX_CALIBRATION_ERROR}% of real browsers on ${name}`
  const measuredRun = computeMedianRun(series[`${name}/tabcast`])
  if (!measuredRun) return { description, measured: `needs ${name}/tabcast` }
  const error = finishedMs / 1000 / measuredRun.seconds - 1
  const measured = `${Math.abs(100 * error).toFixed(1)}% ${error < 0 ? 'faster' : 'slower'}`
  return { description, measured, met: Math.abs(error) <= MAX_CALIBRATION_ERROR }
}

function checkScaling({ finishedMs, limitMs }: SimulationResult): TargetResult {
  const ratio = finishedMs / limitMs
  const description = `≤ ${MAX_TIME_RATIO.toFixed(2)} T for 1,000 readers`
  return { description, measured: `${ratio.toFixed(2)} T`, met: ratio <= MAX_TIME_RATIO }
}

export async function runSimulatedExperiment(results: Results): Promise<ExperimentResult> {
  const rows = [HEADINGS]
  const targetResults: TargetResult[] = []
  for (const [name, room] of Object.entries(CALIBRATION_ROOMS)) {
    const result = simulate(room)
    rows.push(formatRow(`as ${name}`, result))
    targetResults.push(checkCalibration(name, result, results))
  }
  for (const room of LARGE_ROOMS) {
    const result = simulate(room)
    rows.push(formatRow(`${formatBytes(room.payloadBytes)} to ${room.readers.toLocaleString('en')}`, result))
    if (room === THOUSAND_READERS) targetResults.push(checkScaling(result))
  }
  return { rows, targetResults }
}
