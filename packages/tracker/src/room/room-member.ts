import type { Socket } from 'socket.io'
import type { ServerEvents, TabId } from '#protocol'
import type { ClientConnection } from '../server/client-connection.ts'

/** A tab that has joined a room. */
export class RoomMember {
  readonly id: TabId
  readonly encryptedLabel: string
  readonly socket: Socket
  readonly connection: ClientConnection

  constructor(id: TabId, encryptedLabel: string, socket: Socket, connection: ClientConnection) {
    this.id = id
    this.encryptedLabel = encryptedLabel
    this.socket = socket
    this.connection = connection
  }

  send<Name extends keyof ServerEvents>(name: Name, payload: ServerEvents[Name]): void {
    this.socket.emit<string>(name, payload)
  }
}

/** Members that receive the same events. Backed by a socket.io room, so that each event is encoded once. */
export class MulticastGroup {
  readonly #channel: string
  readonly #members = new Set<RoomMember>()

  constructor(channel: string) {
    this.#channel = channel
  }

  get size(): number {
    return this.#members.size
  }

  has(member: RoomMember): boolean {
    return this.#members.has(member)
  }

  add(member: RoomMember): void {
    this.#members.add(member)
    void member.socket.join(this.#channel)
  }

  /** Returns whether the group contained `member`. */
  delete(member: RoomMember): boolean {
    void member.socket.leave(this.#channel)
    return this.#members.delete(member)
  }

  send<Name extends keyof ServerEvents>(name: Name, payload: ServerEvents[Name], except?: RoomMember): void {
    const [anyMember] = this.#members
    anyMember?.socket.nsp
      .to(this.#channel)
      .except(except?.socket.id ?? [])
      .emit<string>(name, payload)
  }
}
