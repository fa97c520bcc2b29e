import { randomBytes } from 'node:crypto'
import { createNanoEvents } from 'nanoevents'
import { onTestFinished, vi } from 'vitest'
import { createRoom, createSigner, createTabId, deriveKeyring, deriveStoreId, NULL_LOGGER } from '#protocol'
import { createTransport } from '#transport'
import { EXHAUSTED_WEBRTC } from './mock-webrtc.ts'

/** Tabs with real transports, and a mock tracker that records their messages and can drop them. */
export function createMockSignaling(wrtc = EXHAUSTED_WEBRTC) {
  const keyring = deriveKeyring(createRoom().executorKey)
  const emitters = new Map()
  const tracker = {
    isOnline: true,
    messages: [],
    shouldDrop: (_message) => false,
    getRelayedBytes: () =>
      tracker.messages.reduce(
        (sum, { name, ciphertext }) => sum + (name === 'relay' ? ciphertext.length : 0),
        0,
      ),
    deliver({ name, from, to, ciphertext }) {
      if (emitters.has(to)) emitters.get(to).emit(name, { from, ciphertext })
      else emitters.get(from)?.emit('peerLeft', { tab: to })
    },
    addTab(tabWrtc = wrtc) {
      const signer = createSigner(randomBytes(32))
      const self = createTabId(deriveStoreId(signer.publicKey))
      const emitter = createNanoEvents()
      emitters.set(self, emitter)
      const tab = { self, signer, keyring, links: new Map(), states: [], messages: [], payloads: [] }
      const signaling = {
        on: (name, listener) => emitter.on(name, listener),
        notify(name, { to, ciphertext }) {
          if (!tracker.isOnline) return false
          const message = { name, from: self, to, ciphertext }
          tracker.messages.push(message)
          if (!tracker.shouldDrop(message)) setTimeout(() => tracker.deliver(message), 1)
          return true
        },
        checkConnection: vi.fn(),
      }
      const handlers = {
        open(link, state) {
          tab.links.set(link.peer, link)
          tab.states.push(state)
        },
        reroute: (_peer, route) => tab.states.push(route),
        close(peer) {
          tab.links.delete(peer)
          tab.states.push('closed')
        },
        message: (_peer, _id, message) => tab.messages.push(message),
        receiving() {},
        payload: (_peer, payload) => tab.payloads.push(payload),
      }
      const transport = createTransport(
        { self, signer, keyring, signaling, iceServers: () => [], logger: NULL_LOGGER, handlers },
        tabWrtc,
      )
      onTestFinished(() => transport.close())
      return Object.assign(tab, { transport, signaling })
    },
  }
  return tracker
}

export const advanceClock = (durationMs) => vi.advanceTimersByTimeAsync(durationMs)

/** Returns two tabs, `waitMs` after `a` has dialed `b`. */
export async function createLinkedTabs(wrtc, waitMs = 1000) {
  const tracker = createMockSignaling(wrtc)
  const [a, b] = [tracker.addTab(), tracker.addTab()]
  a.transport.dial(b.self)
  await advanceClock(waitMs)
  return { tracker, a, b, link: a.links.get(b.self) }
}
