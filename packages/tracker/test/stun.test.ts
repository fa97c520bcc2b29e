import { randomBytes } from 'node:crypto'
import { createSocket } from 'node:dgram'
import { once } from 'node:events'
import * as fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { FUZZ_TEST_OPTIONS, getFuzzParameters } from '../../protocol/test/fuzzing.ts'
import { startTestTracker } from './test-tracker.ts'

const createRequest = () => Buffer.concat([Buffer.from('000100002112a442', 'hex'), randomBytes(12)])
const getPort = ({ url }) => Number(new URL(url).port)

async function connectUdp(tracker, address = '127.0.0.1') {
  const socket = createSocket(address.includes(':') ? 'udp6' : 'udp4')
  onTestFinished(() => void socket.close())
  socket.connect(getPort(tracker), address)
  await once(socket, 'connect')
  return socket
}

test.each([
  ['127.0.0.1', '127.0.0.1', '7f000001'],
  ['::1', '::1', '1'.padStart(32, '0')],
  ['::', '127.0.0.1', '7f000001'],
])('on host %s, a request from %s gets its own address and port', async (host, source, expectedHex) => {
  const { tracker, joinExecutor } = await startTestTracker({ host })
  expect((await joinExecutor()).joinResponse.stunPort).toBe(getPort(tracker))
  const socket = await connectUdp(tracker, source)
  const request = createRequest()
  socket.send(request)
  const [response] = await once(socket, 'message')

  expect([response.readUInt16BE(0), response.readUInt16BE(2)]).toEqual([0x0101, response.length - 20])
  expect(response.subarray(4, 20)).toEqual(request.subarray(4))
  expect(response.readUInt16BE(26) ^ 0x2112).toBe(socket.address().port)
  const address = response.subarray(28).map((byte, index) => byte ^ request[4 + index])
  expect(address.toHex()).toBe(expectedHex)
})

test('ignores every datagram that is not a Binding request', FUZZ_TEST_OPTIONS, async () => {
  const { tracker } = await startTestTracker({ limits: { stunRequestsPerSecond: Infinity } })
  const socket = await connectUdp(tracker)
  const invalidDatagram = fc.oneof(
    fc.uint8Array({ maxLength: 1500 }),
    fc.nat(19).map((length) => createRequest().subarray(0, length)),
    fc.uint8Array({ minLength: 1 }).map((trailer) => Buffer.concat([createRequest(), trailer])),
    fc
      .nat(63)
      .map((bit) =>
        createRequest().map((byte, index) => (index === bit >> 3 ? byte ^ (1 << (bit & 7)) : byte)),
      ),
  )
  const property = fc.property(invalidDatagram, async (datagram) => {
    const request = createRequest()
    socket.send(datagram)
    socket.send(request)
    const [response] = await once(socket, 'message')
    expect(response.subarray(4, 20)).toEqual(request.subarray(4))
  })
  await fc.assert(property, getFuzzParameters(500))
})

test('limits the rate of responses for each source address', async () => {
  vi.useFakeTimers({ toFake: ['performance'] })
  onTestFinished(() => vi.useRealTimers())
  const { tracker, getMetric } = await startTestTracker({ host: '::', limits: { stunRequestsPerSecond: 1 } })
  const [socket, otherSocket] = [await connectUdp(tracker), await connectUdp(tracker, '::1')]
  for (let count = 0; count < 20; count++) socket.send(createRequest())
  await expect.poll(() => getMetric('stun_requests_total{result="rate"}')).toBe(15)
  otherSocket.send(createRequest())
  await once(otherSocket, 'message')
})

test.each([[false], [[]], [['stun:127.0.0.1:3478']]])(
  'with stun: %j the UDP port stays free',
  async (stun) => {
    const { tracker, joinExecutor } = await startTestTracker({ stun })
    expect((await joinExecutor()).joinResponse.stunPort).toBeUndefined()
    const socket = createSocket('udp4')
    onTestFinished(() => void socket.close())
    await once(socket.bind(getPort(tracker), '127.0.0.1'), 'listening')
  },
)

test('close() frees the UDP port, and a port in use logs a warning and is not advertised', async () => {
  const first = await startTestTracker()
  await first.tracker.close()
  const socket = createSocket('udp4')
  onTestFinished(() => void socket.close())
  await once(socket.bind(getPort(first.tracker), '127.0.0.1'), 'listening')

  const logger = { debug() {}, info() {}, warn: vi.fn(), error() {} }
  const { joinExecutor } = await startTestTracker({ port: getPort(first.tracker), logger })
  expect((await joinExecutor()).joinResponse.stunPort).toBeUndefined()
  expect(logger.warn).toHaveBeenCalledWith(expect.anything(), expect.stringContaining('STUN'))
})
