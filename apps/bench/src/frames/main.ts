/** `npm run bench:frames`: times the built visualizer's frames with the synthetic telemetry of a large room. */
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { chromium } from '@playwright/test'
import { build } from 'vite'
import { CHROMIUM_ARGS, findChromium } from '#harness'
import { ROOT_DIRECTORY } from '../paths.ts'
import { PIECE_COUNT, PIECES_PER_SECOND, TAB_COUNT } from './synthetic-tab.ts'

const WARM_UP_MS = 2000
const DURATION_MS = 6000

await using outputDirectory = await mkdtempDisposable(join(tmpdir(), 'tabcast-frames-'))
await using browser = await chromium.launch({ executablePath: findChromium(), args: CHROMIUM_ARGS })
await build({
  configFile: false,
  root: ROOT_DIRECTORY,
  logLevel: 'error',
  build: {
    outDir: outputDirectory.path,
    lib: { entry: 'apps/bench/src/frames/page.ts', formats: ['es'], fileName: 'page' },
  },
})
const page = await browser.newPage({ viewport: { width: 1100, height: 1100 } })
page.on('pageerror', console.error)
await page.addScriptTag({ path: join(outputDirectory.path, 'page.js'), type: 'module' })
await page.waitForTimeout(WARM_UP_MS)
const framesMs = (await page.evaluate((ms) => measureFrames(ms), DURATION_MS)).sort((a, b) => a - b)
const formatQuantile = (quantile: number) =>
  `${framesMs[Math.floor(quantile * (framesMs.length - 1))]?.toFixed(1)} ms`
console.log(`${TAB_COUNT} tabs, ${PIECE_COUNT} pieces, ${TAB_COUNT * PIECES_PER_SECOND} transfers a second`)
console.log(`${((1000 * framesMs.length) / DURATION_MS).toFixed(0)} frames a second`)
console.log(
  `A frame: median ${formatQuantile(0.5)}, 95th percentile ${formatQuantile(0.95)}, longest ${formatQuantile(1)}`,
)
