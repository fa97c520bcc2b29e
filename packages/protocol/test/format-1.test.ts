/** Users keep keys and statements. This fixture must open in every later release: never regenerate it. */
import { expect, test } from 'vitest'
import {
  createRoom,
  createSigner,
  decryptRecordBody,
  deriveKeyring,
  deriveStoreId,
  executorKeyOf,
  fromBase64,
  parseStatement,
  verifyStatement,
} from '#protocol'
import golden from './format-1.json'

const keyring = deriveKeyring(golden.executorKey)
const parseGoldenStatement = (type) => parseStatement(fromBase64(golden[type]))

test('keys of format 1 give the same room, names and store ids', () => {
  expect(executorKeyOf(golden.driverKey)).toBe(golden.executorKey)
  expect([keyring.room, keyring.hashName('cities')]).toEqual([golden.room, golden.nameHash])
  expect(deriveStoreId(createSigner(new Uint8Array(32).fill(1)).publicKey)).toBe(golden.store)
})

test.each([
  ['record', { publisher: golden.store, pieceCount: 2 }],
  ['unpersist', { epoch: 7 }],
  ['tombstone', { at: 9, by: `${golden.store}.AAAAAAAA` }],
])('a %s of format 1 opens, in its own room only', async (type, fields) => {
  const statement = parseGoldenStatement(type)
  const header = { id: 'goldenRecord', nameHash: golden.nameHash, version: 1.8e12, floor: 1.7e12 }

  expect(statement).toMatchObject({ type, ...header, ...fields })
  expect(await verifyStatement(statement, keyring)).toBe(true)
  expect(await verifyStatement(statement, deriveKeyring(createRoom().driverKey))).toBe(false)
})

test("a record's body of format 1 opens", () => {
  expect(decryptRecordBody(keyring, parseGoldenStatement('record'))).toEqual({
    name: 'cities',
    kind: 'bytes',
    size: 3,
    pieceSize: 16_384,
    compress: true,
    storageLevel: 'memory-and-disk',
    strategy: 'mesh',
    mirror: null,
    meta: new Uint8Array([192]),
    manifest: [{ hash: 'ab'.repeat(32), length: 40 }],
    carried: [new Uint8Array([1, 2, 3])],
  })
})
