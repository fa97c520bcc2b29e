import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { afterAll, afterEach, expect, test, vi } from 'vitest'
import { createRoom } from '#protocol'
import { resolveCredentials } from '../src/credentials.ts'

const { driverKey: key, executorKey } = createRoom()
const tracker = 'https://example.com/tabcast'
const link = `${tracker}/#${key}`
const directory = mkdtempSync(join(tmpdir(), 'tabcast-'))
afterAll(() => rmSync(directory, { recursive: true }))
afterEach(() => vi.unstubAllEnvs())

function resolveFromFile(content) {
  const keyFile = join(directory, 'room.key')
  writeFileSync(keyFile, content)
  return resolveCredentials(undefined, { keyFile })
}

const SAVED_LINKS = {
  'with no newline': link,
  'with a BOM and CRLF': `\uFEFF${link}\r\n\r\n`,
  'in UTF-16': Buffer.from(`\uFEFF${link}\r\n`, 'utf16le'),
  'in big-endian UTF-16': Buffer.from(`\uFEFF${link}\r\n`, 'utf16le').swap16(),
  'as a variable': `export TABCAST_KEY="${link}"\n`,
  'under a key that is commented out': `\uFEFF# ${createRoom().driverKey}\n  ${link}  `,
  'beside the executor link': `Executor:\n  ${tracker}/#${executorKey}\nDriver:\n  ${link}\n`,
  'as JSON': JSON.stringify({ driverKey: key, driverLink: link }),
  'with no slash': `${tracker}#${key}`,
  "with the page's file and query": `${tracker}/index.html?lab=4#${key}`,
}

test.each(Object.entries(SAVED_LINKS))('a link saved %s reads like a clean one', async (_, content) => {
  expect(await resolveFromFile(content)).toEqual({ tracker, key })
})

test.each([
  ['', 'has no key'],
  [link.slice(0, -3), 'truncated'],
  [`${key}\n${createRoom().executorKey}`, 'several rooms'],
  [key.padEnd(100_000), 'over 64 KiB'],
])('an invalid key file is rejected without printing the key (%#)', async (content, cause) => {
  const error = await resolveFromFile(content).catch((error) => error)
  expect(error).toMatchObject({ code: 'bad-key', message: expect.stringContaining(cause) })
  expect(error.message).not.toContain(key.slice(5, 20))
})

test("arguments take precedence over the environment, and a link's tracker over the variable", async () => {
  vi.stubEnv('TABCAST_KEY', executorKey)
  vi.stubEnv('TABCAST_TRACKER', 'http://variable/')
  expect(await resolveCredentials(undefined, {})).toEqual({ tracker: 'http://variable', key: executorKey })
  expect(await resolveCredentials(link, {})).toEqual({ tracker, key })
  expect(await resolveCredentials(link, { tracker: 'http://flag:80' })).toEqual({
    tracker: 'http://flag',
    key,
  })
})

const encodedLink = encodeURIComponent(link)
const PASTED_LINKS = {
  'wrapped before the #': `${tracker}/\n#${key}`,
  'wrapped after the #': `${tracker}/#\r\n${key}`,
  'wrapped around the #': `${tracker}/\n#\n${key}`,
  'with a space at the #': `${tracker}/ #${key}`,
  'wrapped inside the key, in a quoted mail': `> ${link.slice(0, -20)}\n> ${link.slice(-20)}\n> Regards`,
  'in quoted-printable': `${link.slice(0, -20)}=\r\n${link.slice(-20)}`,
  'with %23': `${tracker}/%23${key}`,
  'with %2523': `${tracker}/%2523${key}`,
  'percent-encoded entirely': encodedLink,
  'without a scheme': link.replace('https://', ''),
  'in a sentence': `Open it (${link}), please.`,
  'in Markdown': `[room](${link})`,
  'in angle brackets': `<${link}>`,
  'rewritten by Safe Links': `https://safelinks.example/?url=${encodedLink}&data=05%7C01&reserved=0`,
  'rewritten with the fragment outside': `https://filter.example/?url=${encodeURIComponent(tracker)}&id=1#${key}`,
  'rewritten without encoding the URL': `https://search.example/url?q=${tracker}/%23${key}&source=mail`,
  'rewritten twice': `https://a.example/?u=${encodeURIComponent(`https://b.example/?u=${encodedLink}`)}`,
  'rewritten by URL Defense v2': `https://defense.example/v2/url?u=${encodedLink
    .replaceAll('-', '%2D')
    .replaceAll('_', '%5F')
    .replaceAll('%2F', '_')
    .replaceAll('%', '-')}&d=x`,
  'rewritten by URL Defense v3': `https://defense.example/v3/__${tracker}/*${key}__;Iw!!x$`,
}

test.each(Object.entries(PASTED_LINKS))('a link %s keeps its tracker', async (_, text) => {
  expect(await resolveCredentials(text, {})).toEqual({ tracker, key })
})

test.each([
  ['192.168.1.20:4700', 'http://192.168.1.20:4700'],
  ['kiosk.local', 'http://kiosk.local'],
  ['[::1]:4700', 'http://[::1]:4700'],
  ['example.com:4700', 'http://example.com:4700'],
  ['example.com:443', 'https://example.com'],
])('the host %s without a scheme means %s', async (host, expectedTracker) => {
  expect((await resolveCredentials(`${host}/#${key}`, {})).tracker).toBe(expectedTracker)
})

test.each([
  `${tracker}/${key}`,
  `ttps://example.com/#${key}`,
  `${tracker}/\nKey: ${key}`,
  `/tabcast/#${key}`,
])('a damaged link is rejected instead of using the default tracker (%#)', async (text) => {
  await expect(resolveCredentials(text, {})).rejects.toThrow('the URL before it is damaged')
  expect(await resolveCredentials(text, { tracker })).toEqual({ tracker, key })
})

test.each([key, `#${key}`, `TABCAST_KEY="${key}"`])(
  'a bare key uses the default tracker (%#)',
  async (text) => {
    expect(await resolveCredentials(text, {})).toEqual({ tracker: 'http://localhost:4700', key })
  },
)
