/** Drives the built demo through its controls. Every test also fails on a page error, a CSP violation or an outside request. */
import { readFile } from 'node:fs/promises'
import AxeBuilder from '@axe-core/playwright'
import { test as base, expect } from '@playwright/test'
import { unzipSync } from 'fflate'
import type { Tracker } from '#tracker'
import { startDemoServer } from '../../cli/src/demo-server.ts'
import { LISTEN_HOST } from '../src/site.ts'

export { expect }

export const test = base.extend({
  async demo({ browser, context }, use) {
    const errors = []
    const contexts = []
    let server: Tracker
    let port = 0

    function collectErrors(context) {
      context.on('weberror', (error) => errors.push(error.error()))
      context.on(
        'console',
        (message) => /Content.Security.Policy/i.test(message.text()) && errors.push(message.text()),
      )
      context.on('request', (request) => {
        const { protocol, origin } = new URL(request.url())
        // The PDF viewer loads its own resources.
        if (!protocol.startsWith('chrome') && !origin.endsWith(`:${port}`))
          errors.push(`Outside request: ${request.url()}`)
      })
      return context
    }

    const demo = {
      get url() {
        return server.url
      },
      async start(options = {}) {
        await server?.close()
        // Under a prefix, so that an absolute URL anywhere in the page fails.
        server = await startDemoServer({
          port,
          host: LISTEN_HOST,
          prefix: '/class',
          staticDirectory: 'dist/demo',
          ...options,
        })
        port = Number(new URL(server.url).port)
      },
      stop: () => server.close(),
      /** Opens a tab, by default in the test's browser context. */
      async open(url = server.url, targetContext = context) {
        const page = await targetContext.newPage()
        page.setDefaultTimeout(30_000)
        await page.goto(url)
        await waitUntilOnline(page)
        return page
      },
      /** Opens a tab in a new context, which shares no storage with the others. */
      async openInNewBrowser(url, contextOptions = {}) {
        contexts.push(collectErrors(await browser.newContext(contextOptions)))
        return demo.open(url, contexts.at(-1))
      },
    }
    await demo.start()
    collectErrors(context)
    await use(demo)
    await Promise.all([context, ...contexts].map((context) => context.close()))
    await server.close()
    expect(errors).toEqual([])
  },
})

export const PHONE = { viewport: { width: 375, height: 667 }, hasTouch: true, isMobile: true }

export const getButton = (scope, name) => scope.getByRole('button', { name, exact: true })
export const getMetric = (page, name) => page.locator('.metrics div', { hasText: name }).locator('dd')
export const getMatrixRows = (page) =>
  page.getByRole('list', { name: 'Pieces held by each tab' }).getByRole('listitem')
export const getItems = (page) =>
  page.getByRole('region', { name: /^(Broadcasts|Shared with you)$/ }).getByRole('listitem')
export const getRosterRow = (page, label) =>
  page.getByRole('region', { name: 'Who has it' }).getByRole('listitem').filter({ hasText: label })
export const getRoomSummary = (page) => page.locator('.room-summary summary')
export const readTabName = (page) => page.getByLabel('This tab’s name').inputValue()
export const waitUntilOnline = (page) => expect(page.getByText(/tabs? in this room/)).toBeVisible()
export const answerPrompt = (page, choice) => getButton(page.getByRole('dialog'), choice).click()

export function pickFile(page, name, buffer, mimeType = 'application/octet-stream', pickerLabel = 'Files') {
  return page
    .getByLabel(pickerLabel, { exact: true })
    .setInputFiles({ name, mimeType, buffer: Buffer.from(buffer) })
}

/** Publishes a text file, and waits until the page previews it. */
export async function shareTextFile(page, name, text) {
  await pickFile(page, name, text, 'text/plain')
  await expect(page.getByLabel('Text preview')).toContainText(text.slice(0, 100))
}

export async function setTabName(page, name) {
  await page.getByLabel('This tab’s name').fill(name)
  await page.keyboard.press('Enter')
}

/** Drags a file or directory in from the desktop. */
export async function dropPath(page, path) {
  const session = await page.context().newCDPSession(page)
  const data = { items: [], files: [path], dragOperationsMask: 1 }
  for (const type of ['dragEnter', 'dragOver', 'drop'])
    await session.send('Input.dispatchDragEvent', { type, x: 300, y: 300, data })
}

/** Pauses a page's scripts with its connections left open, as a closed lid does. Returns the function that resumes it. */
export async function suspendTab(page) {
  const session = await page.context().newCDPSession(page)
  await session.send('Debugger.enable')
  await session.send('Debugger.pause')
  return () => session.detach()
}

/** Runs `navigate`, accepting the warning that a page with the only copy gives. */
export async function navigatePastWarning(page, navigate) {
  const acceptDialog = (dialog) => dialog.accept()
  page.on('dialog', acceptDialog)
  await navigate()
  page.off('dialog', acceptDialog)
}

export async function reloadPage(page) {
  await navigatePastWarning(page, () => page.reload())
  await waitUntilOnline(page)
}

export async function readInviteLink(page) {
  await getButton(page, 'Invite').click()
  const link = await page.getByRole('textbox', { name: 'Invite link' }).inputValue()
  await getButton(page, 'Done').click()
  return link
}

export async function saveFile(page, buttonName = 'Save') {
  const [download] = await Promise.all([page.waitForEvent('download'), getButton(page, buttonName).click()])
  return { name: download.suggestedFilename(), bytes: await readFile(await download.path()) }
}

/** Returns the saved zip's contents by path. */
export async function saveZip(page, buttonName) {
  const entries = Object.entries(unzipSync((await saveFile(page, buttonName)).bytes))
  return Object.fromEntries(entries.map(([path, bytes]) => [path, Buffer.from(bytes)]))
}

export function isCloseWarningActive(page) {
  return page.evaluate(() => !dispatchEvent(new Event('beforeunload', { cancelable: true })))
}

export async function expectAccessible(page) {
  // The default mode opens a second page to gather results, which a page without frames does not need.
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze()
  expect(violations.map(({ id, nodes }) => [id, ...nodes.map((node) => node.html)])).toEqual([])
}
