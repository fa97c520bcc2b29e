import { expect, onTestFinished, test, vi } from 'vitest'
import { encodeManifest } from '#protocol'
import { computeSha256 } from '../../pieces/src/hash.ts'
import { FakeStorage } from '../../storage/test/fake-storage.ts'
import { createPieces, openTab, SIGNED_RECORD } from '../../storage/test/test-store.ts'
import { PieceLayout } from '../src/layout.ts'
import { ReplicaStorage } from '../src/replica/replica-storage.ts'

const payloadPieces = createPieces(0, 3)
const manifest = {
  pieces: payloadPieces.map(({ hash, length }) => ({ hash, length })),
  files: [],
  view: null,
}
const bytes = encodeManifest(manifest)
const manifestPiece = { hash: await computeSha256(bytes), length: bytes.length, bytes, deflated: false }
const allPieces = [manifestPiece, ...payloadPieces]
const record = { id: 'broadcast___', signed: SIGNED_RECORD, pieceCount: allPieces.length }
const body = { kind: 'value', size: 3072, manifest: [manifestPiece] }

async function openBlockManager(storage) {
  const { blockManager } = await openTab(storage, { verifyPiece: async (piece) => piece.bytes })
  onTestFinished(() => blockManager.close())
  return blockManager
}

const openReplica = (blockManager, level = 'memory-only') =>
  new ReplicaStorage(blockManager.openBroadcast(record, level, 0), record, body)

test('a load that starts while another reads the manifest gains every stored piece', async () => {
  const blockManager = await openBlockManager()
  const replica = openReplica(blockManager)
  await blockManager.openBroadcast({ ...record, id: 'other_______' }, 'memory-only', 0).put(allPieces)

  const secondLoad = Promise.withResolvers()
  const unsubscribe = replica.events.on('gained', () => {
    unsubscribe()
    secondLoad.resolve(replica.load().then(() => replica.localPieces.isFull))
  })
  await replica.load()

  expect(await secondLoad.promise).toBe(true)
})

test('putPieces emits one gained event with the raw bytes of the new pieces', async () => {
  const replica = openReplica(await openBlockManager())
  const verifiedPieces = allPieces.map((piece, index) => ({ index, piece, raw: piece.bytes }))
  replica.putPieces(verifiedPieces.slice(0, 1))
  await replica.load()
  const onGained = vi.fn()
  replica.events.on('gained', onGained)
  replica.putPieces(verifiedPieces)

  const expectedRawBytes = new Map(verifiedPieces.slice(1).map(({ index, raw }) => [index, raw]))
  expect(onGained.mock.calls).toEqual([[[1, 2, 3], expectedRawBytes]])
  expect([replica.localBytes, replica.isComplete]).toEqual([body.size, true])
})

test('a committed publish is complete without reading the disk', async () => {
  const storage = new FakeStorage()
  const transaction = (await openBlockManager(storage)).beginPublish(record.id, 'disk-only')
  await transaction.put(allPieces)
  const replica = new ReplicaStorage(await transaction.commit(record), record, body)
  replica.setLayout(new PieceLayout(body.manifest, manifest))

  expect([replica.isComplete, replica.localBytes, storage.packReadCount]).toEqual([true, body.size, 0])
})
