import { once } from 'node:events'
import { createServer } from 'node:http'
import * as fc from 'fast-check'
import { Server } from 'socket.io'
import { expect, onTestFinished, test } from 'vitest'
import { connectWithPlatform } from '#client'
import { inlineCodec } from '#pieces'
import {
  createRoom,
  deriveKeyring,
  encodeMessagePack,
  PROTOCOL_VERSION,
  SERVER_EVENT_SCHEMAS,
  toBase64,
} from '#protocol'
import { createTransport } from '#transport'
import {
  distortObjects,
  FUZZ_TEST_OPTIONS,
  getFuzzParameters,
  mutateBytes,
} from '../../protocol/test/fuzzing.ts'

const { executorKey } = createRoom()
const id = 'broadcast___'
const tab = `${'s'.repeat(20)}.12345678`

/** Connects a real client to a mock tracker, and returns both ends. An uncaught error fails the run. */
async function connectToMockTracker() {
  const http = createServer()
  const server = new Server(http, { path: '/tabcast/' })
  await once(http.listen(0, '127.0.0.1'), 'listening')
  const connected = once(server.sockets, 'connection')
  const mesh = await connectWithPlatform(
    {
      createTransport: (context) => createTransport(context, {}),
      createCodec: () => inlineCodec,
      network: { fetch },
    },
    { tracker: `http://127.0.0.1:${http.address().port}`, key: executorKey, store: false },
  )
  onTestFinished(() => mesh.close().then(() => server.close()))
  const [socket] = await connected
  socket.once('join', (_request, respond) => respond({ ok: { iceServers: [], now: Date.now() } }))
  socket.emit('challenge', { protocol: PROTOCOL_VERSION, nonce: 'nonce' })
  return {
    mesh,
    socket,
    listTabsWithResponse(response) {
      socket.once('listTabs', (_request, respond) => respond(response))
      return mesh.tabs()
    },
  }
}

test(
  'no server event and no telemetry from another tab makes a client throw',
  FUZZ_TEST_OPTIONS,
  async () => {
    const { mesh, socket, listTabsWithResponse } = await connectToMockTracker()
    const events = []
    mesh.on('room', (batch) => events.push(...batch))
    const keyring = deriveKeyring(executorKey)
    const reuse = { type: 'reuse', id, bytes: 5 }
    const telemetryBatches = fc
      .oneof(
        mutateBytes(encodeMessagePack([[1, reuse]])),
        distortObjects(reuse, { type: 'pieces', id, pieces: [1], state: 'disk' }).map((event) =>
          encodeMessagePack([[1, event]]),
        ),
      )
      .map((bytes) => [{ from: tab, ciphertext: toBase64(keyring.encrypt(`trace ${tab}`, bytes)) }])
    const serverEvents = {
      challenge: fc.constant({}),
      statements: fc.array(fc.string()),
      replicationStatus: distortObjects({
        id,
        completeStoreCount: 1,
        cumulativeStoreCount: 1,
        staleTabs: 0,
        publisherPresent: true,
      }),
      signal: distortObjects({ from: tab, ciphertext: 'AAAA' }),
      relay: distortObjects({ from: tab, ciphertext: new Uint8Array(4) }),
      peerLeft: distortObjects({ tab }),
      iceServers: fc.array(distortObjects({ urls: [] })),
      telemetryEnabled: fc.boolean(),
      telemetryBatch: fc.oneof(
        telemetryBatches,
        telemetryBatches,
        fc.array(distortObjects({ from: tab, ciphertext: null })),
      ),
    }
    expect(Object.keys(serverEvents)).toEqual(Object.keys(SERVER_EVENT_SCHEMAS))
    const message = fc.oneof(
      ...Object.entries(serverEvents).map(([name, body]) =>
        fc.tuple(fc.constant(name), fc.oneof(body, fc.jsonValue())),
      ),
    )
    const property = fc.property(fc.array(message, { minLength: 20, maxLength: 40 }), async (messages) => {
      for (const [name, body] of messages) socket.emit(name, body)
      expect(await listTabsWithResponse({ ok: { tabs: [], more: false } })).toEqual([])
      for (const event of events.splice(0)) {
        expect(event).toMatchObject({ tab, at: expect.any(Number) })
        expect([event.bytes ?? 0, ...(event.pieces ?? [])].every(Number.isSafeInteger)).toBe(true)
      }
    })
    await fc.assert(property, getFuzzParameters(30))
  },
)

test('a malformed response from the tracker is a TabcastError', FUZZ_TEST_OPTIONS, async () => {
  const { listTabsWithResponse } = await connectToMockTracker()
  const responses = fc.oneof(
    fc.jsonValue(),
    distortObjects({ code: 'limit', message: 'No.' }).map((error) => ({ error })),
    distortObjects({ tabs: [], more: false }).map((page) => ({
      ok: { ...page, more: page.more !== true && page.more },
    })),
    distortObjects({ tab, label: 'AAAA' }).map((entry) => ({ ok: { tabs: [entry], more: false } })),
  )
  const property = fc.property(responses, (response) =>
    listTabsWithResponse(response).then(
      (tabs) => expect(tabs).toEqual(tabs.map(() => ({ id: tab, label: '' }))) && undefined,
      (error) => expect(`${error.name} ${error.code}`).toMatch(/^TabcastError (format|limit)$/) && undefined,
    ),
  )
  await fc.assert(property, getFuzzParameters(200))
})
