/** Authenticates a joining tab, and issues its TURN credentials. */
import { createHmac, hash, timingSafeEqual } from 'node:crypto'
import {
  deriveRoomId,
  deriveStoreId,
  encodeJoinMessage,
  fromBase64,
  getStoreId,
  type IceServer,
  type RoomId,
  TabcastError,
  type TabId,
  type TrackerRequests,
  verifySignature,
} from '#protocol'
import type { TrackerConfig } from '../options.ts'

export const TURN_CREDENTIAL_TTL_MS = 60 * 60 * 1000

/** Throws unless the tab has a key of `room`, and the private key of the store in its tab id. */
export async function verifyJoinProofs(
  request: TrackerRequests['join'],
  room: RoomId,
  nonce: string,
): Promise<void> {
  const memberKey = fromBase64(request.memberPublicKey)
  const storeKey = fromBase64(request.storePublicKey)
  const message = encodeJoinMessage({ nonce, hostname: request.hostname, room, tab: request.tab })
  const isMember =
    deriveRoomId(fromBase64(request.driverPublicKey), memberKey) === room &&
    (await verifySignature(memberKey, 'join', message, fromBase64(request.memberProof)))
  if (!isMember)
    throw new TabcastError('bad-key', `The join request is not signed with a key of room ${room}.`)
  const ownsTabId =
    deriveStoreId(storeKey) === getStoreId(request.tab) &&
    (await verifySignature(storeKey, 'join', message, fromBase64(request.storeProof)))
  if (!ownsTabId) {
    throw new TabcastError(
      'refused',
      `The join request is not signed with the store key of tab ${request.tab}.`,
    )
  }
}

/** Compares in constant time. */
export function includesToken(validTokens: string[], token = ''): boolean {
  const digest = hash('sha256', token, 'buffer')
  return validTokens.some((validToken) => timingSafeEqual(hash('sha256', validToken, 'buffer'), digest))
}

/** TURN credentials have the form that coturn's `use-auth-secret` expects. */
export function createIceServers(tab: TabId, { stun = [], turn }: TrackerConfig): IceServer[] {
  const servers: IceServer[] = stun.length > 0 ? [{ urls: stun }] : []
  if (!turn) return servers
  const username = `${Math.floor((Date.now() + TURN_CREDENTIAL_TTL_MS) / 1000)}:${tab}`
  const credential = createHmac('sha1', turn.secret).update(username).digest('base64')
  return [...servers, { urls: turn.urls, username, credential }]
}
