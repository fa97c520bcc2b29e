/** The protocol of `mesh.sendMessage()`, which uses the tracker's relay. docs/formats.md describes it. */
import * as v from 'valibot'
import { concatBytes } from './bytes.ts'
import { BytesSchema, CountSchema, createListSchema } from './encoding.ts'
import { LIMITS } from './limits.ts'
import { KeyCertificateSchema } from './signals.ts'
import { type Bytes, KiB, MiB } from './units.ts'

/** 1 MiB of content, and an allowance for the serializer's headers. */
export const MAX_MESSAGE_BYTES = MiB + KiB
export const MAX_FRAGMENTS_PER_PACKET = 256

/** The first byte of everything that the tracker relays. */
export const RELAY_TAGS = { link: 0, hello: 1, welcome: 2, packet: 3, ack: 4 } as const

export function addRelayTag(type: keyof typeof RELAY_TAGS, ciphertext: Bytes): Bytes {
  return concatBytes([Uint8Array.of(RELAY_TAGS[type]), ciphertext])
}

export const MessageHelloSchema = v.object({
  certificate: KeyCertificateSchema,
  label: v.pipe(v.string(), v.maxLength(LIMITS.labelCharacters)),
  /** The driver key's signature of the sender's tab id, or `null` from an executor. */
  driverSignature: v.nullable(BytesSchema),
})

/** The receiver's `nonce` makes the packets of an earlier session invalid. */
export const MessageWelcomeSchema = v.object({
  certificate: KeyCertificateSchema,
  nonce: v.pipe(v.string(), v.maxLength(32)),
})

const MessageFragmentSchema = v.object({
  /** The length of the complete message: the serialized value, then the content of its Blobs. */
  length: v.pipe(CountSchema, v.maxValue(MAX_MESSAGE_BYTES)),
  valueLength: CountSchema,
  offset: CountSchema,
  bytes: BytesSchema,
})

export const MessagePacketSchema = v.object({
  sequence: CountSchema,
  fragments: createListSchema(MessageFragmentSchema, MAX_FRAGMENTS_PER_PACKET),
})

export const MessageAckSchema = v.object({
  sequence: CountSchema,
  /** Unless it is `'accepted'`, the sender repeats the packet later. */
  status: v.picklist(['accepted', 'no-listener', 'busy']),
  /** The indexes of the fragments whose messages the receiver could not reassemble or decode. */
  failedIndexes: createListSchema(CountSchema, MAX_FRAGMENTS_PER_PACKET),
  /** The receiver's rate limit: how long the sender must wait before its next packet. */
  delayMs: v.pipe(CountSchema, v.maxValue(10_000)),
})

export type MessageHello = v.InferOutput<typeof MessageHelloSchema>
export type MessageFragment = v.InferOutput<typeof MessageFragmentSchema>
export type MessageAck = v.InferOutput<typeof MessageAckSchema>
