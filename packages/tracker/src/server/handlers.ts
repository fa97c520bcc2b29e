import { getStoreId, type TrackerNotifications, type TrackerRequests, type TrackerResponses } from '#protocol'
import type { Room } from '../room/room.ts'
import type { RoomMember } from '../room/room-member.ts'

/** The messages that a tab may send after it has joined. */
export type MemberMessages = Omit<TrackerRequests, 'join'> & TrackerNotifications

type HandlerResult<Name> = Name extends keyof TrackerResponses
  ? TrackerResponses[Name] | Promise<TrackerResponses[Name]>
  : unknown

export const MESSAGE_HANDLERS: {
  [Name in keyof MemberMessages]: (
    room: Room,
    member: RoomMember,
    message: MemberMessages[Name],
  ) => HandlerResult<Name>
} = {
  ping: () => null,
  async addStatements(room, member, { statements }) {
    // The member's later messages wait for the index update, but not for the storage write.
    await member.connection.pauseUntil(room.addStatements(member, statements))
    await room.writeBuffer.flush()
    return null
  },
  async putManifestPart(room, member, manifestPart) {
    room.records.putManifestPart(getStoreId(member.id), manifestPart)
    await room.writeBuffer.flush()
    return null
  },
  getManifestPart: (room, _member, { id, part }) => room.records.getManifestPart(id, part) ?? null,
  getPeers: (room, member, { id, count, exclude }) =>
    room.swarms.getLocationIndex(id)?.selectPeers(member.id, count, exclude) ?? [],
  locatePieces: (room, member, { id, pieces, lease }) =>
    room.swarms.getLocationIndex(id)?.locatePieces(member.id, pieces, lease, Date.now()) ?? {
      holders: pieces.map(() => []),
      leased: [],
    },
  listHolders: (room, _member, { id }) => room.swarms.getLocationIndex(id)?.listHolders() ?? [],
  listTabs: (room, _member, { after }) => room.listTabs(after),
  report: (room, member, report) => room.swarms.applyReport(member, report),
  subscribeStatus: (room, member, { id, enabled }) =>
    enabled ? room.swarms.subscribe(member, id) : room.swarms.unsubscribe(member, id),
  signal: (room, member, signal) => room.router.routeSignal(member, signal),
  relay: (room, member, frame) => room.router.routeFrame(member, frame),
  subscribeTelemetry: (room, member, { enabled }) =>
    enabled ? room.telemetry.subscribe(member) : room.telemetry.unsubscribe(member),
  telemetry: (room, member, { ciphertext }) => room.telemetry.forwardEvents(member, ciphertext),
}
