/** Drives the tabs through the delivery of one payload. */
import { setTimeout } from 'node:timers/promises'
import type { Milliseconds } from '#protocol'
import type { TimeSpan } from './clock.ts'
import type { Participants } from './participants.ts'
import type { PreparedPayload } from './payloads.ts'
import type { BenchmarkScenario } from './scenario.ts'
import type { Testbed, TestbedTab } from './testbed/testbed.ts'

export interface TrialDeliveryContext extends Participants {
  testbed: Testbed
  scenario: BenchmarkScenario
  joinToken: string
}

export interface Delivery {
  publishSpan: TimeSpan
  valueIds: string[]
  /** Has no entry for a killed reader. */
  readSpans: Map<TestbedTab, TimeSpan>
}

const publishValues = ({ page }: TestbedTab, index?: number) =>
  page.evaluate((index) => window.tab.publishValues(index), index)

export const readValues = (
  { page }: TestbedTab,
  joinToken: string,
  valueIds: (string | null)[],
  firstIndex = 0,
) => page.evaluate((request) => window.tab.readValues(request), { joinToken, valueIds, firstIndex })

async function loadPayload({ page }: TestbedTab, { files, valueSpecs }: PreparedPayload): Promise<void> {
  if (files.length > 0) await (await page.$('input'))?.uploadFile(...files)
  await page.evaluate((specs) => window.tab.createValues(specs), valueSpecs)
}

async function readInAllTabs(
  context: TrialDeliveryContext,
  valueIds: (string | null)[],
  churnDelayMs: Milliseconds,
) {
  const { testbed, scenario, readers, killedReaders, joiners, joinToken } = context
  const readSpans = new Map<TestbedTab, TimeSpan>()
  async function readAfterDelay(tab: TestbedTab, delayMs: Milliseconds): Promise<void> {
    if (delayMs > 0) await setTimeout(delayMs)
    const span = readValues(tab, joinToken, valueIds)
    if (killedReaders.includes(tab)) span.catch(() => {})
    else readSpans.set(tab, await span)
  }
  await Promise.all([
    ...readers.map((tab, index) => readAfterDelay(tab, index * (scenario.arrivalIntervalMs ?? 0))),
    ...joiners.map((tab) => readAfterDelay(tab, churnDelayMs)),
    ...killedReaders.map((tab) => setTimeout(churnDelayMs).then(() => testbed.killHost(tab.host))),
  ])
  return readSpans
}

/** Every span of the result covers all rounds. */
async function deliverSequentially(
  { source, readers, joinToken }: TrialDeliveryContext,
  roundCount: number,
): Promise<Delivery> {
  const span = { startMs: Infinity, endMs: 0 }
  for (let index = 0; index < roundCount; index++) {
    const { startMs, valueIds } = await publishValues(source, index)
    await Promise.all(readers.map((tab) => readValues(tab, joinToken, valueIds, index)))
    span.startMs = Math.min(span.startMs, startMs)
    span.endMs = await source.page.evaluate((ids) => window.tab.destroyValues(ids), valueIds)
  }
  return { publishSpan: span, valueIds: [], readSpans: new Map(readers.map((tab) => [tab, span])) }
}

/** Performs the steps that the scenario does not time, and returns a function that performs the others. */
export async function prepareDelivery(
  context: TrialDeliveryContext,
  payload: PreparedPayload,
  churnDelayMs: Milliseconds = 0,
): Promise<() => Promise<Delivery>> {
  const { scenario, source, readers, joinToken } = context
  await loadPayload(source, payload)
  const roundCount = payload.valueSpecs.length
  if (scenario.isSequential && roundCount > 1) return () => deliverSequentially(context, roundCount)

  const published = scenario.timerStart ? undefined : await publishValues(source)
  let pendingReads: Promise<Delivery['readSpans']> | undefined
  if (scenario.timerStart === 'connected') {
    await Promise.all(
      readers.map(({ page }) => page.evaluate((token) => window.tab.joinRoom(token), joinToken)),
    )
    pendingReads = readInAllTabs(context, [null], churnDelayMs)
    pendingReads.catch(() => {})
  }
  return async () => {
    const { valueIds, ...publishSpan } = published ?? (await publishValues(source))
    const readSpans = await (pendingReads ?? readInAllTabs(context, valueIds, churnDelayMs))
    return { publishSpan, valueIds, readSpans }
  }
}
