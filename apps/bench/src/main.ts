/** `npm run bench`: installs and builds with network access, then measures in an isolated network namespace. */
import {
  canIsolate,
  captureOutput,
  ensureChromium,
  ensurePrograms,
  fetchDataPackage,
  isIsolated,
  runIsolated,
} from '#harness'
import { type BenchmarkPlan, parsePlan } from './options.ts'
import { ROOT_DIRECTORY } from './paths.ts'
import { writeReport } from './report/document.ts'
import {
  LOCAL_RESULTS_FILE,
  mergeResults,
  PUBLISHED_RESULTS_FILE,
  readResults,
  writeResults,
} from './results.ts'
import { getLibraries, runPlan } from './session.ts'
import { installWebTorrent } from './testbed/webtorrent.ts'

async function installPrerequisites(plan: BenchmarkPlan): Promise<void> {
  if (process.platform !== 'linux')
    throw new Error(`The benchmark requires Linux network namespaces; the platform is ${process.platform}.`)
  await ensureChromium()
  await ensurePrograms('ip', 'tc', 'nsenter', 'unshare')
  for (const { payload, previousPayload, impairment, blocksUdp, implementations } of plan.scenarios) {
    if (impairment) await ensurePrograms('wirefilter')
    if (blocksUdp) await ensurePrograms('nft')
    if (implementations.includes('rsync')) await ensurePrograms('rsync')
    for (const data of [payload, previousPayload])
      if (data?.kind === 'package') await fetchDataPackage(data.spec)
  }
  const libraries = getLibraries(plan)
  if (libraries.has('webtorrent')) await installWebTorrent()
  const runsCli = plan.experiments.some(({ name }) => name === 'cli')
  if (runsCli) await ensurePrograms('rsync')
  if ((libraries.has('tabcast') || runsCli) && plan.options.build)
    await captureOutput('npm', ['run', 'build:library', '--prefix', ROOT_DIRECTORY])
}

async function publishResults(): Promise<void> {
  const results = mergeResults(readResults(PUBLISHED_RESULTS_FILE), readResults(LOCAL_RESULTS_FILE))
  writeResults(PUBLISHED_RESULTS_FILE, results)
  console.log(`Wrote ${[PUBLISHED_RESULTS_FILE, ...(await writeReport(results))].join(', ')}`)
}

async function main(): Promise<number> {
  const plan = parsePlan(process.argv.slice(2))
  let succeeded = true
  if (plan.scenarios.length + plan.experiments.length > 0) {
    await installPrerequisites(plan)
    if (!isIsolated()) {
      if (!canIsolate())
        throw new Error('Cannot create a network namespace. Run as root, or enable user namespaces.')
      return runIsolated(process.execPath, [...process.execArgv, ...process.argv.slice(1), '--no-build'])
    }
    succeeded = await runPlan(plan)
  }
  if (plan.options.report) await publishResults()
  return succeeded ? 0 : 1
}

// An explicit exit stops the servers, which would otherwise wait for the sockets of killed tabs.
process.exit(await main())
