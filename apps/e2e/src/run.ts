/** Fetches the browser tests' prerequisites, then runs Playwright in an isolated network namespace. */
import { DATA, ensureChromium, ensurePrograms, fetchDataPackage, PROGRAMS, runIsolated } from '#harness'

const args = process.argv.slice(2)
await ensureChromium()
if (args.some((arg) => arg.includes('system'))) await ensurePrograms(...PROGRAMS)
await Promise.all(
  [DATA.cities, DATA.faceApi, DATA.typescriptBefore, DATA.typescriptAfter].map(fetchDataPackage),
)
process.exitCode = await runIsolated('playwright', ['test', ...args])
