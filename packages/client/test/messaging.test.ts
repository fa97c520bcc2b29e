import * as fc from 'fast-check'
import { expect, test, vi } from 'vitest'
import { serialize } from '#pieces'
import {
  createRoom,
  createSigner,
  createTabId,
  deriveKeyring,
  deriveStoreId,
  KiB,
  MiB,
  RELAY_TAGS,
} from '#protocol'
import { distortObjects, FUZZ_TEST_OPTIONS, getFuzzParameters } from '../../protocol/test/fuzzing.ts'
import { MAX_INCOMPLETE_MESSAGES, MessageReceiver } from '../src/messaging/message-receiver.ts'
import { encodeDriverClaim, MessageSocket } from '../src/messaging/message-socket.ts'
import { TrackerClient } from '../src/tracker/tracker-client.ts'
import { createRandomBytes, matchError, startTestRoom } from './test-room.ts'

vi.setConfig({ testTimeout: 60_000 })

function collectMessages(mesh) {
  const messages = []
  mesh.on('message', (message) => messages.push(message))
  return messages
}

async function connectPair(executorOptions) {
  const room = await startTestRoom()
  const [driver, executor] = await Promise.all([
    room.connectDriver({ label: 'driver' }),
    room.connectExecutor({ label: 'executor', ...executorOptions }),
  ])
  return { room, driver, executor }
}

/** Passes each relay message that a tab sends to `filter`, which returns `false` to drop it. */
function filterRelayMessages(filter) {
  const { notify } = TrackerClient.prototype
  const spy = vi.spyOn(TrackerClient.prototype, 'notify').mockImplementation(function (name, notification) {
    return name === 'relay' && !filter(notification.ciphertext) ? true : notify.call(this, name, notification)
  })
  return { [Symbol.dispose]: () => spy.mockRestore() }
}

test('a structured value arrives encrypted, with the id, label and role of its sender', async () => {
  const { driver, executor } = await connectPair()
  const [driverMessages, executorMessages] = [collectMessages(driver), collectMessages(executor)]
  const ciphertexts = []
  using _filter = filterRelayMessages((ciphertext) => ciphertexts.push(ciphertext))
  const result = { rows: new Map([['confidential', 1n]]), tile: new File(['pixels'], 'tile.png') }
  const sending = executor.sendMessage(driver.tabId, result)
  result.rows.clear()
  await sending
  await driver.sendMessage(executor.tabId, undefined)
  await driver.sendMessage(driver.tabId, 'to itself')

  const [{ from, value }, fromSelf] = driverMessages
  expect(from).toEqual({ id: executor.tabId, label: 'executor', isDriver: false })
  expect(value.rows).toEqual(new Map([['confidential', 1n]]))
  expect([value.tile.name, await value.tile.text()]).toEqual(['tile.png', 'pixels'])
  expect(executorMessages).toEqual([
    { from: { id: driver.tabId, label: 'driver', isDriver: true }, value: undefined },
  ])
  expect(fromSelf.value).toBe('to itself')
  expect(Buffer.concat(ciphertexts).includes('confidential')).toBe(false)
})

test('messages of any size from several tabs arrive once, each in the order of its sender', async () => {
  const { room, driver, executor } = await connectPair()
  const senders = [executor, await room.connectExecutor(), await room.connectExecutor()]
  const messages = collectMessages(driver)
  const large = createRandomBytes(MiB)
  const values = [large, ...Array(600).keys(), new Blob([large]), 'last']
  await Promise.all(
    senders.flatMap((sender) => values.map((value) => sender.sendMessage(driver.tabId, value))),
  )
  for (const { tabId } of senders) {
    const [first, ...rest] = messages.filter(({ from }) => from.id === tabId).map(({ value }) => value)
    expect(Buffer.compare(first, large)).toBe(0)
    expect(rest.map((value) => value.size ?? value)).toEqual([...Array(600).keys(), MiB, 'last'])
  }
})

test('a message arrives once although the first envelope of each type is lost', async () => {
  const { driver, executor } = await connectPair()
  await Promise.all([driver.tabs(), executor.tabs()])
  const messages = collectMessages(driver)
  const lostTags = new Set([RELAY_TAGS.welcome, RELAY_TAGS.packet, RELAY_TAGS.ack])
  using _filter = filterRelayMessages(([tag]) => !lostTags.delete(tag))
  await executor.sendMessage(driver.tabId, 1)
  await executor.sendMessage(driver.tabId, 2)
  expect([lostTags.size, messages.map(({ value }) => value)]).toEqual([0, [1, 2]])
})

test('a message waits for a listener, and one that is aborted before it is sent is skipped', async () => {
  const { driver, executor } = await connectPair()
  const controller = new AbortController()
  const aborted = executor.sendMessage(driver.tabId, 'aborted', { signal: controller.signal })
  const sending = executor.sendMessage(driver.tabId, 'kept')
  controller.abort()
  await expect(aborted).rejects.toMatchObject({ name: 'AbortError' })
  await new Promise((resolve) => {
    const filter = filterRelayMessages(([tag]) => {
      if (tag === RELAY_TAGS.ack) resolve(filter[Symbol.dispose]())
      return true
    })
  })
  const messages = collectMessages(driver)
  await sending
  expect(messages.map(({ value }) => value)).toEqual(['kept'])
})

test('a message resolves although its recipient closes the mesh and the tracker on receipt', async () => {
  const { room, driver, executor } = await connectPair()
  driver.on('message', () => driver.close().then(() => room.tracker.close()))
  await expect(executor.sendMessage(driver.tabId, 'last result')).resolves.toBeUndefined()
})

test('sendMessage() rejects with the cause', async () => {
  const { room, driver, executor } = await connectPair({ stallTimeoutMs: 1500 })
  const unsubscribe = driver.on('message', () => {})
  await vi.waitFor(() => executor.sendMessage(driver.tabId, 'opens the session'), { timeout: 20_000 })
  unsubscribe()
  const getError = (...args) => executor.sendMessage(...args).catch((error) => error)
  expect(
    await Promise.all([
      getError('driver', 1),
      getError(driver.tabId, () => {}),
      getError(driver.tabId, new Uint8Array(MiB + 2 * KiB)),
      getError(`${'x'.repeat(20)}.${'x'.repeat(8)}`, 1),
      getError(driver.tabId, 1),
    ]),
  ).toMatchObject([
    matchError('bad-argument', /Invalid tabId.*"driver"/),
    matchError('unserializable', /./),
    matchError('limit', /at most 1 MiB/),
    matchError('not-found', /has no tab/),
    matchError('refused', /has no listener/),
  ])

  await room.tracker.close()
  await vi.waitUntil(() => executor.state !== 'online', { timeout: 20_000 })
  expect(await getError(driver.tabId, 1)).toMatchObject({ code: 'tracker-unreachable' })
  const blob = new Blob([new Uint8Array(MiB)])
  const errors = Array.from({ length: 256 }, () => getError(driver.tabId, blob))
  expect(await errors.at(-1)).toMatchObject(matchError('limit', /Await sendMessage/))
  await executor.close()
  expect(await errors[0]).toMatchObject({ code: 'closed' })
})

/** A `MessageReceiver`, and a function that opens a session to it from a socket that the test controls. */
function createMockRoom() {
  const { driverKey, executorKey } = createRoom()
  const keyring = deriveKeyring(executorKey)
  const listeners = []
  const createSocket = () => {
    const signer = createSigner(crypto.getRandomValues(new Uint8Array(32)))
    const self = createTabId(deriveStoreId(signer.publicKey))
    const tracker = {
      on: (_name, listener) => listeners.push({ self, listener }),
      notify(_name, { to, ciphertext }) {
        for (const entry of listeners) if (entry.self === to) entry.listener({ from: self, ciphertext })
      },
    }
    return { id: self, socket: new MessageSocket({ self, signer, keyring, tracker }) }
  }
  const receiver = createSocket()
  const messages = []
  new MessageReceiver(receiver.socket, keyring).listen({
    hasListener: () => true,
    onMessage: (message) => messages.push(message),
  })

  /** Sends a `hello` for each of `getSignatures(tabId)`. The returned function sends a packet and returns its ack. */
  async function openSession({ getSignatures = () => [null], isDriver = false } = {}) {
    const { id, socket } = createSocket()
    const certificate = await socket.getCertificate()
    const welcome = await new Promise((resolve) => {
      socket.on(
        'welcome',
        () => keyring,
        (_from, welcome) => resolve(welcome),
      )
      for (const driverSignature of getSignatures(id))
        socket.send('hello', receiver.id, keyring, { certificate, label: '', driverSignature })
    })
    const cipher = await socket.deriveSessionCipher(
      receiver.id,
      welcome.certificate,
      { id, label: '', isDriver },
      welcome.nonce,
    )
    const acks = []
    socket.on(
      'ack',
      () => cipher,
      (_from, ack) => acks.push(ack),
    )
    return (sequence, fragments) => {
      socket.send('packet', receiver.id, cipher, { sequence, fragments })
      return acks.pop()
    }
  }
  return { driverSigner: deriveKeyring(driverKey).driver, messages, openSession }
}

const VALUE_BYTES = serialize('value')
const FRAGMENT = {
  length: VALUE_BYTES.length,
  valueLength: VALUE_BYTES.length,
  offset: 0,
  bytes: VALUE_BYTES,
}

test("a tab is not reported as a driver with another tab's signature", async () => {
  const { driverSigner, messages, openSession } = createMockRoom()
  const otherSignature = await driverSigner.sign('signal', encodeDriverClaim('another tab'))
  const sendPacket = await openSession({ getSignatures: () => [otherSignature, null], isDriver: true })
  expect([sendPacket(1, [FRAGMENT]), messages]).toEqual([undefined, []])
})

test('a receiver limits the rate of one sender, and the incomplete messages of all', async () => {
  const { messages, openSession } = createMockRoom()
  const sendPackets = await Promise.all(
    Array.from({ length: MAX_INCOMPLETE_MESSAGES + 1 }, () => openSession()),
  )
  const statuses = sendPackets.map((sendPacket) => sendPacket(1, [{ ...FRAGMENT, length: MiB }]).status)
  expect(statuses).toEqual([...Array(MAX_INCOMPLETE_MESSAGES).fill('accepted'), 'busy'])

  const nowSpy = vi.spyOn(performance, 'now').mockReturnValue(performance.now())
  for (let sequence = 2; sequence < 20; sequence++) sendPackets.at(-1)(sequence, Array(256).fill(FRAGMENT))
  nowSpy.mockRestore()
  expect(messages.length).toBeGreaterThanOrEqual(1024)
  expect(messages.length).toBeLessThanOrEqual(1024 + 256)
})

test('a malformed fragment is ignored or reported, and never throws', FUZZ_TEST_OPTIONS, async () => {
  const { messages, openSession } = createMockRoom()
  const sendPacket = await openSession()
  let sequence = 0
  const head = { ...FRAGMENT, bytes: VALUE_BYTES.subarray(0, 2) }
  const tail = { ...FRAGMENT, offset: 2, bytes: VALUE_BYTES.subarray(2) }
  const fragment = fc.oneof(fc.constantFrom(head, tail), distortObjects(head), distortObjects(tail))
  const property = fc.property(fc.array(fragment, { maxLength: 3 }), (fragments) => {
    const ack = sendPacket(++sequence, fragments)
    expect(messages.splice(0).length + (ack?.failedIndexes.length ?? 0)).toBeLessThanOrEqual(fragments.length)
  })
  await fc.assert(property, getFuzzParameters(200))
})
