/** Input past each stated limit, given to a process that is killed if it takes much memory or processor time. */
import { execFile } from 'node:child_process'
import { createPrivateKey, hkdfSync, randomBytes, sign } from 'node:crypto'
import { promisify } from 'node:util'
import { TestTab, TrackerProcess } from '#harness'
import { createRoom, createSigner, deriveKeyring, LIMITS } from '#protocol'
import { expect, test } from '../src/fixtures.ts'

// 1 GiB, of which V8 reserves half for code before anything runs.
const ULIMIT_COMMAND = 'ulimit -d 1048576 && ulimit -t 10'
const TRACKER_HEAP_MIB = 256

/** The outcome of `attempt(mesh, tabcast, MiB)` in a capped process. It can use nothing from this file. */
async function runWithResourceLimits(room, attempt) {
  test.skip(process.platform === 'win32', 'Resource limits require ulimit in a POSIX shell.')
  const script = `
    import * as tabcast from 'tabcast/node'
    const [tracker, key] = process.argv.slice(1)
    const mesh = await tabcast.connect({ tracker, key, store: false })
    const { code, message } = await (async () => (${attempt})(mesh, tabcast, 2 ** 20))().catch((error) => error)
    console.log(JSON.stringify({ code, message, listed: await mesh.list(), memoryBytes: mesh.stats().memoryBytes }))
    await mesh.close()`
  const node = [process.execPath, '--input-type=module', '-e', script, room.trackerUrl, room.keys.driverKey]
  const { stdout } = await promisify(execFile)('sh', ['-c', `${ULIMIT_COMMAND} && exec "$@"`, 'sh', ...node])
  return JSON.parse(stdout)
}

const OVER_LIMIT_INPUTS = {
  'a broadcast of a tebibyte': [
    /64(\.0)? GiB/,
    (mesh, { folder }, MiB) => {
      const gibibyte = new Blob(Array(64).fill(new Blob([new Uint8Array(16 * MiB)])))
      return mesh.broadcast(folder(Array.from({ length: 1024 }, (_, index) => [`${index}`, gibibyte])))
    },
  ],
  'a million pieces': [
    /262144 pieces/,
    (mesh, _, MiB) =>
      mesh.broadcast(new Blob(Array(1024).fill(new Blob([new Uint8Array(MiB)]))), { pieceSize: 1024 }),
  ],
  'a value of 10 GiB': [/512 MiB/, (mesh, _, MiB) => mesh.broadcast(Array(10_240).fill('x'.repeat(MiB)))],
  'a value that only UTF-8 takes past the limit': [
    /512 MiB/,
    (mesh, _, MiB) => mesh.broadcast(Array(200).fill('字'.repeat(MiB))),
  ],
  'a value of many views of one buffer': [
    /512 MiB/,
    (mesh, _, MiB) => {
      const buffer = new ArrayBuffer(MiB)
      return mesh.broadcast(Array.from({ length: 10_000 }, () => new Uint8Array(buffer)))
    },
  ],
  'a million levels of nesting': [
    /500 levels/,
    (mesh, _, MiB) => mesh.broadcast(Array.from({ length: MiB }).reduce((inner) => [inner], [])),
  ],
  'a folder with infinitely many entries': [
    /more than 100000 entries/,
    (mesh, { folder }) => {
      function* entries(blob) {
        for (let index = 0; ; index++) yield [`${index}`, blob]
      }
      return mesh.broadcast(folder(entries(new Blob([]))))
    },
  ],
  'a path of 64 MiB': [
    /the limit is 1024/,
    (mesh, { folder }, MiB) => mesh.broadcast(folder([['a/'.repeat(32 * MiB), new Blob([])]])),
  ],
  'a name of 64 MiB': [
    /1024 characters/,
    (mesh, _, MiB) => mesh.broadcast(1, { name: 'a'.repeat(64 * MiB) }),
  ],
}

for (const [name, [limit, attempt]] of Object.entries(OVER_LIMIT_INPUTS)) {
  test(`${name} is refused under a memory cap, and leaves nothing`, async ({ room }) => {
    expect(await runWithResourceLimits(room, attempt)).toEqual({
      code: 'limit',
      message: expect.stringMatching(limit),
      listed: [],
      memoryBytes: 0,
    })
  })
}

/** Like `createSigner`, at a twentieth of the cost. */
function createNativeSigner(seed) {
  const { publicKey } = createSigner(seed)
  const [d, x] = [seed, publicKey].map((bytes) => Buffer.from(bytes).toString('base64url'))
  const key = createPrivateKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', d, x } })
  return {
    publicKey,
    sign: (domain, message) => sign(null, Buffer.concat([Buffer.from(`tabcast ${domain}\0`), message]), key),
  }
}

test('a tracker with a capped heap takes 5,000 tabs and 10,000 broadcasts in a room, and no more', async () => {
  const { driverKey } = createRoom()
  const seed = Buffer.from(driverKey.slice('tcd1_'.length), 'base64url').subarray(0, 32)
  const deriveKey = (secret, label) => new Uint8Array(hkdfSync('sha256', secret, '', `tabcast ${label}`, 32))
  const keyring = {
    ...deriveKeyring(driverKey),
    driver: createNativeSigner(seed),
    member: createNativeSigner(deriveKey(deriveKey(seed, 'room secret'), 'membership')),
  }
  const store = createNativeSigner(randomBytes(32))
  // The address has a limit too, which would come first.
  const limits = { connectionsPerAddress: 2 * LIMITS.tabsPerRoom }
  const tracker = await TrackerProcess.start({ port: 0, limits }, { heapMiB: TRACKER_HEAP_MIB })
  const join = () => new TestTab(tracker.url, keyring, { store }).join()
  const matchLimitError = (limit) => ({ code: 'limit', message: expect.stringContaining(limit) })
  try {
    const tabs = []
    while (tabs.length < 5000) tabs.push(...(await Promise.all(Array.from({ length: 100 }, join))))
    await expect(join()).rejects.toMatchObject(matchLimitError('5000 tabs'))

    const driver = tabs.pop()
    for (const tab of tabs) tab.close()
    await expect.poll(async () => (await driver.request('listTabs', {})).tabs.length).toBe(1)
    for (let statementCount = 0; statementCount < 10_000; statementCount += 500) {
      await driver.request('addStatements', {
        statements: Array.from({ length: 500 }, () => driver.sign().text),
      })
    }
    await expect(driver.publishStatement()).rejects.toMatchObject(matchLimitError('10000 live broadcasts'))
  } finally {
    await tracker.kill()
  }
})
