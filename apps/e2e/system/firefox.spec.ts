/** Playwright cannot drive Debian's Firefox, so Puppeteer does. */
import { randomBytes } from 'node:crypto'
import { mkdir, readFile, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import puppeteer from 'puppeteer-core'
import { findProgram } from '#harness'
import { createRoom } from '#protocol'
import { test as base, expect, getMetric, pickFile, saveFile } from '../test/demo-page.ts'

const test = base.extend({
  async firefox({ browserName: _ }, use, testInfo) {
    const downloadDirectory = testInfo.outputPath('downloads')
    await mkdir(downloadDirectory)
    const browser = await puppeteer.launch({
      browser: 'firefox',
      executablePath: findProgram('firefox-esr'),
      extraPrefsFirefox: { 'browser.download.folderList': 2, 'browser.download.dir': downloadDirectory },
    })
    const [page] = await browser.pages()
    const errors = []
    page.on('pageerror', (error) => errors.push(error))
    await use({ page, readDownload: (name) => readFile(join(downloadDirectory, name)) })
    await browser.close()
    expect(errors).toEqual([])
  },
})

/** Half of the content is compressible. */
const createContent = () =>
  Buffer.concat([randomBytes(700_000), Buffer.from(randomBytes(350_000).toString('hex'))])

test('Firefox and Chromium exchange files both ways through the demo, over a direct link', async ({
  demo,
  firefox,
}, testInfo) => {
  await demo.start({ metrics: true })
  const url = `${demo.url}#${createRoom().driverKey}`
  const [chromium] = await Promise.all([demo.open(url), firefox.page.goto(url)])

  const outbound = createContent()
  await pickFile(chromium, 'outbound.bin', outbound)
  await expect(getMetric(chromium, 'Tabs that have it')).toHaveText('1 of 1')
  await firefox.page.locator('::-p-xpath(//button[normalize-space()="Save"])').click()
  await expect(async () =>
    expect(outbound.equals(await firefox.readDownload('outbound.bin'))).toBe(true),
  ).toPass()

  const inbound = createContent()
  await writeFile(testInfo.outputPath('inbound.bin'), inbound)
  const fileInput = await firefox.page.$('::-p-xpath(//label[normalize-space()="Files"]/input)')
  await fileInput.uploadFile(testInfo.outputPath('inbound.bin'))
  await chromium.getByRole('button', { name: /^inbound\.bin/ }).click()
  await expect(chromium.getByRole('heading', { name: 'inbound.bin' })).toBeVisible()
  expect(inbound.equals((await saveFile(chromium)).bytes)).toBe(true)

  const metrics = await (await fetch(new URL('metrics', demo.url))).text()
  expect(Number(metrics.match(/^tabcast_relayed_bytes_total (\d+)/m)[1])).toBeLessThan(inbound.length / 2)
})
