/** `--sweep`: finds the piece length at which WebTorrent is fastest in a scenario. */
import { formatBytes, KiB } from '#protocol'
import { runBrowserTrial } from './browser-trial.ts'
import { computeMedian } from './metrics.ts'
import { formatRun, formatSeconds } from './report/tables.ts'
import type { BenchmarkScenario } from './scenario.ts'
import type { Testbed } from './testbed/testbed.ts'

const PIECE_LENGTHS = [16, 32, 64, 128, 256, 512, 1024].map((kibibytes) => kibibytes * KiB)
/** A run is aborted once it has taken this multiple of the best median, plus a second. */
const TIMEOUT_FACTOR = 1.25

export async function sweepPieceLength(
  testbed: Testbed,
  scenario: BenchmarkScenario,
  runCount = 1,
): Promise<void> {
  // Starting near the current optimum makes the timeout effective early.
  const getDistance = (bytes: number) => Math.abs(Math.log2(bytes / (scenario.tunedPieceBytes ?? 64 * KiB)))
  let best: { pieceBytes: number; seconds: number } | undefined
  for (const pieceBytes of PIECE_LENGTHS.toSorted((a, b) => getDistance(a) - getDistance(b))) {
    const times: number[] = []
    for (let seed = 1; seed <= runCount; seed++) {
      const label = `  ${formatBytes(pieceBytes)} #${seed}:`
      const timeoutSeconds = best && TIMEOUT_FACTOR * best.seconds + 1
      await testbed.reset()
      try {
        const run = await runBrowserTrial(testbed, {
          scenario,
          implementation: 'tuned',
          seed,
          pieceBytes,
          timeoutSeconds,
        })
        times.push(run.seconds)
        console.log(label, formatRun(run))
      } catch (error) {
        if (!(error instanceof DOMException && error.name === 'TimeoutError')) throw error
        times.push(Infinity)
        console.log(label, error.message)
      }
    }
    const seconds = computeMedian(times)
    if (seconds < (best?.seconds ?? Infinity)) best = { pieceBytes, seconds }
  }
  if (!best) throw new Error(`WebTorrent timed out in ${scenario.name} with every piece length.`)
  console.log(
    `Best tunedPieceBytes for ${scenario.name}: ${formatBytes(best.pieceBytes)}, ${formatSeconds(best.seconds)}`,
  )
}
