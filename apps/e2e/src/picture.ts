/** `npm run picture`: takes a screenshot of the demo in mid-transfer, for the README. */
import { readFile, writeFile } from 'node:fs/promises'
import { chromium, type Page } from '@playwright/test'
import UPNG from 'upng-js'
import { CHROMIUM_ARGS, findChromium } from '#harness'
import { startDemoServer } from '../../cli/src/demo-server.ts'

const PICTURE_PATH = 'docs/spread.png'
const COLOR_COUNT = 128

async function takeScreenshot(page: Page): Promise<void> {
  const clickButton = (name: string) => page.getByRole('button', { name, exact: true }).click()
  await page.getByLabel('Upload limit').selectOption('2 MiB/s')
  await clickButton('Add 6 executors')
  // The first sample opens the links, so that the second shows only the transfer.
  await clickButton('Send random bytes')
  await page.getByText('6 of 6', { exact: true }).waitFor()
  await page.getByLabel('Upload limit').selectOption('64 KiB/s')
  await clickButton('Send cities')
  await page.getByRole('heading', { name: 'Cities of the world' }).waitFor()
  await page
    .getByRole('listitem')
    .filter({ hasText: /^\s*Executor 1\s+[6-8]\d%/ })
    .waitFor()
  const clip = (await page.locator('.broadcast-panel').boundingBox()) ?? undefined
  await page.screenshot({ path: PICTURE_PATH, clip })
}

/** The page has few colors, so a palette takes a third of the bytes. */
async function reduceColors(): Promise<void> {
  const image = UPNG.decode(new Uint8Array(await readFile(PICTURE_PATH)).buffer)
  await writeFile(
    PICTURE_PATH,
    new Uint8Array(UPNG.encode(UPNG.toRGBA8(image), image.width, image.height, COLOR_COUNT)),
  )
}

const server = await startDemoServer({ port: 0, staticDirectory: 'dist/demo' })
const browser = await chromium.launch({ executablePath: findChromium(), args: CHROMIUM_ARGS })
try {
  const page = await browser.newPage({
    viewport: { width: 1360, height: 1000 },
    deviceScaleFactor: 1.5,
    colorScheme: 'dark',
  })
  await page.goto(server.url)
  await takeScreenshot(page)
  await reduceColors()
  console.log(`Wrote ${PICTURE_PATH}`)
} finally {
  await browser.close()
  await server.close()
}
