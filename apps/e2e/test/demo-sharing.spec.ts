import { randomBytes } from 'node:crypto'
import { mkdir, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import { LISTEN_HOST } from '../src/site.ts'
import {
  answerPrompt,
  dropPath,
  expect,
  expectAccessible,
  getButton,
  getItems,
  getMatrixRows,
  getMetric,
  getRoomSummary,
  getRosterRow,
  isCloseWarningActive,
  PHONE,
  pickFile,
  readInviteLink,
  readTabName,
  reloadPage,
  saveFile,
  saveZip,
  setTabName,
  suspendTab,
  test,
} from './demo-page.ts'

const MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'

/** Pastes or drops `text`, a picture named as browsers name a screenshot, or both. */
function dispatchTransfer(page, type, content) {
  return page.evaluate(
    ([type, { text, picture }]) => {
      const data = new DataTransfer()
      if (text) data.setData('text/plain', text)
      if (picture) data.items.add(new File([picture], 'image.png', { type: 'image/png' }))
      const init = { clipboardData: data, dataTransfer: data, bubbles: true, cancelable: true }
      document.body.dispatchEvent(
        type === 'paste' ? new ClipboardEvent(type, init) : new DragEvent(type, init),
      )
    },
    [type, content],
  )
}

async function recordVideo(page) {
  const bytes = await page.evaluate(async () => {
    const canvas = Object.assign(document.createElement('canvas'), { width: 64, height: 48 })
    const recorder = new MediaRecorder(canvas.captureStream(), { mimeType: 'video/webm;codecs=vp8' })
    const paintTimer = setInterval(() => canvas.getContext('2d').fillRect(0, 0, 9, 9), 20)
    const chunks = []
    recorder.ondataavailable = ({ data }) => chunks.push(data) === 5 && recorder.stop()
    recorder.start(50)
    await new Promise((resolve) => recorder.addEventListener('stop', resolve))
    clearInterval(paintTimer)
    return [...(await new Blob(chunks).bytes())]
  })
  return Buffer.from(bytes)
}

test('tabs opened together share a room; a file dropped in one reaches the others, and survives a reload without its publisher', async ({
  demo,
}) => {
  const [publisher, reader, other] = await Promise.all([demo.open(), demo.open(), demo.open()])
  const text = randomBytes(300_000).toString('hex')
  const dataTransfer = await publisher.evaluateHandle((text) => {
    const data = new DataTransfer()
    data.items.add(new File([text], 'notes.txt', { type: 'text/plain' }))
    return data
  }, text)
  await publisher.dispatchEvent('main', 'drop', { dataTransfer })

  for (const page of [publisher, reader, other])
    await expect(getMetric(page, 'Tabs that have it')).toHaveText('2 of 2')
  await expect(publisher.getByText('Has it', { exact: true })).toHaveCount(2)
  // Tabs of the publisher's own browser are not safe copies.
  await expect(getRoomSummary(publisher)).toContainText('Nobody else has joined')
  expect(await isCloseWarningActive(publisher)).toBe(true)
  expect(await saveFile(other)).toEqual({ name: 'notes.txt', bytes: Buffer.from(text) })

  const name = await readTabName(reader)
  await Promise.all([publisher.close(), other.close()])
  expect(await isCloseWarningActive(reader)).toBe(true)
  await reloadPage(reader)
  expect((await saveFile(reader)).bytes.toString()).toBe(text)
  expect(await readTabName(reader)).toBe(name)
})

test('an invited browser on plain HTTP gets a folder with hostile names, shows it as text, and saves a zip', async ({
  demo,
}, testInfo) => {
  const publisher = await demo.open()
  const files = {
    'page.html': Buffer.from(MARKUP),
    'drawing.svg': Buffer.from('<svg xmlns="http://www.w3.org/2000/svg" onload="window.ran=1"/>'),
    '<img src=x onerror=ran=1>/\u202egnp.exe': randomBytes(150_000),
    '深/层/空.txt': Buffer.alloc(0),
    'notepad.txt': Buffer.from('\ufeffGrüße\r\n', 'utf16le'),
    'excel.csv': Buffer.from('\ufeffGrüße;1\r\n'),
    Makefile: Buffer.from('all:'),
    'windows.csv': Buffer.from('Name;Ort\r\nJürgen;Köln\r\n', 'latin1'),
    'picture.png': await publisher.screenshot({ clip: { x: 0, y: 0, width: 40, height: 30 } }),
  }
  const directory = testInfo.outputPath('<b>lesson')
  for (const [path, bytes] of Object.entries(files)) {
    await mkdir(dirname(`${directory}/${path}`), { recursive: true })
    await writeFile(`${directory}/${path}`, bytes)
  }
  await mkdir(`${directory}/drafts`)
  await writeFile(`${directory}/.env`, 'SECRET=1')
  await dropPath(publisher, directory)

  const link = await readInviteLink(publisher)
  expect(link).toMatch(/#tce1_/)
  // Only where the tests have a network of their own is there an address other than loopback.
  const isLocal = new URL(link).hostname === '127.0.0.1'
  expect(isLocal).toBe(LISTEN_HOST === '127.0.0.1')
  await expect(publisher.getByLabel('QR code of the invite link')).toHaveCount(isLocal ? 0 : 1)
  const guest = await demo.openInNewBrowser(link)
  await expect(guest.getByRole('heading', { name: '<b>lesson' })).toBeVisible()
  await expect(guest.getByRole('button', { name: /Destroy|Unpersist/ })).toHaveCount(0)

  await getButton(guest, 'page.html').click()
  await expect(guest.getByLabel('Text preview')).toHaveText(MARKUP)
  await getButton(guest, 'drawing.svg').click()
  await expect(guest.getByLabel('Text preview')).toContainText('<svg')
  for (const [path, text] of [
    ['notepad.txt', 'Grüße\r\n'],
    ['excel.csv', 'Grüße;1\r\n'],
    ['windows.csv', 'Name;Ort\r\nJürgen;Köln\r\n'],
    ['Makefile', 'all:'],
  ]) {
    await getButton(guest, path).click()
    await expect(guest.getByLabel('Text preview')).toHaveJSProperty('textContent', text)
  }
  await getButton(guest, 'picture.png').click()
  await expect(guest.getByAltText('Preview of picture.png')).toHaveJSProperty('naturalWidth', 40)
  await expectAccessible(guest)

  expect(await saveZip(guest, 'Save <b>lesson')).toEqual({ ...files, 'drafts/': Buffer.alloc(0) })
  expect((await saveFile(guest, 'Save page.html')).bytes.toString()).toBe(MARKUP)
  expect(await guest.evaluate(() => [window.ran, isSecureContext])).toEqual([undefined, isLocal])

  await expect(publisher.getByRole('alert').filter({ hasText: '1 hidden file was left out' })).toContainText(
    '.env',
  )
  await getButton(publisher, 'Include').click()
  await expect(getButton(guest, '.env')).toBeVisible()

  await writeFile(`${directory}/Makefile`, 'none:')
  await publisher.getByLabel('New version').setInputFiles(directory)
  await expect(getButton(guest, '.env')).toBeHidden()
  await getButton(guest, 'Makefile').click()
  await expect(guest.getByLabel('Text preview')).toHaveText('none:')
  await expect(getMetric(publisher, 'Saved by reuse')).toHaveText(/^1\d\d[.\d]* KiB/)
})

test('pasted text gets a new version, is unpersisted, fetched again and destroyed', async ({ demo }) => {
  const [publisher, reader] = await Promise.all([demo.open(), demo.open()])
  await dispatchTransfer(publisher, 'paste', { text: MARKUP })
  await getButton(publisher, 'Broadcast').click()
  await expect(reader.getByLabel('Text preview')).toHaveText(MARKUP)

  const text = randomBytes(5000).toString('hex')
  await pickFile(publisher, 'b.txt', text, 'text/plain', 'New version')
  await expect(publisher.getByRole('dialog')).toContainText('has another name')
  await answerPrompt(publisher, 'Replace')
  await expect(reader.getByLabel('Text preview')).toHaveText(text)
  await expect(getItems(reader)).toHaveText([/b\.txt/])

  await getButton(publisher, 'Unpersist').click()
  await expect(getMetric(publisher, 'Tabs that have it')).toHaveText('0 of 1')
  await expect(getButton(reader, 'Fetch again')).toBeVisible()
  await reloadPage(reader)
  await expect(getItems(reader)).toHaveText([/Unpersisted/])
  const latecomer = await demo.open()
  await expect(latecomer.getByLabel('Text preview')).toHaveText(text)
  await getButton(reader, 'Fetch again').click()
  await expect(getMetric(publisher, 'Tabs that have it')).toHaveText('2 of 2')

  await getButton(publisher, 'Destroy').click()
  await answerPrompt(publisher, 'Destroy')
  await expect(reader.getByRole('heading', { name: 'Upload it once' })).toBeVisible()
  await pickFile(publisher, 'empty.txt', Buffer.alloc(0), 'text/plain')
  expect(await saveFile(reader)).toEqual({ name: 'empty.txt', bytes: Buffer.alloc(0) })
  // The first version of the text must not come back.
  await reloadPage(reader)
  await expect(getItems(reader)).toHaveText([/empty/])
})

test('a download says why it waits, can be cancelled, and ends when the publisher is back', async ({
  demo,
}, testInfo) => {
  // So that the record outlives the publisher's tab.
  await demo.start({ dataDirectory: testInfo.outputPath('records') })
  const publisher = await demo.open()
  const bytes = randomBytes(200_000)
  await pickFile(publisher, 'a.bin', bytes)
  await expect(getRoomSummary(publisher)).toContainText('keep this page open')
  const link = await readInviteLink(publisher)
  publisher.on('dialog', (dialog) => dialog.accept())
  await publisher.goto('about:blank')

  const guest = await demo.openInNewBrowser(link)
  await expect(guest.getByText('Ask the publisher to wake or reopen')).toBeVisible()
  await getButton(guest, 'Cancel').click()
  await expect(getButton(guest, 'Resume')).toBeFocused()
  await reloadPage(guest)
  await getButton(guest, 'Resume').click()
  await demo.stop()
  await expect(guest.getByText('The server cannot be reached')).toBeVisible()
  await demo.start()
  await demo.open()
  expect((await saveFile(guest, 'Save a.bin')).bytes).toEqual(bytes)
})

test('a download shows its rate and waits out a sleeping publisher, who sees which tab is stuck', async ({
  demo,
}) => {
  const publisher = await demo.open()
  const link = await readInviteLink(publisher)
  // Browsers of their own, so that each has a process to stop.
  const [reader, sleeper] = await Promise.all([demo.openInNewBrowser(link), demo.openInNewBrowser(link)])
  const name = '<img src=x onerror="window.ran=1">'
  await setTabName(sleeper, name)
  await expect(sleeper.getByText('What is your name?')).toBeHidden()
  const rosterRow = getRosterRow(publisher, name)

  await getButton(publisher, 'Send random bytes').click()
  await expect(reader.getByText(/ of 1 MiB · .*\/s · \d+ s left/)).toBeVisible()
  await expect(rosterRow).toContainText('Receiving')
  const resumePublisher = await suspendTab(publisher)
  await expect(reader.getByText(/publisher.*resumes by itself/)).toBeVisible()
  await resumePublisher()
  const resumeSleeper = await suspendTab(sleeper)
  await expectAccessible(reader)
  await expect(rosterRow).toContainText('Stuck')
  await resumeSleeper()

  await expect(rosterRow).toContainText('Has it')
  await expect(getButton(reader, 'Save Random bytes')).toBeEnabled()
  await expect(getMatrixRows(publisher).filter({ hasText: name })).toContainText('100%')
  expect(await publisher.evaluate(() => window.ran)).toBeUndefined()
})

test('generated names are unique, a real clash asks, and so does a clipboard with text and a picture', async ({
  demo,
}) => {
  const page = await demo.open()
  await dispatchTransfer(page, 'paste', { picture: 'one' })
  await dispatchTransfer(page, 'paste', { picture: 'two' })
  await expect(getItems(page)).toHaveCount(2)
  await dispatchTransfer(page, 'paste', { text: 'https://example.com/a/b/1', picture: 'cells' })
  await answerPrompt(page, 'Text')
  await getButton(page, 'Broadcast').click()
  await dispatchTransfer(page, 'drop', { text: 'https://example.com/a/b/2' })
  await getButton(page, 'Broadcast').click()
  await expect(page.getByLabel('Text preview')).toContainText('b/2')

  await pickFile(page, 'marks.csv', 'first', 'application/vnd.ms-excel')
  await expect(page.getByLabel('Text preview')).toHaveText('first')
  for (const choice of ['Replace', 'Cancel', 'Keep both']) {
    await pickFile(page, 'marks.csv', choice, 'text/csv')
    await answerPrompt(page, choice)
    await expect(page.getByRole('dialog')).toBeHidden()
  }
  await expect(page.getByLabel('Text preview')).toHaveText('Keep both')

  const createFiles = (text) =>
    ['a.txt', 'b.txt'].map((name) => ({ name, mimeType: 'text/plain', buffer: Buffer.from(text) }))
  await page.getByLabel('Files', { exact: true }).setInputFiles(createFiles('old'))
  await expect(getButton(page, 'b.txt')).toBeVisible()
  await page.getByLabel('New version').setInputFiles(createFiles('newer'))
  await expect(getItems(page).first()).toContainText('10 B · Complete')
  await pickFile(page, 'a.txt', 'single', 'text/plain', 'New version')
  await expect(page.getByRole('dialog')).toContainText('is a file, not a folder')
  await answerPrompt(page, 'Cancel')

  const files = Object.entries(await saveZip(page, 'Save all')).map(([path, bytes]) => [path, String(bytes)])
  expect(Object.fromEntries(files)).toEqual({
    'Pasted picture.png': 'one',
    'Pasted picture (2).png': 'two',
    'https example com a b.txt': 'https://example.com/a/b/1',
    'https example com a b (2).txt': 'https://example.com/a/b/2',
    'marks.csv': 'Replace',
    'marks (2).csv': 'Keep both',
    'a.txt and 1 more/a.txt': 'newer',
    'a.txt and 1 more/b.txt': 'newer',
  })
})

test('a phone shows the files first, keeps a video playing through a new share, and opens a PDF', async ({
  demo,
}) => {
  const publisher = await demo.open()
  await pickFile(publisher, 'film.webm', await recordVideo(publisher), 'video/webm')
  const guest = await demo.openInNewBrowser(await readInviteLink(publisher), PHONE)
  const video = guest.locator('video')
  await expect(video).toHaveJSProperty('videoWidth', 64)
  await video.evaluate((video) => Object.assign(video, { loop: true, muted: true }).play())
  await guest.getByRole('textbox', { name: 'Your name' }).fill('Row 1')
  await getButton(guest, 'Set name').tap()
  await expect(getRosterRow(publisher, 'Row 1')).toContainText('Has it')

  await pickFile(publisher, 'sheet.pdf', await publisher.pdf(), 'application/pdf')
  await expect(getButton(guest, 'Save sheet.pdf')).toBeEnabled()
  await expect(video).toHaveJSProperty('paused', false)
  for (const name of ['Save all', 'Save sheet.pdf', 'Save film.webm'])
    await expect(getButton(guest, name)).toBeInViewport({ ratio: 1 })
  await expectAccessible(guest)

  const downloads = []
  guest.on('download', (download) => downloads.push(download.suggestedFilename()))
  await getButton(guest, 'Save film.webm').dblclick({ delay: 100 })
  await saveFile(guest, 'Save all')
  await expect.poll(() => downloads).toEqual(['film.webm', expect.stringMatching(/\.zip$/)])

  await getItems(guest).getByText('sheet.pdf').tap()
  const [viewer] = await Promise.all([
    guest.context().waitForEvent('page'),
    guest.getByRole('link', { name: 'Open PDF' }).tap(),
  ])
  await expect.poll(() => viewer.evaluate(() => document.contentType)).toBe('application/pdf')
  await viewer.close()

  await getButton(guest, 'Watch it spread').tap()
  await expect(getMetric(guest, 'Tabs that have it')).toHaveText('1 of 1')
  for (const view of ['Watch it spread', 'Files']) {
    await getButton(guest, view).tap()
    await expect(getButton(guest, view)).toHaveAttribute('aria-pressed', 'true')
    const smallControls = await guest
      .locator('button, input, .button')
      .filter({ visible: true })
      .evaluateAll((controls) =>
        controls
          .filter(({ offsetWidth, offsetHeight }) => Math.min(offsetWidth, offsetHeight) < 44)
          .map(({ outerHTML }) => outerHTML),
      )
    expect(smallControls).toEqual([])
    expect(await guest.evaluate(() => document.documentElement.scrollWidth)).toBe(PHONE.viewport.width)
  }
})
