import { randomBytes } from 'node:crypto'
import { readFile } from 'node:fs/promises'
import {
  answerPrompt,
  expect,
  getButton,
  getItems,
  getMetric,
  getRoomSummary,
  getRosterRow,
  isCloseWarningActive,
  navigatePastWarning,
  pickFile,
  readInviteLink,
  readTabName,
  reloadPage,
  saveFile,
  saveZip,
  setTabName,
  shareTextFile,
  test,
  waitUntilOnline,
} from './demo-page.ts'

const createText = () => randomBytes(20_000).toString('hex')

const navigateAway = (page) => navigatePastWarning(page, () => page.goto('about:blank'))

/** Sends SIGKILL to all of the browser's processes, so that no page runs its `pagehide` listener. */
async function killBrowser(context) {
  const session = await context.browser().newBrowserCDPSession()
  const { processInfo } = await session.send('SystemInfo.getProcessInfo')
  const closed = context.waitForEvent('close')
  process.kill(-processInfo.find(({ type }) => type === 'browser').id, 'SIGKILL')
  await closed
}

// Version 0.1 of the page wrote this fixture. It must open in every later version: never regenerate it.
test('the key, label and stores of format 1 open, with a closed tab’s file', async ({ demo }) => {
  const { executorKey, ...storage } = JSON.parse(
    await readFile(new URL('demo-format-1.json', import.meta.url), 'utf8'),
  )
  const storageState = { cookies: [], origins: [{ origin: new URL(demo.url).origin, ...storage }] }
  const page = await demo.openInNewBrowser(demo.url, { storageState })
  expect(await readTabName(page)).toBe('Front desk')
  expect(await readInviteLink(page)).toContain(`#${executorKey}`)
  await expect(getItems(page)).toHaveText([/second\.txt.*Complete/s, /first\.txt.*Complete/s])
  expect(await saveZip(page, 'Save all')).toEqual({
    'first.txt': Buffer.from('From the first tab. '.repeat(250)),
    'second.txt': Buffer.from('From the second tab. '.repeat(250)),
  })
})

test('after the browser is killed, one tab has its name and serves what two tabs stored', async ({
  demo,
  playwright,
  launchOptions,
}, testInfo) => {
  test.skip(process.platform === 'win32', 'It kills a process group.')
  const launchBrowser = () =>
    playwright.chromium.launchPersistentContext(testInfo.outputPath('profile'), launchOptions)
  const texts = { 'first.txt': createText(), 'second.txt': createText() }
  const killed = await launchBrowser()
  const first = await demo.open(demo.url, killed)
  const second = await demo.open(demo.url, killed)
  const [name, link] = [await readTabName(first), await readInviteLink(first)]
  await shareTextFile(first, 'first.txt', texts['first.txt'])
  await navigateAway(first)
  await shareTextFile(second, 'second.txt', texts['second.txt'])
  await killBrowser(killed)
  // The tracker forgets the room too, so only the second tab's store has the record of its file.
  await demo.start()

  const restarted = await launchBrowser()
  try {
    const page = await demo.open(demo.url, restarted)
    expect(await readTabName(page)).toBe(name)
    const guest = await demo.openInNewBrowser(link)
    for (const reader of [page, guest]) {
      await expect(getItems(reader)).toHaveText([/Complete/, /Complete/])
      const files = await saveZip(reader, 'Save all')
      for (const [path, text] of Object.entries(texts)) expect(String(files[path])).toBe(text)
    }
    await expect(getRoomSummary(page)).toContainText('Everyone has everything. 1 person, 2 items.')

    // The publisher of this file is the closed tab's store.
    await getButton(page, 'Unpersist').click()
    await getButton(guest, 'Fetch again').click()
    expect(String((await saveFile(guest, 'Save second.txt')).bytes)).toBe(texts['second.txt'])
  } finally {
    await restarted.close()
  }
})

test('a duplicated tab gets its own store, Back restores each tab’s name, and Rename does not reload', async ({
  demo,
}) => {
  const first = await demo.open()
  await pickFile(first, 'a.bin', randomBytes(200_000))
  await expect(getItems(first)).toHaveCount(1)
  // Like "Duplicate tab", this copies `sessionStorage`.
  const [duplicate] = await Promise.all([
    first.waitForEvent('popup'),
    first.evaluate(() => void open(location.href)),
  ])
  await expect(getMetric(first, 'Tabs that have it')).toHaveText('1 of 1')
  await expect(getMetric(first, 'Publisher sent')).toHaveText('1.00 copies')

  await first.evaluate(() => Object.assign(window, { isSameDocument: true }).origin)
  await setTabName(first, 'Front desk')
  await expect(getRosterRow(duplicate, 'Front desk')).toContainText('Publisher')
  expect(await first.evaluate(() => window.isSameDocument)).toBe(true)

  await navigateAway(first)
  const third = await demo.open()
  await first.goBack()
  await waitUntilOnline(first)
  const names = await Promise.all([first, duplicate, third].map(readTabName))
  expect([names[0], new Set(names).size]).toEqual(['Front desk', 3])
})

test('an older version stays saveable, even once expired, until the new one is complete', async ({
  demo,
}, testInfo) => {
  await demo.start({ dataDirectory: testInfo.outputPath('records') })
  const publisher = await demo.open()
  const link = await readInviteLink(publisher)
  const guest = await demo.openInNewBrowser(link)
  const texts = [createText(), createText(), createText()]
  await shareTextFile(publisher, 'notes.txt', texts[0])
  await expect(getItems(guest)).toHaveText([/Complete/])
  await navigateAway(guest)
  for (const text of texts.slice(1)) {
    await pickFile(publisher, 'notes.txt', text, 'text/plain', 'New version')
    await expect(publisher.getByLabel('Text preview')).toContainText(text.slice(0, 100))
  }
  await navigateAway(publisher)

  await guest.goto(link)
  await expect(guest.getByText('give the previous one')).toBeVisible()
  await reloadPage(guest)
  expect(String((await saveFile(guest, 'Save notes.txt')).bytes)).toBe(texts[0])
  await publisher.goBack()
  await expect(guest.getByLabel('Text preview')).toContainText(texts[2].slice(0, 100))
})

test('Clear covers one room, names last copies, keeps the tab’s name, and holds across a reload', async ({
  demo,
}) => {
  const page = await demo.open()
  const [name, otherRoomLink, otherText] = [await readTabName(page), await readInviteLink(page), createText()]
  await shareTextFile(page, 'other-room.txt', otherText)
  await page.getByRole('button', { name: 'Room:' }).click()
  await page.getByLabel('Name of a new room').fill('Physics')
  await getButton(page, 'Create').click()
  await answerPrompt(page, 'Switch')
  await expect(getButton(page, 'Room: Physics')).toBeVisible()

  const guest = await demo.openInNewBrowser(await readInviteLink(page))
  await shareTextFile(page, 'shared.txt', createText())
  await expect(getRoomSummary(page)).toContainText('Everyone has everything')
  await getButton(guest, 'Clear').click()
  await answerPrompt(guest, 'Clear')
  await expect(getItems(guest)).toHaveText([/Cleared/])
  await reloadPage(guest)
  await expect(getItems(guest)).toHaveText([/Cleared/])
  await expect(getRoomSummary(page)).toContainText(/0 of 1 person.*lacks shared\.txt/s)
  await shareTextFile(page, 'safe.txt', createText())
  await expect(getRosterRow(page, await readTabName(guest))).toContainText('Has it')

  await getButton(page, 'Clear').click()
  await expect(page.getByRole('dialog').getByRole('listitem')).toHaveText(['shared.txt'])
  await answerPrompt(page, 'Clear')
  await expect(page.getByRole('list', { name: 'Storage in use' })).toContainText(/this room\s*\d{1,3} B/)
  await reloadPage(page)
  await expect(getItems(page)).toHaveText([/Cleared/, /Cleared/])
  expect(await readTabName(page)).toBe(name)
  await page.goto(demo.url + new URL(otherRoomLink).hash)
  await expect(getItems(page)).toHaveText([/other-room/])
  expect(String((await saveFile(page)).bytes)).toBe(otherText)
})

test('a Destroy and an Unpersist made offline are pending until the server is back', async ({ demo }) => {
  const page = await demo.open()
  const guest = await demo.openInNewBrowser(await readInviteLink(page))
  await shareTextFile(page, 'kept.txt', createText())
  await shareTextFile(page, 'wrong.txt', createText())
  await expect(getRoomSummary(page)).toContainText('Everyone has everything. 1 person, 2 items.')
  expect(await isCloseWarningActive(page)).toBe(false)

  await demo.stop()
  await expect(page.getByText('The server cannot be reached')).toBeVisible()
  await getButton(page, 'Destroy').click()
  await answerPrompt(page, 'Destroy')
  await expect(getItems(page)).toHaveText([/kept/])
  await getButton(page, 'Unpersist').click()
  await expect(page.getByText('is pending')).toHaveText([/Destroying “wrong.txt”/, /Unpersisting “kept.txt”/])
  expect(await isCloseWarningActive(page)).toBe(true)

  await navigateAway(page)
  await demo.start()
  await page.goBack()
  await expect(getItems(guest)).toHaveText([/kept.*Unpersisted/s])
  await expect(page.getByText('is pending')).toHaveCount(0)
})
