import { randomBytes } from 'node:crypto'
import {
  expect,
  expectAccessible,
  getButton,
  getItems,
  getMatrixRows,
  getMetric,
  pickFile,
  readInviteLink,
  readTabName,
  test,
} from './demo-page.ts'

const readNumber = async (locator) => Number.parseFloat(await locator.innerText())

const hasVisibleTransfers = (page) =>
  page
    .locator('canvas#transfers')
    .evaluate((canvas) =>
      canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.some(Boolean),
    )

test('two clicks spread the cities; a piece is traced by keyboard, the spread replayed, and the table queried', async ({
  demo,
}) => {
  const page = await demo.open()
  await page.getByLabel('Upload limit').selectOption('512 KiB/s')
  await getButton(page, 'Add 6 executors').press('Enter')
  await expect(page.getByRole('img', { name: 'The mesh. Tabs: 7.' })).toBeVisible()
  await getButton(page, 'Broadcast a sample').press('Enter')
  await expect(page.getByRole('region', { name: 'Cities of the world' })).toBeFocused()
  await expect(page.locator('.tag')).toHaveText('Upload limit: 512 KiB/s')
  await expect(getMetric(page, 'Tabs that have it')).toHaveText('6 of 6')
  await expect(getMetric(page, 'Time')).toContainText('ideal')
  await expect(getMetric(page, 'Saved by compression')).toContainText('MiB')
  expect(await readNumber(getMetric(page, 'Publisher sent'))).toBeGreaterThanOrEqual(1)
  await expect(page.getByRole('cell', { name: /\d+ km/ })).toHaveCount(7)

  await page.getByRole('slider', { name: 'Piece to trace' }).press('End')
  const piece = page.getByRole('region', { name: 'Selected piece' })
  await expect(piece).toContainText(/7 copies.*SHA-256 [0-9a-f]{64}/s)
  await expect(piece.locator('.tree > ul > li > bdi')).toHaveText([await readTabName(page)])
  await expect(piece.getByRole('listitem')).toHaveCount(7)
  await expectAccessible(page)

  await page.getByRole('slider', { name: 'Timeline' }).press('Home')
  await expect(getMetric(page, 'Tabs that have it')).toHaveText('0 of 6')
  await expect(piece).toContainText('1 copy')
  await expect(async () => {
    await page.getByRole('slider', { name: 'Timeline' }).press('PageUp')
    expect(await hasVisibleTransfers(page)).toBe(true)
  }).toPass()
  await getButton(page, 'Play').click()
  await expect(getMetric(page, 'Tabs that have it')).toHaveText('6 of 6')

  await getButton(page, 'New version').click()
  await expect(getMetric(page, 'Saved by reuse')).toHaveText(/MiB\s+over 6 tabs/)
  await expect(getMetric(page, 'Publisher sent')).toHaveText(/^<?0\.[01]\d copies/)
  const changedRows = page.getByRole('table', { name: 'One row changed' }).locator('tbody tr')
  await expect(changedRows).toHaveCount(7)
  const [oldRow, newRow] = await Promise.all(
    [1, 2].map((index) => readNumber(changedRows.last().locator('td').nth(index))),
  )
  expect(newRow - oldRow).toBeCloseTo(0.01, 3)

  const readMetrics = () => page.locator('.metrics').innerText()
  const metrics = await readMetrics()
  await demo.stop()
  await expect(page.getByText('The server cannot be reached')).toBeVisible()
  await demo.start()
  await expect(page.getByText('7 tabs in this room')).toBeVisible()
  await expect.poll(readMetrics).toBe(metrics)

  await page.emulateMedia({ colorScheme: 'dark', reducedMotion: 'reduce' })
  await page.setViewportSize({ width: 360, height: 740 })
  await expect(page.locator('canvas#transfers')).toBeHidden()
  await expectAccessible(page)
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360)
})

test('with one executor corrupting and one dropping out, the rest finish and the corrupting one is marked', async ({
  demo,
}) => {
  const page = await demo.open()
  await page.getByLabel('Upload limit').selectOption('512 KiB/s')
  await getButton(page, 'Add 6 executors').click()
  await page.getByLabel('Corrupt: Executor 1').check()
  await getButton(page, 'Send random bytes').click()
  await expect(getMatrixRows(page).filter({ hasText: /sent \d+ corrupt/ })).toHaveText([/Executor 1/])
  await expect(page.getByText('Sent corrupt pieces', { exact: true })).toBeVisible()
  await getButton(page, 'Drop out: Executor 5').dblclick({ delay: 150 })
  await expect(getButton(page, 'Drop out: Executor 6')).toBeFocused()
  await expect(getMatrixRows(page).filter({ hasText: /Executor.*100%/s })).toHaveCount(5)
  await expect(getMetric(page, 'Tabs that have it')).toHaveText(/^[56] of 6/)

  const piece = page.getByRole('region', { name: 'Selected piece' })
  await getButton(page, 'Trace a corrupt piece').click()
  await expect(piece).toContainText(/Executor 1 sent a corrupt copy to Executor \d/)
  await getButton(piece, 'Close').press('Enter')
  await expect(page.getByRole('slider', { name: 'Piece to trace' })).toBeFocused()
})

test('the settings shape a sample, and its upload limit does not hold a file back', async ({ demo }) => {
  const [page] = await Promise.all([demo.open(), demo.open(), demo.open()])
  await expect(page.getByText('3 tabs in this room')).toBeVisible()
  const settings = {
    Strategy: 'central',
    'Upload limit': 'No limit',
    'Piece size': '256 KiB',
    Compression: 'Off',
  }
  for (const [name, option] of Object.entries(settings))
    await page.getByRole('combobox', { name }).selectOption(option)
  await getButton(page, 'Send cities').click()
  await expect(getMetric(page, 'Tabs that have it')).toHaveText('2 of 2')
  await expect(getMetric(page, 'Publisher sent')).toHaveText('2.00 copies')
  await expect(getMetric(page, 'Saved by compression')).toHaveText(/^0 B/)
  expect(await readNumber(page.getByText(/^\s*\d+ pieces/))).toBeLessThan(16)

  await page.getByLabel('Upload limit').selectOption('32 KiB/s')
  await getButton(page, 'Send random bytes').click()
  await expect(page.locator('.tag')).toHaveText('Upload limit: 32 KiB/s')
  // At the sample's limit, this would take longer than a test may.
  await pickFile(page, 'own.bin', randomBytes(4_000_000))
  await expect(page.getByRole('heading', { name: 'own.bin' })).toBeVisible()
  await expect(getMetric(page, 'Tabs that have it')).toHaveText('2 of 2')
})

test('the race sends one payload by each strategy', async ({ demo }) => {
  const page = await demo.open()
  await page.getByLabel('Upload limit').selectOption('2 MiB/s')
  await getButton(page, 'Race the three strategies').dblclick()
  const race = page.getByRole('region', { name: 'The same bytes to 6 tabs' })
  await expect(getButton(race, 'Close')).toBeVisible({ timeout: 60_000 })
  await expect(race.getByRole('listitem')).toHaveText([/mesh.*\d s/s, /spark.*\d s/s, /central.*\d s/s])
  await expect(getMetric(page, 'Publisher sent')).toHaveText('6.00 copies')
  await expect(getMetric(page, 'Saved by reuse')).toHaveText(/^0 B/)
})

test('a race stops with its reason, and so does its transfer', async ({ demo }) => {
  const page = await demo.open()
  const guest = await demo.openInNewBrowser(await readInviteLink(page))
  await page.getByLabel('Upload limit').selectOption('32 KiB/s')
  const race = page.getByRole('region', { name: 'The same bytes to' })
  const interruptions = {
    'You pressed Stop': () => getButton(race, 'Stop').click(),
    'The settings changed': () => page.getByRole('combobox', { name: 'Piece size' }).selectOption('8 KiB'),
    'Its sample was removed': () => getButton(page, 'Unpersist').click(),
    'is not fetching it': () => getButton(guest, 'Cancel').click(),
    left: () => guest.close(),
  }
  for (const [reason, interrupt] of Object.entries(interruptions)) {
    await getButton(page, 'Race the three strategies').click()
    await expect(getItems(guest)).toHaveText([/384 KiB · [1-9]\d?%/])
    await interrupt()
    await expect(race.getByRole('status')).toContainText(reason)
    await expect(getItems(guest.isClosed() ? page : guest)).toHaveCount(0)
  }
})
