/** The control messages that two tabs exchange about one broadcast. */
import * as v from 'valibot'
import { MAX_BATCH_PIECES } from './batch.ts'
import { DeltaBasesSchema } from './delta.ts'
import { BytesSchema, CountSchema, createListSchema } from './encoding.ts'
import { LIMITS } from './limits.ts'
import { PieceIndexSchema } from './piece.ts'

const pieces = createListSchema(PieceIndexSchema, LIMITS.pieces)
/** How many pieces the sender's uplink carries in one batch, and so how many to request at a time. */
const batchPieces = v.pipe(CountSchema, v.minValue(1), v.maxValue(MAX_BATCH_PIECES))

export const PeerMessageSchema = v.variant('type', [
  /** Starts the exchange, with the sender's pieces and whether it is fetching more. */
  v.object({ type: v.literal('handshake'), bitfield: BytesSchema, reading: v.boolean(), batchPieces }),
  v.object({ type: v.literal('reading'), reading: v.boolean() }),
  v.object({ type: v.literal('batch-size'), batchPieces }),
  v.object({ type: v.literal('have'), pieces }),
  /** Also the response to a request that cannot be served. */
  v.object({ type: v.literal('dont-have'), pieces }),
  v.object({ type: v.literal('request'), pieces }),
  v.object({ type: v.literal('cancel'), pieces }),
  /** Acknowledges the batch whose first piece is `piece`. `receivedAtMs` is on the receiver's clock. */
  v.object({
    type: v.literal('ack'),
    piece: PieceIndexSchema,
    receivedAtMs: v.pipe(v.number(), v.finite()),
    /** How long the receiver has lately taken to verify a batch, which shows how busy its processor is. */
    verifyMs: CountSchema,
  }),
  /** Asks a super-seeder to push those pieces of `bitfield` that no other peer has. An empty one unsubscribes. */
  v.object({ type: v.literal('subscribe'), bitfield: BytesSchema, round: CountSchema }),
  /** Asks a super-seeder to push these pieces first. */
  v.object({ type: v.literal('prioritize'), pieces }),
  /** Ends the subscription of `round`: each of its pieces has been pushed to some peer. */
  v.object({ type: v.literal('seeded'), round: CountSchema }),
  /** Replaces the versions against which the sender accepts deltas. A handshake clears them. */
  v.object({ type: v.literal('delta-bases'), bases: DeltaBasesSchema }),
  /** Ends the exchange. Also the response of a tab that has no replica of the broadcast. */
  v.object({ type: v.literal('bye') }),
])

export type PeerMessage = v.InferOutput<typeof PeerMessageSchema>
