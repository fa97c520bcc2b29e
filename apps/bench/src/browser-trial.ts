/** One run in browsers: sets up the tabs, times the delivery, and verifies what was received. */
import { setTimeout } from 'node:timers/promises'
import { MiB } from '#protocol'
import type { TimeSpan } from './clock.ts'
import { type Delivery, prepareDelivery, readValues, type TrialDeliveryContext } from './delivery.ts'
import { computeSum, type RunMetrics } from './metrics.ts'
import { openParticipants, type Trial } from './participants.ts'
import { preparePayload } from './payloads.ts'
import { computeLowerBoundSeconds } from './scenario.ts'
import { readNetworkBytes, readProcessorSeconds, startMemorySampler } from './testbed/processes.ts'
import { startProfile } from './testbed/profile.ts'
import type { Testbed, TestbedTab } from './testbed/testbed.ts'
import { startTrace } from './testbed/trace.ts'

/** The default timeout is a minute more than the transfer takes at this aggregate rate. */
const MIN_BYTES_PER_SECOND = 0.2 * MiB

function raceTimeout<Result>(promise: Promise<Result>, seconds: number): Promise<Result> {
  const timeout = setTimeout(1000 * seconds, undefined, { ref: false }).then(() => {
    throw new DOMException(`The delivery did not finish within ${seconds.toFixed(1)} s.`, 'TimeoutError')
  })
  return Promise.race([promise, timeout])
}

async function startInstrumentation({ trace, profile }: Trial, tabs: TestbedTab[]) {
  const profiledTab = tabs.find(({ label }) => label === profile)
  if (profile && !profiledTab)
    throw new Error(
      `Invalid --profile ${profile}: expected one of ${tabs.map(({ label }) => label).join(', ')}.`,
    )
  const stopProfile = profiledTab && (await startProfile(profiledTab))
  const stopTrace = trace && (await startTrace(tabs))
  return async ({ readSpans }: Delivery) => {
    if (stopTrace) console.log(`\n${await stopTrace(readSpans)}\n`)
    if (stopProfile) console.log(`\n${await stopProfile()}\n`)
  }
}

async function verifyDelivery(
  { source, joinToken }: TrialDeliveryContext,
  { readSpans, valueIds }: Delivery,
): Promise<void> {
  const computeDigest = ({ page }: TestbedTab) => page.evaluate(() => window.tab.computeDigest())
  const [expected, ...digests] = await Promise.all([source, ...readSpans.keys()].map(computeDigest))
  if (readSpans.size === 0) {
    await readValues(source, joinToken, valueIds)
    digests.push(await computeDigest(source))
  }
  const mismatch = digests.find((digest) => digest !== expected)
  if (mismatch) throw new Error(`SHA-256 mismatch: published ${expected}, read ${mismatch}.`)
}

async function readTabCounters(tabs: TestbedTab[]) {
  const sendCounts = await Promise.all(tabs.map(({ page }) => page.evaluate(() => window.tab.getSendCount())))
  return { sendCount: computeSum(sendCounts), relayedBytes: await tabs[0]?.tracker.readRelayedBytes?.() }
}

const getLongestSeconds = (spans: TimeSpan[]) =>
  Math.max(...spans.map(({ startMs, endMs }) => endMs - startMs)) / 1000

export async function runBrowserTrial(testbed: Testbed, trial: Trial): Promise<RunMetrics> {
  const { scenario } = trial
  const payload = await preparePayload(scenario.payload, testbed.temporaryDirectory, scenario.broadcastCount)
  const defaultTimeoutSeconds =
    60 + (payload.bytes * Math.max(scenario.readerCount, 1)) / MIN_BYTES_PER_SECOND
  const participants = await openParticipants(testbed, trial)
  const { source, readers, killedReaders, joiners, observers } = participants
  const joinToken = await source.page.evaluate(() => window.tab.createRoom())
  const context = { ...participants, testbed, scenario, joinToken }
  for (const { page } of observers)
    await page.evaluate((token) => window.tab.showVisualizer(token), joinToken)
  if (scenario.previousPayload) {
    const previousPayload = await preparePayload(scenario.previousPayload, testbed.temporaryDirectory)
    await raceTimeout((await prepareDelivery(context, previousPayload))(), defaultTimeoutSeconds)
  }

  const lowerBoundSeconds = computeLowerBoundSeconds(scenario, payload.bytes)
  const survivors = readers.filter((tab) => !killedReaders.includes(tab))
  const tabs = [source, ...survivors, ...joiners, ...observers]
  const hosts = tabs.map(({ host }) => host)
  const stopMemorySampler = scenario.samplesMemory ? startMemorySampler(hosts) : undefined
  const deliver = await raceTimeout(
    prepareDelivery(context, payload, (1000 * (lowerBoundSeconds ?? 0)) / 2),
    defaultTimeoutSeconds,
  )
  await testbed.waitUntilIdle()
  const stopInstrumentation = await startInstrumentation(trial, tabs)
  const readHostCounters = () => ({
    sourceBytes: source.host.readCounters().sentBytes,
    networkBytes: readNetworkBytes(hosts),
    processorSeconds: readProcessorSeconds(hosts),
    timestampMs: performance.now(),
  })

  // The host counters are read closest to the delivery, so that they exclude the work of reading the others.
  const before = { ...(await readTabCounters(tabs)), ...readHostCounters() }
  const delivery = await raceTimeout(deliver(), trial.timeoutSeconds ?? defaultTimeoutSeconds)
  const after = { ...readHostCounters(), ...(await readTabCounters(tabs)) }
  const memoryGrowthBytes = stopMemorySampler?.()
  await stopInstrumentation(delivery)
  await verifyDelivery(context, delivery)

  const { publishSpan, readSpans } = delivery
  const getReadSpans = (group: TestbedTab[]) => group.flatMap((tab) => readSpans.get(tab) ?? [])
  const survivorSpans = getReadSpans(survivors)
  const totalSpan = {
    startMs: scenario.timerStart
      ? publishSpan.startMs
      : Math.min(...survivorSpans.map(({ startMs }) => startMs)),
    endMs: readers.length > 0 ? Math.max(...survivorSpans.map(({ endMs }) => endMs)) : publishSpan.endMs,
  }
  const processorSeconds = after.processorSeconds - before.processorSeconds
  return {
    payloadBytes: payload.bytes,
    readerCount: readers.length,
    ...(lowerBoundSeconds && { lowerBoundSeconds }),
    seconds: getLongestSeconds(scenario.arrivalIntervalMs ? survivorSpans : [totalSpan]),
    ...(joiners.length > 0 && { joinerSeconds: getLongestSeconds(getReadSpans(joiners)) }),
    copies: (after.sourceBytes - before.sourceBytes) / payload.bytes,
    networkBytes: after.networkBytes - before.networkBytes,
    ...(after.relayedBytes !== undefined && {
      relayedBytes: after.relayedBytes - (before.relayedBytes ?? 0),
    }),
    sendCount: after.sendCount - before.sendCount,
    processorSeconds,
    busyCores: (1000 * processorSeconds) / (after.timestampMs - before.timestampMs),
    longestTaskMs: await source.page.evaluate((span) => window.tab.getLongestTaskMs(span), totalSpan),
    ...(memoryGrowthBytes !== undefined && { memoryGrowthBytes }),
  }
}
