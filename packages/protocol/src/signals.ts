/** What two tabs exchange through the tracker to open a link and negotiate its peer connections. */
import * as v from 'valibot'
import { BytesSchema, CountSchema, createListSchema } from './encoding.ts'
import { KiB } from './units.ts'

export const MAX_CONNECTIONS_PER_LINK = 8

/** A tab's X25519 public key, signed with its store key. */
export const KeyCertificateSchema = v.object({
  exchangeKey: BytesSchema,
  storeKey: BytesSchema,
  signature: BytesSchema,
})

/** A tab numbers its sessions from 1 and never reuses a number, so a replayed signal has no effect. */
const sessionIds = {
  fromSessionId: CountSchema,
  /** 0 until the initiator has received `accept`. */
  toSessionId: CountSchema,
}

/** Encrypted with the room key. */
export const HandshakeSignalSchema = v.variant('type', [
  v.object({ type: v.picklist(['open', 'accept']), ...sessionIds, certificate: KeyCertificateSchema }),
  v.object({ type: v.literal('close'), ...sessionIds }),
])

const CandidateSchema = v.pipe(v.string(), v.regex(/^candidate:[ -~]{1,512}$/))

/** Describes data channels and no media. It is empty if the sender could not create a peer connection. */
const SdpSchema = v.pipe(
  v.string(),
  v.maxLength(16 * KiB),
  v.check((sdp) => sdp === '' || sdp.match(/^m=\w*/gm)?.join() === 'm=application'),
)

/** Encrypted with the key that only the two tabs have, which binds each DTLS fingerprint to a tab id. */
export const ConnectionSignalSchema = v.variant('type', [
  v.object({
    type: v.picklist(['offer', 'answer']),
    /** Even for the connections that the initiator offers, and odd for those of the responder. */
    connectionId: CountSchema,
    sdp: SdpSchema,
    candidates: createListSchema(CandidateSchema, 1),
  }),
  v.object({ type: v.literal('candidate'), connectionId: CountSchema, candidate: CandidateSchema }),
  /** The sender has closed these connections, and continues on the relay. */
  v.object({
    type: v.literal('fallback'),
    connectionIds: createListSchema(CountSchema, MAX_CONNECTIONS_PER_LINK),
  }),
])

export type KeyCertificate = v.InferOutput<typeof KeyCertificateSchema>
export type HandshakeSignal = v.InferOutput<typeof HandshakeSignalSchema>
export type ConnectionSignal = v.InferOutput<typeof ConnectionSignalSchema>
