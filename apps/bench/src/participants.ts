/** The role, network and configuration of each host in a run. */
import { hash } from 'node:crypto'
import { IMPLEMENTATIONS, type ImplementationName } from './implementations.ts'
import { type BenchmarkScenario, getReaderMbps } from './scenario.ts'
import type { HostSpec, Testbed, TestbedTab } from './testbed/testbed.ts'

/** The parameters of one run. */
export interface Trial {
  scenario: BenchmarkScenario
  implementation: ImplementationName
  /** Selects the readers that churn kills. */
  seed: number
  pieceBytes?: number
  /** Limits the timed part of the run. */
  timeoutSeconds?: number
  trace?: boolean
  /** The label of the tab to profile. */
  profile?: string
}

export interface Participants {
  source: TestbedTab
  readers: TestbedTab[]
  /** The subset of `readers` that churn kills. */
  killedReaders: TestbedTab[]
  joiners: TestbedTab[]
  observers: TestbedTab[]
}

export const getSourceHostSpec = ({ sourceMbps, blocksUdp }: BenchmarkScenario): HostSpec => ({
  uplinkMbps: sourceMbps,
  blocksUdp,
})

export const getReaderHostSpec = (scenario: BenchmarkScenario, index: number): HostSpec => ({
  uplinkMbps: getReaderMbps(scenario, index),
  impairment: scenario.impairment,
  blocksUdp: scenario.blocksUdp,
})

function sampleTabs(tabs: TestbedTab[], count: number, seed: number): TestbedTab[] {
  const getRank = ({ label }: TestbedTab) => hash('sha256', `${seed} ${label}`, 'buffer').readUInt32BE()
  return tabs.toSorted((a, b) => getRank(a) - getRank(b)).slice(0, count)
}

export async function openParticipants(testbed: Testbed, trial: Trial): Promise<Participants> {
  const { scenario, implementation, seed, pieceBytes, trace } = trial
  const { readMode, uploadBytesPerSecond, isHidden, churnCount = 0, freeRiderCount = 0 } = scenario
  const { tabConfig } = IMPLEMENTATIONS[implementation]
  if (!tabConfig) throw new Error(`The implementation ${implementation} does not run in a browser.`)
  const commonConfig = {
    ...tabConfig,
    pieceBytes: pieceBytes ?? (tabConfig.isTuned ? scenario.tunedPieceBytes : undefined),
    isTraced: trace,
    readMode,
    uploadBytesPerSecond,
    isHidden,
  }
  const openTab = (hostSpec: HostSpec, label: string, isFreeRider = false) =>
    testbed.openTab(hostSpec, { ...commonConfig, label, isFreeRider }, scenario.usesPlainHttp)
  const openTabs = (role: string, length: number) =>
    Promise.all(
      Array.from({ length }, (_, index) =>
        openTab(
          getReaderHostSpec(scenario, index),
          `${role}-${index + 1}`,
          role === 'reader' && index < freeRiderCount,
        ),
      ),
    )

  const [source, readers, joiners, observers] = await Promise.all([
    openTab(getSourceHostSpec(scenario), 'source'),
    openTabs('reader', scenario.readerCount),
    openTabs('joiner', churnCount),
    openTabs('observer', scenario.hasObserver ? 1 : 0),
  ])
  if (scenario.sharedMbps) await testbed.addSharedBottleneck(scenario.sharedMbps)
  return { source, readers, killedReaders: sampleTabs(readers, churnCount, seed), joiners, observers }
}
