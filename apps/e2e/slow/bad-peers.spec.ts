import { randomBytes as createRandomBytes } from 'node:crypto'
import { TestTab } from '#harness'
import { encodeMessagePack, fromBase64, KiB, toBase64 } from '#protocol'
import {
  authenticatePeer,
  createSessionCipher,
  createTabIdentity,
  decryptHandshake,
  encryptHandshake,
} from '../../../packages/transport/src/handshake.ts'
import { bundleModule } from '../src/bundle-module.ts'
import { expect, test } from '../src/fixtures.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'
import { createFaultWrapper, FAULTS } from './link-faults.ts'

const SIZE = 768 * KiB
const batchCodecScript = await bundleModule('batchCodec', 'protocol/src/batch.ts')

const getReadError = (tab, id) => tab.evaluate(async (id) => getRejection((await mesh.get(id)).value()), id)
const getFaultCount = (tab) => tab.evaluate(() => globalThis.faultCount ?? 0)

async function connectFaultyTab(room, tab, fault) {
  await tab.addScriptTag({ content: batchCodecScript })
  await room.connect(tab, { wrapLink: createFaultWrapper(fault) })
}

/** Returns a tab that has all of a broadcast and is its only holder, with `fault` on its links. */
async function openFaultyHolder(room, fault) {
  const [publisher, holder] = await Promise.all([room.openDriver(), room.openExecutor()])
  const { id } = await publishBytes(publisher, SIZE)
  await readDigest(holder, id)
  await holder.evaluate(() => mesh.close())
  await connectFaultyTab(room, holder, fault)
  await publisher.close()
  return { id, holder }
}

for (const [name, fault] of Object.entries(FAULTS)) {
  test(`${name}, by one reader in four: honest tabs get the right bytes`, async ({ room }) => {
    const [publisher, honestTabs, faultyTab] = await Promise.all([
      // Slow until the first fault, so that the honest tabs cannot finish before it.
      room.openDriver({ uploadBytesPerSecond: 64 * KiB }),
      room.openExecutors(3),
      room.openPage(),
    ])
    await connectFaultyTab(room, faultyTab, fault)
    const { id, sha256 } = await publishBytes(publisher, SIZE)
    await faultyTab.evaluate(async (id) => void (await mesh.get(id)).prefetch().catch(() => {}), id)
    const digests = Promise.all(honestTabs.map((tab) => readDigest(tab, id)))

    await faultyTab.waitForFunction(() => globalThis.faultCount > 0)
    await publisher.evaluate(() => {
      mesh.uploadBytesPerSecond = Number.POSITIVE_INFINITY
    })
    expect(await digests).toEqual([sha256, sha256, sha256])
  })
}

test('a peer that keeps sending unverifiable pieces cannot keep a read from failing', async ({ room }) => {
  const { id, holder } = await openFaultyHolder(room, (link, recordFault) => ({
    sendMessage(id, message) {
      if (message.type !== 'handshake') return
      link.sendMessage(id, { ...message, bitfield: message.bitfield.map(() => 0) })
      setInterval(() => {
        recordFault()
        const entries = [{ piece: 5, bytes: randomBytes(100), deflated: false }]
        link.send({ id, piece: 5, bytes: batchCodec.encodeBatch({ entries, have: [] }) })
      }, 20)
    },
    send: async () => true,
  }))
  const reader = await room.openExecutor({ stallTimeoutMs: 200 })

  // The first reads may time out before the link is open.
  while ((await getFaultCount(holder)) === 0) await getReadError(reader, id)
  expect(await getReadError(reader, id)).toMatchObject({ code: 'unavailable' })
})

test('a peer that withholds the manifest is banned at its first piece over twice the piece size', async ({
  room,
}) => {
  const { id } = await openFaultyHolder(room, (link) => ({
    async send({ id, piece }) {
      if (piece === 0) return true
      const entries = [{ piece, bytes: new Uint8Array(2 ** 15 + 1), deflated: false }]
      return link.send({ id, piece, bytes: batchCodec.encodeBatch({ entries, have: [] }) })
    },
  }))
  const reader = await room.openExecutor()
  await reader.evaluate(async (id) => void (await mesh.get(id)).prefetch().catch(() => {}), id)

  await expect.poll(async () => (await getStats(reader)).rejectedPieces).toBeGreaterThan(0)
  expect(await getStats(reader)).toMatchObject({ links: { direct: 0, relayed: 0 }, memoryBytes: 0 })
})

/** Performs a valid handshake from `testTab` to the tab `to`, and returns the cipher of the session. */
async function openSession(testTab, to) {
  const context = { self: testTab.id, signer: testTab.store, keyring: testTab.keyring }
  const identity = await createTabIdentity(context)
  const open = { type: 'open', fromSessionId: 1, toSessionId: 0, certificate: identity.certificate }
  testTab.notify('signal', { to, ciphertext: toBase64(encryptHandshake(context, to, open)) })
  const findAccept = () =>
    testTab
      .getEvents('signal')
      .map(({ ciphertext }) => decryptHandshake(context, to, fromBase64(ciphertext)))
      .find((signal) => signal?.type === 'accept')
  await expect.poll(findAccept).toBeDefined()
  const { certificate, fromSessionId } = findAccept()
  const pairCipher = await authenticatePeer(identity, to, certificate)
  return createSessionCipher(pairCipher, `${testTab.id} 1`, `${to} ${fromSessionId}`)
}

test('tabs that report complete copies and send malformed signals block no honest tab', async ({ room }) => {
  const [publisher, honest] = await Promise.all([room.openDriver(), room.openExecutors(3)])
  const { id, sha256 } = await publishBytes(publisher, SIZE)
  const impostors = await Promise.all(
    [0, 1].map(() => new TestTab(room.trackerUrl, room.keys.executorKey).join()),
  )
  const honestIds = await Promise.all([publisher, ...honest].map((tab) => tab.evaluate(() => mesh.tabId)))

  for (const impostor of impostors) {
    await impostor.report(id, { gained: toBase64(new Uint8Array(KiB).fill(255)), complete: true })
    for (const to of honestIds) {
      const cipher = await openSession(impostor, to)
      for (const signal of [
        { type: 'answer', connectionId: 0, sdp: 'm=application', candidates: [] },
        { type: 'offer', connectionId: 0, sdp: 'v=0\r\nm=video 9', candidates: [] },
        {
          type: 'offer',
          connectionId: 0,
          sdp: 'm=application and then nonsense',
          candidates: ['candidate:nonsense'],
        },
        { type: 'candidate', connectionId: 0, candidate: 'candidate:nonsense' },
        { type: 'renegotiate', connectionId: 0 },
      ]) {
        impostor.notify('signal', {
          to,
          ciphertext: toBase64(cipher.encrypt('signal', encodeMessagePack(signal))),
        })
      }
      for (const length of [0, 1, 500]) {
        impostor.notify('signal', { to, ciphertext: toBase64(createRandomBytes(length)) })
        impostor.notify('relay', { to, ciphertext: createRandomBytes(length) })
      }
    }
    await impostor.sync()
  }

  expect(await Promise.all(honest.map((tab) => readDigest(tab, id)))).toEqual(honest.map(() => sha256))
})
