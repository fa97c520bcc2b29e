/** A STUN server that answers Binding requests only (RFC 8489), from which a tab learns its address as others see it. */
import { createSocket, type RemoteInfo } from 'node:dgram'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import ipaddr from 'ipaddr.js'
import QuickLRU from 'quick-lru'
import { TokenBucket } from '#protocol'
import type { TrackerMetrics } from '../metrics.ts'
import type { TrackerConfig } from '../options.ts'

const HEADER_BYTES = 20
const MAGIC_COOKIE = 0x2112a442
const BINDING_REQUEST = 0x0001
const BINDING_SUCCESS_RESPONSE = 0x0101
const XOR_MAPPED_ADDRESS = 0x0020
const ADDRESS_FAMILY = { ipv4: 1, ipv6: 2 }

const BURST_SECONDS = 4
/** Source addresses can be forged, so the total rate and the number of buckets are limited too. */
const MAX_TOTAL_RESPONSES_PER_SECOND = 20_000
const MAX_TRACKED_ADDRESSES = 10_000

export interface StunResponder {
  close(): Promise<void>
}

/** Listens on UDP at the address and port of the tracker's TCP server. `::` also accepts IPv4. */
export async function startStunResponder(
  { address, family, port }: AddressInfo,
  { limits, logger }: TrackerConfig,
  metrics: TrackerMetrics,
): Promise<StunResponder> {
  const socket = createSocket(family === 'IPv6' ? 'udp6' : 'udp4')
  const totalBucket = createBucket(MAX_TOTAL_RESPONSES_PER_SECOND)
  const bucketsByAddress = new QuickLRU<string, TokenBucket>({ maxSize: MAX_TRACKED_ADDRESSES })

  function consumeToken(sourceAddress: string): boolean {
    const bucket = bucketsByAddress.get(sourceAddress) ?? createBucket(limits.stunRequestsPerSecond)
    bucketsByAddress.set(sourceAddress, bucket)
    if (bucket.waitMs > 0 || totalBucket.waitMs > 0) return false
    bucket.consume()
    totalBucket.consume()
    return true
  }

  socket.on('message', (request, source) => {
    // `send` throws for port 0.
    if (!isBindingRequest(request) || source.port === 0)
      return metrics.stunRequests.inc({ result: 'invalid' })
    if (!consumeToken(source.address)) return metrics.stunRequests.inc({ result: 'rate' })
    metrics.stunRequests.inc({ result: 'answered' })
    // The client retransmits, so a failed send needs no handling.
    socket.send(encodeBindingResponse(request, source), source.port, source.address, () => {})
  })

  try {
    await once(socket.bind(port, address), 'listening')
  } catch (error) {
    socket.close()
    throw error
  }
  socket.on('error', (err) => logger.error({ err }, 'could not receive a STUN request'))
  return { close: () => socket[Symbol.asyncDispose]() }
}

function createBucket(tokensPerSecond: number): TokenBucket {
  return new TokenBucket({ capacity: tokensPerSecond * BURST_SECONDS, tokensPerSecond })
}

/** Checks the header only. No attribute of a request affects the response. */
function isBindingRequest(message: Buffer): boolean {
  return (
    message.length >= HEADER_BYTES &&
    message.length % 4 === 0 &&
    message.readUInt16BE(0) === BINDING_REQUEST &&
    message.readUInt16BE(2) === message.length - HEADER_BYTES &&
    message.readUInt32BE(4) === MAGIC_COOKIE
  )
}

function encodeBindingResponse(request: Buffer, source: RemoteInfo): Buffer {
  // `process` converts the IPv4-mapped addresses of a dual-stack socket to IPv4.
  const address = ipaddr.process(source.address.replace(/%.*/, ''))
  // The cookie and the transaction id are echoed, and are also the XOR mask of the address.
  const mask = request.subarray(4, HEADER_BYTES)
  const maskedAddress = address.toByteArray().map((byte, index) => byte ^ mask.readUInt8(index))
  const valueBytes = 4 + maskedAddress.length
  const response = Buffer.alloc(HEADER_BYTES + 4 + valueBytes)
  response.writeUInt16BE(BINDING_SUCCESS_RESPONSE, 0)
  response.writeUInt16BE(4 + valueBytes, 2)
  response.set(mask, 4)
  response.writeUInt16BE(XOR_MAPPED_ADDRESS, HEADER_BYTES)
  response.writeUInt16BE(valueBytes, HEADER_BYTES + 2)
  response.writeUInt16BE(ADDRESS_FAMILY[address.kind()], HEADER_BYTES + 4)
  response.writeUInt16BE(source.port ^ mask.readUInt16BE(0), HEADER_BYTES + 6)
  response.set(maskedAddress, HEADER_BYTES + 8)
  return response
}
