import * as fc from 'fast-check'
import { afterEach, describe, expect, test, vi } from 'vitest'
import {
  computeStoreId,
  createRoom,
  createSigner,
  createWebCryptoSigner,
  deriveKeyring,
  deriveStoreId,
  encodeUtf8,
  executorKeyOf,
  loadKeyring,
  verifySignature,
} from '#protocol'

test('both keys open the same room, and only the driver key signs', () => {
  const { driverKey, executorKey } = createRoom()
  const [driver, executor] = [deriveKeyring(driverKey), deriveKeyring(executorKey)]

  expect(encodeURIComponent(driverKey + executorKey)).toBe(driverKey + executorKey)
  expect(executor.room).toBe(driver.room)
  expect(executor.hashName('cities')).toBe(driver.hashName('cities'))
  expect(executor.driver).toBeUndefined()
  expect(driver.driver.publicKey).toEqual(executor.driverPublicKey)
  expect(executorKeyOf(executorKey)).toBe(executorKey)
})

test('a ciphertext decrypts only with the same room key and associated data', () => {
  const { driverKey, executorKey } = createRoom()
  const ciphertext = deriveKeyring(driverKey).encrypt('label a', encodeUtf8('secret'))

  expect(deriveKeyring(executorKey).decrypt('label a', ciphertext)).toEqual(encodeUtf8('secret'))
  expect(deriveKeyring(executorKey).decrypt('label b', ciphertext)).toBeUndefined()
  expect(deriveKeyring(createRoom().driverKey).decrypt('label a', ciphertext)).toBeUndefined()
})

test('a key pasted with spaces or a line end works', () => {
  const { executorKey } = createRoom()
  expect(deriveKeyring(`\uFEFF ${executorKey}\r\n`).room).toBe(deriveKeyring(executorKey).room)
})

test('a key with one character changed or missing is rejected, not parsed as the key of another room', async () => {
  const keys = Object.values(createRoom())
  await fc.assert(
    fc.property(fc.constantFrom(...keys), fc.nat(), fc.constantFrom('', 'A', '_', '!'), (key, seed, typo) => {
      const index = seed % key.length
      fc.pre(key[index] !== typo)
      expect(() => deriveKeyring(key.slice(0, index) + typo + key.slice(index + 1))).toThrow(
        expect.objectContaining({ code: 'bad-key' }),
      )
    }),
    { seed: 1 },
  )
})

test('the native signer and the portable one have the same key and make the same signatures', async () => {
  const seed = new Uint8Array(32).fill(7)
  const [native, portable] = [await createWebCryptoSigner(seed), createSigner(seed)]
  const signing = native.sign('join', encodeUtf8('nonce'))
  expect(signing).toBeInstanceOf(Promise)
  expect(await signing).toEqual(portable.sign('join', encodeUtf8('nonce')))
  expect(native.publicKey).toEqual(portable.publicKey)
})

describe.each([
  ['with WebCrypto', crypto],
  ['without WebCrypto', { getRandomValues: (bytes) => bytes.fill(1) }],
])('%s', (_name, platformCrypto) => {
  const keys = createRoom()
  afterEach(() => vi.unstubAllGlobals())

  test.each(Object.keys(keys))('loadKeyring of the %s equals deriveKeyring', async (role) => {
    const expected = deriveKeyring(keys[role])
    vi.stubGlobal('crypto', platformCrypto)
    const keyring = await loadKeyring(` ${keys[role]}\n`)
    const message = encodeUtf8('message')
    const signature = await keyring.member.sign('join', message)
    const { publicKey } = expected.member

    expect([keyring.room, await keyring.hashName('名')]).toEqual([expected.room, expected.hashName('名')])
    expect(keyring.driver?.publicKey).toEqual(expected.driver?.publicKey)
    expect(expected.decrypt('label', keyring.encrypt('label', message))).toEqual(message)
    expect(await verifySignature(publicKey, 'join', message, signature)).toBe(true)
    expect(await verifySignature(publicKey, 'signal', message, signature)).toBe(false)
    expect(await computeStoreId(publicKey)).toBe(deriveStoreId(publicKey))
    await expect(loadKeyring(keys[role].slice(0, -1))).rejects.toMatchObject({ code: 'bad-key' })
  })
})
