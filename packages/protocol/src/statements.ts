/** Statements are signed by the driver. Each creates, unpersists or destroys one broadcast. */
import * as v from 'valibot'
import { concatBytes } from './bytes.ts'
import { verifySignature } from './crypto/native.ts'
import { SIGNATURE_BYTES, type Signer } from './crypto/signing.ts'
import { BytesSchema, CountSchema, decodeMessagePack, encodeMessagePack } from './encoding.ts'
import { BroadcastIdSchema, type RoomId, RoomIdSchema, StoreIdSchema, TabIdSchema } from './ids.ts'
import { LIMITS } from './limits.ts'
import type { Bytes } from './units.ts'

export const STATEMENT_FORMAT = 1

/** Every statement repeats the name and version of its broadcast, so that statements can be applied in any order. */
const HEADER_FIELDS = {
  format: v.literal(STATEMENT_FORMAT),
  room: RoomIdSchema,
  id: BroadcastIdSchema,
  nameHash: v.nullable(v.pipe(v.string(), v.maxLength(22))),
  version: CountSchema,
  /** Versions of the name below this one have expired. */
  floor: CountSchema,
}

const UnsignedStatementSchema = v.variant('type', [
  v.object({
    type: v.literal('record'),
    ...HEADER_FIELDS,
    publisher: StoreIdSchema,
    pieceCount: v.pipe(CountSchema, v.minValue(1), v.maxValue(LIMITS.pieces)),
    /** An encrypted `RecordBody`. */
    body: BytesSchema,
  }),
  /** Invalidates the copies that executors made before `epoch`. */
  v.object({ type: v.literal('unpersist'), ...HEADER_FIELDS, epoch: CountSchema }),
  v.object({
    type: v.literal('tombstone'),
    ...HEADER_FIELDS,
    at: CountSchema,
    by: TabIdSchema,
    /** Also destroys every lower version of the name, including expired ones. */
    cascade: v.optional(v.literal(true)),
  }),
])

export type UnsignedStatement = v.InferOutput<typeof UnsignedStatementSchema>

/** `signed` is the encoding that is stored and sent: the signature, then the MessagePack of the other fields. */
export type Statement = UnsignedStatement & { readonly signed: Bytes }
export type BroadcastRecord = Extract<Statement, { type: 'record' }>
export type Unpersist = Extract<Statement, { type: 'unpersist' }>
export type Tombstone = Extract<Statement, { type: 'tombstone' }>

export function signStatement<Unsigned extends UnsignedStatement>(
  driver: Signer,
  unsigned: Unsigned,
): Unsigned & { signed: Bytes } {
  const bytes = encodeMessagePack(unsigned)
  return { ...unsigned, signed: concatBytes([driver.sign('statement', bytes), bytes]) }
}

/**
 * Parses a statement without verifying its signature. Call `verifyStatement` unless it comes from the local store.
 */
export function parseStatement(signed: Bytes): Statement | undefined {
  if (signed.length > LIMITS.statementBytes) return undefined
  const unsigned = decodeMessagePack(UnsignedStatementSchema, signed.subarray(SIGNATURE_BYTES))
  return unsigned && { ...unsigned, signed }
}

/** Returns whether `statement` belongs to `room` and has its driver's signature. */
export async function verifyStatement(
  statement: Statement,
  room: { room: RoomId; driverPublicKey: Bytes },
): Promise<boolean> {
  const { signed } = statement
  return (
    statement.room === room.room &&
    verifySignature(
      room.driverPublicKey,
      'statement',
      signed.subarray(SIGNATURE_BYTES),
      signed.subarray(0, SIGNATURE_BYTES),
    )
  )
}

/**
 * Returns the storage key of `statement`. Statements of a correct driver that differ in effect have different
 * keys.
 */
export function getStatementKey(statement: UnsignedStatement): string {
  return `${statement.id}.${statement.type}${statement.type === 'unpersist' ? `.${statement.epoch}` : ''}`
}
