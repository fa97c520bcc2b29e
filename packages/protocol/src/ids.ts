import * as v from 'valibot'
import { createRandomBytes, toBase64 } from './bytes.ts'

export type RoomId = string
export type BroadcastId = string
/** The hash of a store's public key. */
export type StoreId = string
/**
 * `<store id>.<random>`. Tabs that share a store share its key pair; no other tab can authenticate with their ids.
 */
export type TabId = string

export const RoomIdSchema = v.pipe(v.string(), v.regex(/^[\w-]{22}$/))
export const BroadcastIdSchema = v.pipe(v.string(), v.regex(/^\w[\w-]{11}$/))
export const StoreIdSchema = v.pipe(v.string(), v.regex(/^[\w-]{20}$/))
export const TabIdSchema = v.pipe(v.string(), v.regex(/^[\w-]{20}\.[\w-]{8}$/))

/** `digest` is the SHA-256 of the driver's public key followed by the membership public key. */
export function formatRoomId(digest: Uint8Array): RoomId {
  return toBase64(digest.subarray(0, 16))
}

/** `digest` is the SHA-256 of the store's public key. */
export function formatStoreId(digest: Uint8Array): StoreId {
  return toBase64(digest.subarray(0, 15))
}

export function createTabId(storeId: StoreId): TabId {
  return `${storeId}.${toBase64(createRandomBytes(6))}`
}

export function getStoreId(tab: TabId): StoreId {
  return tab.slice(0, tab.indexOf('.'))
}

export function createBroadcastId(): BroadcastId {
  // A command line would parse an id with a leading dash as an option.
  return toBase64(createRandomBytes(9)).replace(/^-/, '_')
}
