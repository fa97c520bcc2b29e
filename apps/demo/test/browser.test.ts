import { createRoom } from 'tabcast'
import { expect, test } from 'vitest'
import { formatStoreName, parseStoreName } from '../src/browser/demo-stores.ts'
import { parseRoomKey } from '../src/browser/room-address.ts'
import { chooseSlot } from '../src/browser/tab-slots.ts'
import { createInvite } from '../src/room/invite.ts'

const NOW_MS = 1e9
const claimed = { token: 'a' }
const createReleasedClaim = (ageMs) => ({ token: 'b', releasedAtMs: NOW_MS - ageMs })

test('a reloaded tab keeps its slot, and a duplicated tab gets another', () => {
  expect(chooseSlot({ 1: createReleasedClaim(0), 2: createReleasedClaim(0) }, 2, NOW_MS)).toBe(2)
  expect(chooseSlot({ 1: claimed }, 1, NOW_MS)).toBe(2)
})

test('the first tab after a restart gets slot 1', () => {
  expect(chooseSlot({ 1: createReleasedClaim(0), 2: createReleasedClaim(0) }, 0, NOW_MS)).toBe(1)
})

test('a released slot is reserved for its tab, and reused later', () => {
  expect(chooseSlot({ 1: createReleasedClaim(1000), 2: claimed }, 0, NOW_MS)).toBe(3)
  expect(chooseSlot({ 1: createReleasedClaim(3_600_000), 2: claimed }, 0, NOW_MS)).toBe(1)
})

test('only the demo’s store names are parsed', () => {
  expect([formatStoreName(3), formatStoreName(3, 12), 'default', 'demo-3-notes'].map(parseStoreName)).toEqual(
    [{ slot: 3, isExecutor: false }, { slot: 3, isExecutor: true }, undefined, undefined],
  )
})

test('a key is parsed from a link or from itself', () => {
  const { driverKey } = createRoom()
  expect([` ${driverKey}\r\n`, `http://host/app/#${driverKey}\n`].map(parseRoomKey)).toEqual([
    driverKey,
    driverKey,
  ])
  expect(() => parseRoomKey(driverKey.slice(0, -1))).toThrow(expect.objectContaining({ code: 'bad-key' }))
})

test('an invite has an address that other machines can reach', () => {
  const addresses = { loopbackOnly: false, hosts: ['192.168.1.5', '10.0.0.2'] }
  expect(createInvite('http://localhost:4700/app/', 'key', addresses)).toEqual({
    links: addresses.hosts.map((host) => `http://${host}:4700/app/#key`),
    restriction: undefined,
  })
  expect(createInvite('https://example.com/', 'key', undefined).links).toEqual(['https://example.com/#key'])
  expect(createInvite('http://[::1]/', 'key', { ...addresses, loopbackOnly: true }).restriction).toBe(
    'loopback',
  )
  expect(createInvite('http://127.0.0.1/', 'key', { ...addresses, hosts: [] }).restriction).toBe('no-network')
})
