import { expect, test } from 'vitest'
import { normalizeIceServers } from '../src/ice-servers.ts'

const CREDENTIALS = { username: '1800000000:tab', credential: 'secret' }

test.each([
  ['stun:ice.example.com', 'stun:ice.example.com'],
  ['STUN:ice.example.com:3478?transport=udp', 'stun:ice.example.com:3478'],
  ['stun:[2001:db8::1]:4700', 'stun:[2001:db8::1]:4700'],
  ['turns:ice.example.com:443?transport=tcp', 'turns:ice.example.com:443?transport=tcp'],
])('%s is passed on as %s', (url, expected) => {
  expect(normalizeIceServers([{ urls: url, ...CREDENTIALS }])).toEqual([{ urls: [expected], ...CREDENTIALS }])
})

test.each([
  'stuns:ice.example.com',
  'stun://ice.example.com',
  'stun:ice.example.com:99999',
  'ice.example.com',
  'turn:without-credentials.example.com',
])('%s is omitted, and the other URLs are kept', (url) => {
  expect(normalizeIceServers([{ urls: url }, { urls: [url, 'stun:a'] }])).toEqual([{ urls: ['stun:a'] }])
})
