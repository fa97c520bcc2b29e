import { createRoom } from '#protocol'
import {
  answerPrompt,
  expect,
  expectAccessible,
  getButton,
  getItems,
  getMetric,
  getRoomSummary,
  getRosterRow,
  readInviteLink,
  reloadPage,
  saveFile,
  setTabName,
  shareTextFile,
  test,
} from './demo-page.ts'

const getRoomButton = (page) => page.getByRole('button', { name: 'Room:' })

async function submitRoomForm(page, label, text) {
  await getRoomButton(page).click()
  await page.getByRole('textbox', { name: label }).fill(text)
  await page.keyboard.press('Enter')
}

test('rooms are created, named, switched, exported and left, and a bad link changes nothing', async ({
  demo,
}) => {
  const page = await demo.open()
  await submitRoomForm(page, 'Room name', 'Biology')
  await expect(getRoomButton(page)).toHaveText('Biology')
  const biologyLink = await readInviteLink(page)
  const guest = await demo.openInNewBrowser(biologyLink)
  await expect(getRoomButton(guest)).toHaveText('Biology')
  await shareTextFile(page, 'cells.txt', 'Mitochondria')
  await expect(getRoomSummary(page)).toContainText('Everyone has everything')

  await guest.goto(biologyLink.slice(0, -3))
  await expect(guest.getByRole('alert').filter({ hasText: 'cut short' })).toBeVisible()
  expect(guest.url()).toBe(biologyLink)
  await expect(getItems(guest)).toHaveText([/cells/])

  await submitRoomForm(page, 'Name of a new room', 'Physics')
  await expect(getRoomButton(page)).toHaveText('Physics')
  await expect(getItems(page)).toHaveCount(0)
  await reloadPage(page)
  await getRoomButton(page).click()
  await expectAccessible(page)
  await getButton(page, 'Export key').click()
  const keyFile = await saveFile(page, 'Save key file')
  await submitRoomForm(guest, 'Invite link or exported key', String(keyFile.bytes).trim())
  await answerPrompt(guest, 'Switch')
  await expect(getRoomButton(guest)).toHaveText('Physics')
  await expect(guest.getByText('Share your own')).toBeVisible()

  await getRoomButton(page).click()
  await page.getByRole('button', { name: 'Biology' }).click()
  await expect(page.getByLabel('Text preview')).toHaveText('Mitochondria')
  // The browser that drives a room keeps that role behind its own invite link.
  const ownLinkTab = await demo.open(biologyLink)
  await expect(getButton(ownLinkTab, 'Destroy')).toBeVisible()
  await ownLinkTab.close()

  await getRoomButton(page).click()
  await getButton(page, 'Leave room').click()
  await expect(page.getByRole('dialog').getByRole('listitem')).toHaveText(['cells.txt'])
  await answerPrompt(page, 'Leave')
  await expect(getRoomButton(page)).toHaveText('Physics')
  await reloadPage(page)
  await getRoomButton(page).click()
  await expect(page.getByRole('dialog')).toBeVisible()
  await expect(page.getByRole('button', { name: 'You can share' })).toHaveCount(0)
  const databaseNames = await page.evaluate(async () => (await indexedDB.databases()).map(({ name }) => name))
  expect(databaseNames.filter((name) => name.startsWith('tabcast/'))).toHaveLength(1)
})

test('a driver key leaves the address bar, a bad key is explained, and so is a server on loopback', async ({
  demo,
}) => {
  await demo.start({ host: undefined })
  const { driverKey, executorKey } = createRoom()
  const page = await demo.open(`${demo.url}#${driverKey}`)
  expect(page.url()).toBe(demo.url)
  await expectAccessible(page)
  await page.reload()
  await getButton(page, 'Invite').click()
  await expect(page.getByRole('textbox', { name: 'Invite link' })).toHaveValue(`${demo.url}#${executorKey}`)
  await expect(page.getByText('npm start -- --lan')).toBeVisible()
  await expectAccessible(page)

  await page.goto('about:blank')
  await page.goto(`${demo.url}#${driverKey.slice(0, -1)}`)
  await expect(page.getByRole('alert')).toContainText('cut short')
  expect(page.url()).toBe(demo.url)
})

test('a person who leaves in mid-transfer stays in the roster and the summary, across a reload', async ({
  demo,
}) => {
  const page = await demo.open()
  const guest = await demo.openInNewBrowser(await readInviteLink(page))
  await setTabName(guest, 'Row 1')
  await expect(guest.getByText('What is your name?')).toBeHidden()
  await page.getByLabel('Upload limit').selectOption('32 KiB/s')
  await getButton(page, 'Send random bytes').click()
  await expect(getRosterRow(page, 'Row 1')).toContainText(/Receiving · [1-9]/)
  await guest.close()
  await expect(getMetric(page, 'Tabs that have it')).toHaveText(/^0 of 1/)
  await expect(getRosterRow(page, 'Row 1')).toContainText(/Left · [1-9]/)
  await reloadPage(page)
  await expect(getRosterRow(page, 'Row 1')).toContainText(/Left · [1-9]/)
  await expect(getMetric(page, 'Saved by compression')).toHaveText('–')

  await shareTextFile(page, 'homework.txt', 'Chapter 4')
  await expect(getRoomSummary(page)).toContainText('Row 1 (left) lacks homework.txt')
  await getRoomSummary(page).click()
  await getButton(page, 'Remove Row 1').click()
  await expect(getRoomSummary(page)).toContainText('Nobody else has joined')
})
