import { runCliExperiment } from './cli-experiment.ts'
import type { ExperimentResult, Results } from './results.ts'
import { runSimulatedExperiment } from './simulator/experiment.ts'
import { runTrackerLoadExperiment } from './tracker-load/index.ts'

/** A benchmark that has its own runner and needs no browser. */
export interface Experiment {
  name: string
  summary: string
  run(results: Results): Promise<ExperimentResult>
}

export const EXPERIMENTS: Experiment[] = [
  {
    name: 'simulated',
    summary: 'the real scheduler on a virtual clock; large rooms have 8 Mbit/s uplinks and 40 ms round trips',
    run: runSimulatedExperiment,
  },
  {
    name: 'tracker-load',
    summary: 'one tracker process with 10,000 tabs on loopback',
    run: runTrackerLoadExperiment,
  },
  {
    name: 'cli',
    summary: 'the command line beside rsync on loopback, one run each, process start included',
    run: runCliExperiment,
  },
]
