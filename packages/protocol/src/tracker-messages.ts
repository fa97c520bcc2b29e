/**
 * The messages of the socket.io connection, whose URL has `?room=<room id>` for load balancers. Bytes are encoded
 * as base64url, except in relay frames.
 */
import * as v from 'valibot'
import { encodeUtf8, toBase64 } from './bytes.ts'
import { PUBLIC_KEY_BYTES, SIGNATURE_BYTES } from './crypto/signing.ts'
import { BytesSchema, CountSchema, createBase64Schema, createListSchema } from './encoding.ts'
import { ERROR_CODES } from './errors.ts'
import { BroadcastIdSchema, TabIdSchema } from './ids.ts'
import { LIMITS } from './limits.ts'
import { PieceIndexSchema } from './piece.ts'
import type { Statement } from './statements.ts'
import { type Bytes, KiB, MiB } from './units.ts'

/** The maximum size of a batch. socket.io silently closes the connection on a message over 1 MB. */
export const TRACKER_BATCH_BYTES = MiB / 2
export const RELAY_FRAME_BYTES = 128 * KiB
export const MAX_LOCATE_PIECES = 256
/** Each side closes a connection on which it has received nothing for this long. Any packet counts as a heartbeat. */
export const TRACKER_IDLE_TIMEOUT_MS = 20_000

const id = BroadcastIdSchema
const publicKey = createBase64Schema(PUBLIC_KEY_BYTES)
const signature = createBase64Schema(SIGNATURE_BYTES)
/** A list of indexes, or a `Bitfield` if that is shorter. */
const pieceSet = v.union([
  createListSchema(PieceIndexSchema, LIMITS.pieces),
  createBase64Schema(LIMITS.pieces / 8),
])

/** Messages from a tab that get a response. */
export const REQUEST_SCHEMAS = {
  /** Answers `challenge`, and must be the first message. Both proofs sign `encodeJoinMessage`. */
  join: v.object({
    protocol: CountSchema,
    /** The host in the tab's tracker URL. */
    hostname: v.pipe(v.string(), v.regex(/^[!-~]{1,255}$/)),
    tab: TabIdSchema,
    driverPublicKey: publicKey,
    memberPublicKey: publicKey,
    storePublicKey: publicKey,
    memberProof: signature,
    storeProof: signature,
    /** Encrypted. */
    label: createBase64Schema(KiB),
    /** For a tracker that restricts room creation. */
    token: v.optional(v.pipe(v.string(), v.maxLength(KiB))),
  }),
  ping: v.null(),
  /** Signed statements, new or resent. The response follows the write to the tracker's storage. */
  addStatements: v.object({ statements: createListSchema(createBase64Schema(LIMITS.statementBytes), 4096) }),
  /** A sample of the other tabs that read or hold a broadcast. */
  getPeers: v.object({
    id,
    count: v.pipe(CountSchema, v.maxValue(32)),
    exclude: createListSchema(TabIdSchema, 256),
  }),
  /** The holders of `pieces`. With `lease`, also leases those that no reader holds for a fetch from the mirror. */
  locatePieces: v.object({
    id,
    pieces: createListSchema(PieceIndexSchema, MAX_LOCATE_PIECES),
    lease: v.boolean(),
  }),
  listHolders: v.object({ id }),
  /** One page of the room's tabs. */
  listTabs: v.object({ after: v.optional(TabIdSchema) }),
  /** Uploads one part of a mirrored broadcast's encrypted manifest. Only the publisher may. */
  putManifestPart: v.object({ id, part: CountSchema, ciphertext: createBase64Schema(TRACKER_BATCH_BYTES) }),
  getManifestPart: v.object({ id, part: CountSchema }),
}

/** Messages from a tab that get no response. */
export const NOTIFICATION_SCHEMAS = {
  /** A change to the tab's replica. The tracker removes a tab that has no pieces and is not reading. */
  report: v.object({
    id,
    gained: pieceSet,
    lost: pieceSet,
    reading: v.boolean(),
    /** The tab has every piece, on disk if the storage level uses disk. */
    complete: v.boolean(),
    /** The epoch of the last unpersist that the tab has applied, or 0. */
    epoch: CountSchema,
  }),
  /** Starts or stops `replicationStatus` events for a broadcast. Starting sends the current status, and for an unknown `id` nothing more. */
  subscribeStatus: v.object({ id, enabled: v.boolean() }),
  signal: v.object({ to: TabIdSchema, ciphertext: createBase64Schema(32 * KiB) }),
  relay: v.object({ to: TabIdSchema, ciphertext: v.pipe(BytesSchema, v.maxLength(RELAY_FRAME_BYTES)) }),
  /** Starts or stops `telemetryBatch`. */
  subscribeTelemetry: v.object({ enabled: v.boolean() }),
  /** Encrypted telemetry events, for the subscribed tabs. */
  telemetry: v.object({ ciphertext: createBase64Schema(TRACKER_BATCH_BYTES) }),
}

const tabIds = v.array(TabIdSchema)

export const IceServerSchema = v.object({
  urls: v.union([v.string(), v.array(v.string())]),
  username: v.optional(v.string()),
  credential: v.optional(v.string()),
})

/** The response to each of `REQUEST_SCHEMAS`. */
export const RESPONSE_SCHEMAS = {
  /** Sent after the room's `statements`, so it marks the end of the initial sync. */
  join: v.object({
    iceServers: v.array(IceServerSchema),
    /** The UDP port on which the tracker's own host answers STUN requests. */
    stunPort: v.optional(CountSchema),
    persistsRecords: v.optional(v.boolean()),
    now: CountSchema,
  }),
  ping: v.null(),
  addStatements: v.null(),
  getPeers: tabIds,
  /** For each requested piece, a few holders in random order, including the publisher's tabs. */
  locatePieces: v.object({ holders: v.array(tabIds), leased: v.array(PieceIndexSchema) }),
  listHolders: v.array(
    v.object({ tab: TabIdSchema, pieces: CountSchema, reading: v.boolean(), complete: v.boolean() }),
  ),
  listTabs: v.object({ tabs: v.array(v.object({ tab: TabIdSchema, label: v.string() })), more: v.boolean() }),
  putManifestPart: v.null(),
  getManifestPart: v.nullable(v.string()),
}

/** The response to a rejected request. */
export const ErrorResponseSchema = v.object({
  error: v.object({ code: v.picklist(ERROR_CODES), message: v.string() }),
})

/** The body of `GET <endpoint>?diagnose=<origin>`: why a WebSocket from that origin would be rejected. */
export const EndpointStatusSchema = v.object({
  tabcast: v.picklist(['ok', 'prefix', 'origin', 'full', 'address', 'rate', 'upgrade']),
})

/** Messages from the tracker. */
export const SERVER_EVENT_SCHEMAS = {
  challenge: v.object({ protocol: CountSchema, nonce: v.string() }),
  /** All statements during the join, then each new one. */
  statements: v.array(v.string()),
  replicationStatus: v.object({
    id,
    /** Stores with a complete copy, excluding the publisher's. */
    completeStoreCount: CountSchema,
    /** The same, plus those that had one and disconnected while the broadcast had a subscriber. */
    cumulativeStoreCount: CountSchema,
    /** Tabs that still have a copy which the last unpersist or the tombstone invalidated. */
    staleTabs: CountSchema,
    /** Whether a tab of the publisher's store is connected and has a complete copy. */
    publisherPresent: v.boolean(),
  }),
  signal: v.object({ from: TabIdSchema, ciphertext: v.string() }),
  relay: v.object({ from: TabIdSchema, ciphertext: v.union([BytesSchema, v.instance(ArrayBuffer)]) }),
  /** A tab with which this one exchanged signals or relay frames is not connected. */
  peerLeft: v.object({ tab: TabIdSchema }),
  /** New TURN credentials, sent before the previous ones expire. */
  iceServers: v.array(IceServerSchema),
  /** Whether telemetry has a subscriber. `true` is repeated for each new subscriber, which needs a snapshot. */
  telemetryEnabled: v.boolean(),
  /** Telemetry in order of arrival. `null` means that the tab has left. */
  telemetryBatch: v.array(v.object({ from: TabIdSchema, ciphertext: v.nullable(v.string()) })),
}

type InferMessages<Schemas extends Record<string, v.GenericSchema>> = {
  [Name in keyof Schemas]: v.InferOutput<Schemas[Name]>
}

export type TrackerRequests = InferMessages<typeof REQUEST_SCHEMAS>
export type TrackerNotifications = InferMessages<typeof NOTIFICATION_SCHEMAS>
export type TrackerResponses = InferMessages<typeof RESPONSE_SCHEMAS>
export type ServerEvents = InferMessages<typeof SERVER_EVENT_SCHEMAS>
export type TrackerResponse<Value> = { ok: Value } | v.InferOutput<typeof ErrorResponseSchema>
export type EndpointStatus = v.InferOutput<typeof EndpointStatusSchema>
export type IceServer = v.InferOutput<typeof IceServerSchema>
export type HolderReport = TrackerResponses['listHolders'][number]
export type ReplicationStatus = ServerEvents['replicationStatus']

/** The message that a joining tab signs, with both the room's membership key and its store key. */
export function encodeJoinMessage({
  nonce,
  hostname,
  room,
  tab,
}: Record<'nonce' | 'hostname' | 'room' | 'tab', string>): Bytes {
  return encodeUtf8(JSON.stringify([nonce, hostname, room, tab]))
}

/** Encodes `statements` for the wire, in batches of at most `TRACKER_BATCH_BYTES`. */
export function* encodeStatementBatches(statements: Iterable<Statement>): Generator<string[]> {
  let batch: string[] = []
  let batchBytes = 0
  for (const { signed } of statements) {
    const encoded = toBase64(signed)
    if (batchBytes + encoded.length > TRACKER_BATCH_BYTES) {
      yield batch
      batch = []
      batchBytes = 0
    }
    batch.push(encoded)
    batchBytes += encoded.length
  }
  if (batch.length > 0) yield batch
}
