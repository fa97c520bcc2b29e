import { createHash } from 'node:crypto'
import { readdir, readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { pino } from 'pino'
import { createRoom, deriveKeyring, KiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'

const SECRETS = {
  label: 'the label of a tab',
  name: 'the name of a broadcast',
  meta: 'the metadata of a record',
  tiny: 'a value small enough to be inlined',
  path: 'the-name-of-a-file.txt',
  mirror: 'the-path-of-a-mirror',
  content: 'the content of a file, ',
}
const FILE = SECRETS.content.repeat(150)

/** Returns `bytes`, and each run of base64 or hex in them decoded at every alignment. */
function listDecodings(bytes) {
  const runs = bytes.toString('latin1').match(/[\w+/-]{12,}/g) ?? []
  const decoded = runs.flatMap((run) => [
    ...[0, 1, 2, 3].map((skip) => Buffer.from(run.slice(skip), 'base64')),
    ...[0, 1].map((skip) => Buffer.from(run.slice(skip), 'hex')),
  ])
  return [bytes, ...decoded]
}

test('nothing that the tracker receives, logs or stores contains a key, name or content', async ({
  room,
  context,
}, testInfo) => {
  const recorded = []
  const dataDirectory = testInfo.outputPath('data')
  const logger = pino({ level: 'debug' }, { write: (line) => recorded.push(line) })
  await room.startTracker({ dataDirectory, logger })
  context.on('page', (page) =>
    page.on('websocket', (socket) => {
      recorded.push(socket.url())
      socket.on('framesent', ({ payload }) => recorded.push(payload))
    }),
  )
  // With no route allowed, every piece goes through the tracker.
  await context.addInitScript(() => {
    globalThis.RTCPeerConnection = class extends RTCPeerConnection {
      constructor(configuration) {
        super({ ...configuration, iceTransportPolicy: 'relay' })
      }
    }
  })

  const { label } = SECRETS
  const [publisher, reader] = await Promise.all([room.openDriver({ label }), room.openExecutor({ label })])
  await reader.evaluate(() => new Promise((resolve) => mesh.on('room', resolve)))
  const id = await publisher.evaluate(
    async ({ name, meta, tiny, path, mirror, text }) => {
      await mesh.broadcast(tiny, { name })
      await mesh.broadcast(new File([text, text], path), { mirror: `${location.origin}/${mirror}` })
      return (await mesh.broadcast(new File([text], path), { name, meta, compress: false })).id
    },
    { ...SECRETS, text: FILE },
  )
  const pieceHash = createHash('sha256').update(FILE).digest()
  expect(await readDigest(reader, id)).toBe(pieceHash.toString('hex'))
  expect((await getStats(reader)).receivedBytes.relayed).toBeGreaterThanOrEqual(FILE.length)
  await publisher.evaluate(async (id) => (await mesh.get(id)).destroy({ blocking: true }), id)
  await room.stopTracker()
  for (const file of await readdir(join(dataDirectory, 'rooms-v1'))) {
    recorded.push(await readFile(join(dataDirectory, 'rooms-v1', file)))
  }

  const trackerData = Buffer.concat(recorded.flatMap((entry) => listDecodings(Buffer.from(entry))))
  const findMatches = (needles) => Object.keys(needles).filter((name) => trackerData.includes(needles[name]))
  const { driverKey, executorKey } = room.keys
  const decodeKeyMaterial = (key) => Buffer.from(key.slice('tcd1_'.length), 'base64url')
  expect(
    findMatches({
      ...SECRETS,
      driverKey,
      executorKey,
      driverSeed: decodeKeyMaterial(driverKey).subarray(0, 32),
      roomSecret: decodeKeyMaterial(executorKey).subarray(32, 64),
      pieceHash,
      nameHash: createHash('sha256').update(SECRETS.name).digest().subarray(0, 16),
      signaling: 'a=fingerprint',
    }),
  ).toEqual([])

  // Positive control: the search finds what the tracker is expected to see, also through base64.
  const visibleData = {
    publicKey: deriveKeyring(executorKey).driverPublicKey,
    envelope: 'pieceCount',
    log: 'tab joined',
    ...Object.fromEntries(
      ['signal', 'relay', 'telemetry', 'putManifestPart'].map((name) => [name, `["${name}",`]),
    ),
  }
  expect(findMatches(visibleData)).toEqual(Object.keys(visibleData))
})

test("no room can probe another's pieces in a shared store", async ({ room }) => {
  const SIZE = 100 * KiB
  const holder = await room.openDriver({ store: 'shared' })
  await publishBytes(holder, SIZE)

  const other = createRoom()
  const prober = await room.openDriver({ key: other.driverKey })
  const guess = await publishBytes(prober, SIZE)
  const victim = await room.openExecutor({ key: other.executorKey, store: 'shared' })

  expect(await readDigest(victim, guess.id)).toBe(guess.sha256)
  expect((await getStats(victim)).reusedBytes).toBe(0)
  expect((await getStats(prober)).sentBytes).toBeGreaterThanOrEqual(SIZE)
})
