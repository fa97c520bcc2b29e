/** `--profile`: a CPU profile of one tab's main thread. */
import { existsSync, readFileSync } from 'node:fs'
import { mkdir, writeFile } from 'node:fs/promises'
import { SourceMap } from 'node:module'
import { basename, join } from 'node:path'
import { OUTPUT_DIRECTORY, ROOT_DIRECTORY } from '../paths.ts'
import { formatTextTable } from '../report/tables.ts'
import type { TestbedTab } from './testbed.ts'

const TOP_FUNCTION_COUNT = 25

interface CallFrame {
  functionName: string
  url: string
  lineNumber: number
  columnNumber: number
}

/** The build is minified, so call frames are resolved through its source maps. */
function createFrameFormatter(): (frame: CallFrame) => string {
  const maps = new Map<string, SourceMap>()
  return ({ functionName, url, lineNumber, columnNumber }) => {
    const mapFile = join(ROOT_DIRECTORY, 'dist/browser', `${basename(url)}.map`)
    if (!maps.has(url) && existsSync(mapFile))
      maps.set(url, new SourceMap(JSON.parse(readFileSync(mapFile, 'utf8'))))
    const entry = maps.get(url)?.findEntry(lineNumber, columnNumber)
    if (!entry || !('originalSource' in entry) || !entry.originalSource)
      return `${functionName} ${basename(url)}`
    return `${functionName} ${entry.originalSource.replaceAll('../', '')}:${entry.originalLine + 1}`
  }
}

/** Starts the profiler. The returned function stops it, saves a file for DevTools, and formats the top functions. */
export async function startProfile({ page, label }: TestbedTab): Promise<() => Promise<string>> {
  const session = await page.createCDPSession()
  await session.send('Profiler.enable')
  await session.send('Profiler.start')

  return async () => {
    const { profile } = await session.send('Profiler.stop')
    const file = join(OUTPUT_DIRECTORY, `${label}.cpuprofile`)
    await mkdir(OUTPUT_DIRECTORY, { recursive: true })
    await writeFile(file, JSON.stringify(profile))

    const sampleMs = (profile.endTime - profile.startTime) / 1000 / (profile.samples?.length ?? 1)
    const formatFrame = createFrameFormatter()
    const selfMs = new Map<string, number>()
    for (const { callFrame, hitCount = 0 } of profile.nodes) {
      const name = formatFrame(callFrame)
      selfMs.set(name, (selfMs.get(name) ?? 0) + hitCount * sampleMs)
    }
    const topFunctions = [...selfMs].sort(([, a], [, b]) => b - a).slice(0, TOP_FUNCTION_COUNT)
    return `${formatTextTable([[label, 'self ms'], ...topFunctions.map(([name, ms]) => [name, ms.toFixed(0)])])}\n${file}`
  }
}
