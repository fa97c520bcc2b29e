import { randomBytes } from 'node:crypto'
import { afterEach, expect, test, vi } from 'vitest'
import { createRoom, createSigner, createTabId, deriveKeyring, deriveStoreId } from '#protocol'
import {
  authenticatePeer,
  createSessionCipher,
  createTabIdentity,
  decryptHandshake,
  encryptHandshake,
} from '../src/handshake.ts'

const keyring = deriveKeyring(createRoom().executorKey)
const PLAINTEXT = Uint8Array.of(1, 2, 3)

afterEach(() => vi.restoreAllMocks())

async function createTab() {
  const signer = createSigner(randomBytes(32))
  const context = { self: createTabId(deriveStoreId(signer.publicKey)), signer, keyring }
  return { ...context, ...(await createTabIdentity(context)) }
}

test('a tab with WebCrypto and a tab without derive the same key', async () => {
  const a = await createTab()
  vi.spyOn(crypto.subtle, 'generateKey').mockRejectedValue(new Error('WebCrypto is unavailable'))
  const b = await createTab()
  const ciphertext = (await authenticatePeer(a, b.self, b.certificate)).encrypt('test', PLAINTEXT)
  expect((await authenticatePeer(b, a.self, a.certificate)).decrypt('test', ciphertext)).toEqual(PLAINTEXT)
})

test('a relay message is accepted only from the peer, not from another holder of the room key', async () => {
  const [a, b, c] = await Promise.all([createTab(), createTab(), createTab()])
  const receiver = createSessionCipher(await authenticatePeer(b, a.self, a.certificate), 'b 1', 'a 1')
  const sendWith = (cipher, sessionName = 'a 1') =>
    receiver.decrypt('relay', createSessionCipher(cipher, sessionName, 'b 1').encrypt('relay', PLAINTEXT))
  const pairCipher = await authenticatePeer(a, b.self, b.certificate)
  expect(sendWith(pairCipher)).toEqual(PLAINTEXT)
  expect(sendWith(pairCipher, 'a 2')).toBeUndefined()
  expect(sendWith(keyring)).toBeUndefined()
  expect(sendWith(await authenticatePeer(c, b.self, b.certificate))).toBeUndefined()
})

test("a certificate is rejected unless the peer's store signed it for that tab and key", async () => {
  const [a, b, c] = await Promise.all([createTab(), createTab(), createTab()])
  const ciphers = await Promise.all([
    authenticatePeer(b, a.self, c.certificate),
    authenticatePeer(b, a.self, { ...c.certificate, storeKey: a.signer.publicKey }),
    authenticatePeer(b, a.self, { ...a.certificate, exchangeKey: c.certificate.exchangeKey }),
    authenticatePeer(b, a.self, { ...a.certificate, exchangeKey: new Uint8Array(3) }),
    authenticatePeer(b, createTabId(deriveStoreId(a.signer.publicKey)), a.certificate),
  ])
  expect(ciphers).toEqual(Array(5).fill(undefined))
})

test('a handshake signal is rejected if its sender or recipient is changed', async () => {
  const [a, b, c] = await Promise.all([createTab(), createTab(), createTab()])
  const signal = { type: 'close', fromSessionId: 1, toSessionId: 2 }
  const ciphertext = encryptHandshake(a, b.self, signal)
  expect(decryptHandshake(b, a.self, ciphertext)).toEqual(signal)
  expect(decryptHandshake(c, a.self, ciphertext)).toBeUndefined()
  expect(decryptHandshake(b, c.self, ciphertext)).toBeUndefined()
})
