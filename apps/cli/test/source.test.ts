import * as fs from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import * as fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createRoom } from '#protocol'
import { DigestCache } from '../src/publish/digest-cache.ts'
import { encodeKeyNeedles, KeyDetector } from '../src/publish/key-detector.ts'
import { SnapshotBuilder } from '../src/publish/snapshot.ts'
import { scanSource } from '../src/publish/source-scanner.ts'

const { driverKey, executorKey } = createRoom()
const PATHS = ['.env', '[id].js', 'a.pem', 'docs/.env', 'docs/b.pem', 'docs/build/c', 'index.html']

/** Creates `site` in a new directory, which becomes the working directory. */
function createSite(files) {
  const directory = fs.mkdtempSync(join(tmpdir(), 'tabcast-'))
  const cwdSpy = vi.spyOn(process, 'cwd').mockReturnValue(directory)
  onTestFinished(() => {
    cwdSpy.mockRestore()
    fs.rmSync(directory, { recursive: true })
  })
  const site = join(directory, 'site')
  for (const [path, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(site, path)), { recursive: true })
    fs.writeFileSync(join(site, path), content)
  }
  return site
}

const createEmptyFiles = (paths) => Object.fromEntries(paths.map((path) => [path, '']))
const scan = (site, options = {}) =>
  scanSource(site, { excludePatterns: [], includeHidden: false, privatePaths: [], ...options })
const buildSnapshot = async (site) => new SnapshotBuilder(driverKey).build(await scan(site), () => {})

test('hidden entries are skipped, except .well-known', async () => {
  const site = createSite(createEmptyFiles(['.git/HEAD', '.well-known/a', '.well-known/.b', 'c/.env', 'd']))
  const { files, hiddenPaths } = await scan(site)

  expect([...files.keys()]).toEqual(['.well-known/a', 'd'])
  expect(hiddenPaths).toEqual(['.git', '.well-known/.b', 'c/.env'])
})

test.each([
  ['.env', ['.env', 'docs/.env']],
  ['site/.env', ['.env']],
  ['./site/docs/', ['docs/.env', 'docs/b.pem', 'docs/build/c']],
  ['<site>/docs/.env', ['docs/.env']],
  ['./.env', ['.env']],
  ['.\\.env', ['.env']],
  ['.\\site\\docs\\*.pem', ['docs/b.pem']],
  ['/a.pem', ['a.pem']],
  ['*.pem', ['a.pem', 'docs/b.pem']],
  ['build/', ['docs/build/c']],
  ['docs/**/c', ['docs/build/c']],
  ['[id].js', ['[id].js']],
])('--exclude %s skips %j', async (pattern, expectedPaths) => {
  const site = createSite(createEmptyFiles(PATHS))
  const excludePatterns = [pattern.replace('<site>', site)]
  const { files, unmatchedPatterns } = await scan(site, { excludePatterns, includeHidden: true })

  expect(PATHS.filter((path) => !files.has(path))).toEqual(expectedPaths)
  expect(unmatchedPatterns).toEqual([])
})

test('only the patterns that match nothing are reported', async () => {
  const site = createSite({ ...createEmptyFiles(PATHS), '.tabcastignore': 'index.html\nmissing\n' })
  const { unmatchedPatterns } = await scan(site, { excludePatterns: ['*.pem', 'a.pem', '.env', '*.key', ''] })

  expect(unmatchedPatterns).toEqual([
    { source: '--exclude', patterns: ['*.key', ''] },
    { source: join(site, '.tabcastignore'), patterns: ['missing'] },
  ])
})

test('.tabcastignore files nest, and a negation unhides only a dot file that it names', async () => {
  const site = createSite({
    ...createEmptyFiles([...PATHS, '.htaccess', '.secret.html', '...']),
    '.tabcastignore': '\uFEFF*.pem  \r\n# comment\r\n\r\n!.htaccess\r\n!*.html\r\n./[[]id].js',
    'docs/.tabcastignore': '!b.pem\n/build\n',
  })

  expect([...(await scan(site)).files.keys()]).toEqual(['.htaccess', 'docs/b.pem', 'index.html'])
})

test('a .tabcastignore in UTF-16 is rejected, rather than read as matching nothing', async () => {
  const site = createSite({ '.tabcastignore': Buffer.from('*.pem', 'utf16le') })
  await expect(scan(site)).rejects.toThrow('is not UTF-8')
})

test('a file that contains the driver key is skipped, or rejected if it is the source', async () => {
  const site = createSite({
    'config.js': `export const key = '${driverKey}'`,
    'link.txt': executorKey,
    'powershell.txt': Buffer.from(driverKey, 'utf16le'),
  })
  const { files, skippedEntries } = await buildSnapshot(site)

  expect(files.map(([path]) => path)).toEqual(['link.txt'])
  expect(skippedEntries.map(({ path }) => path)).toEqual(['config.js', 'powershell.txt'])
  await expect(buildSnapshot(join(site, 'config.js'))).rejects.toThrow("contains the room's driver key")
})

test('a later run hashes only the files that changed, or that were too young to trust', async () => {
  const site = createSite({ edited: 'old', key: driverKey, same: 'unchanged' })
  vi.stubEnv('TABCAST_HOME', join(site, '../home'))
  onTestFinished(() => {
    vi.unstubAllEnvs()
    vi.useRealTimers()
  })
  const runWithCache = async () => {
    let hashedBytes = 0
    const builder = new SnapshotBuilder(driverKey, new DigestCache('room', 'site'))
    const { digest } = await builder.build(await scan(site), ({ bytes }) => {
      hashedBytes = bytes
    })
    return { digest, hashedBytes }
  }
  vi.setSystemTime(fs.statSync(site).ctime)
  const first = await runWithCache()
  vi.setSystemTime(Date.now() + 60_000)
  expect(await runWithCache()).toEqual(first)
  fs.writeFileSync(join(site, 'edited'), 'newer')

  expect(await runWithCache()).toEqual({ digest: (await buildSnapshot(site)).digest, hashedBytes: 5 })
})

test('the driver key is detected however the content is split into chunks', async () => {
  const encodings = [Buffer.from(driverKey), Buffer.from(driverKey, 'utf16le').swap16()]
  const property = fc.property(
    fc.constantFrom(...encodings),
    fc.nat(300),
    fc.integer({ min: 1, max: 200 }),
    (encodedKey, offset, chunkSize) => {
      const content = Buffer.concat([Buffer.alloc(offset, 'x'), encodedKey])
      const detector = new KeyDetector(encodeKeyNeedles(driverKey))
      for (let start = 0; start < content.length; start += chunkSize) {
        detector.update(content.subarray(start, start + chunkSize))
      }
      return detector.isFound
    },
  )
  await fc.assert(property, { seed: 1 })
})
