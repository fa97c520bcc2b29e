import { randomBytes } from 'node:crypto'
import type { Socket } from 'socket.io'
import * as v from 'valibot'
import {
  fromBase64,
  NOTIFICATION_SCHEMAS,
  PROTOCOL_VERSION,
  REQUEST_SCHEMAS,
  RoomIdSchema,
  type ServerEvents,
  TabcastError,
  type TrackerResponse,
  type TrackerResponses,
  toBase64,
} from '#protocol'
import type { TrackerMetrics } from '../metrics.ts'
import type { TrackerConfig } from '../options.ts'
import type { Room } from '../room/room.ts'
import { RoomMember } from '../room/room-member.ts'
import type { RoomRegistry } from '../room/room-registry.ts'
import type { ClientConnection } from './client-connection.ts'
import { createIceServers, includesToken, verifyJoinProofs } from './credentials.ts'
import { MESSAGE_HANDLERS, type MemberMessages } from './handlers.ts'
import { assertOwnHostname } from './hostname-check.ts'

/** Long enough for a page that connects hundreds of clients on one thread. */
const JOIN_TIMEOUT_MS = 30_000

const MESSAGE_SCHEMAS: { [Name in keyof MemberMessages]: v.GenericSchema<MemberMessages[Name]> } = {
  ...REQUEST_SCHEMAS,
  ...NOTIFICATION_SCHEMAS,
}

interface ClientSessionContext {
  readonly socket: Socket
  readonly connection: ClientConnection
  readonly rooms: RoomRegistry
  readonly config: TrackerConfig
  readonly metrics: TrackerMetrics
}

interface Membership {
  readonly room: Room
  readonly member: RoomMember
}

type Respond = (response: TrackerResponse<unknown>) => void

/** The protocol state of one connection. Validates every message, and turns every error into a response. */
export class ClientSession {
  readonly #context: ClientSessionContext
  readonly #nonce = toBase64(randomBytes(16))
  readonly #joinTimer: NodeJS.Timeout
  #membership: Membership | undefined
  #releaseRoom: (() => void) | undefined
  #hasLoggedRejection = false

  constructor(context: ClientSessionContext) {
    const { socket, connection } = context
    this.#context = context
    this.#joinTimer = setTimeout(() => connection.close(), JOIN_TIMEOUT_MS)
    socket.onAny((name: unknown, ...args: unknown[]) => {
      const acknowledge = args.at(-1)
      const respond: Respond = (response) => typeof acknowledge === 'function' && acknowledge(response)
      connection.enqueueHandler(() => void this.#handleMessage(name, args[0], respond))
    })
    // Without a listener, the emitter throws when a client sends an event named "error".
    socket.on('error', () => connection.close())
    socket.once('disconnect', (reason) => this.#handleDisconnect(reason))
    socket.emit('challenge', {
      protocol: PROTOCOL_VERSION,
      nonce: this.#nonce,
    } satisfies ServerEvents['challenge'])
  }

  async #handleMessage(name: unknown, message: unknown, respond: Respond): Promise<void> {
    const { connection, config, metrics } = this.#context
    const membership = this.#membership
    try {
      if (!membership) {
        if (name !== 'join') throw new TabcastError('refused', 'Expected "join" as the first message.')
        const { room, member } = await connection.pauseUntil(this.#joinRoom(message))
        const iceServers = createIceServers(member.id, config)
        respond({
          ok: {
            iceServers,
            stunPort: config.stunPort,
            persistsRecords: Boolean(config.dataDirectory ?? config.redis),
            now: Date.now(),
          } satisfies TrackerResponses['join'],
        })
        if (room.telemetry.hasSubscribers) member.send('telemetryEnabled', true)
      } else if (isMemberMessageName(name)) {
        metrics.messages.inc({ name })
        const result = dispatchMessage(membership, name, message)
        respond({ ok: result instanceof Promise ? await result : result })
      } else throw new TabcastError('bad-argument', 'Unknown message name for a tab that has joined.')
    } catch (error) {
      const { code, message } = this.#toClientError(error)
      respond({ error: { code, message } })
      if (!membership) connection.close()
    }
  }

  async #joinRoom(message: unknown): Promise<Membership> {
    const { socket, connection, rooms, config, metrics } = this.#context
    const { protocol } = parseMessage(v.object({ protocol: v.number() }), message)
    if (protocol !== PROTOCOL_VERSION) {
      throw new TabcastError(
        'format',
        `This tab uses protocol ${protocol} and the tracker ${PROTOCOL_VERSION}. Upgrade the older one.`,
      )
    }
    const request = parseMessage(REQUEST_SCHEMAS.join, message)
    const { room: roomId } = parseMessage(v.object({ room: RoomIdSchema }), socket.handshake.query)
    await verifyJoinProofs(request, roomId, this.#nonce)
    assertOwnHostname(request.hostname, socket.request, config)
    this.#assertConnected()
    const reference = rooms.acquireRoom(roomId, fromBase64(request.driverPublicKey))
    this.#releaseRoom = reference.release
    const room = await reference.room
    this.#assertConnected()
    this.#authorizeRoom(room, request.token)

    const member = new RoomMember(request.tab, request.label, socket, connection)
    room.addMember(member)
    this.#membership = { room, member }
    connection.isAuthenticated = true
    clearTimeout(this.#joinTimer)
    metrics.messages.inc({ name: 'join' })
    config.logger.debug({ room: roomId, tab: member.id }, 'tab joined')
    await room.sendInitialStatements(member)
    return this.#membership
  }

  #assertConnected(): void {
    if (!this.#context.socket.connected)
      throw new TabcastError('closed', 'The tab disconnected while joining.')
  }

  #authorizeRoom(room: Room, token: string | undefined): void {
    const { tokens } = this.#context.config
    if (!tokens || room.isAuthorized) return
    if (!includesToken(tokens, token)) {
      throw new TabcastError(
        'refused',
        `This tracker requires a token to create a room, and received ${token ? 'an unknown one' : 'none'}. Pass a valid token, or connect after a tab that has one.`,
      )
    }
    room.markAuthorized()
  }

  /** Logs and counts `error`. The details of an unexpected error go to the log only. */
  #toClientError(error: unknown): TabcastError {
    const { config, metrics } = this.#context
    const fields = { room: this.#membership?.room.id, tab: this.#membership?.member.id }
    const clientError =
      error instanceof TabcastError
        ? error
        : new TabcastError('refused', 'The tracker could not handle this message; see the tracker log.')
    metrics.rejectedMessages.inc({ code: clientError.code })
    if (clientError !== error) config.logger.error({ ...fields, err: error }, 'could not handle a message')
    else if (!this.#hasLoggedRejection) {
      config.logger.warn(
        { ...fields, code: clientError.code, reason: clientError.message },
        'message refused',
      )
    }
    this.#hasLoggedRejection = true
    return clientError
  }

  #handleDisconnect(reason: string): void {
    clearTimeout(this.#joinTimer)
    if (this.#membership) {
      const { room, member } = this.#membership
      room.removeMember(member)
      this.#context.config.logger.debug({ room: room.id, tab: member.id, reason }, 'tab left')
    }
    this.#releaseRoom?.()
    this.#context.connection.close()
  }
}

function isMemberMessageName(name: unknown): name is keyof MemberMessages {
  return typeof name === 'string' && Object.hasOwn(MESSAGE_HANDLERS, name)
}

function dispatchMessage<Name extends keyof MemberMessages>(
  { room, member }: Membership,
  name: Name,
  message: unknown,
): unknown {
  return MESSAGE_HANDLERS[name](room, member, parseMessage(MESSAGE_SCHEMAS[name], message))
}

function parseMessage<Output>(schema: v.GenericSchema<Output>, message: unknown): Output {
  const { success, output, issues } = v.safeParse(schema, message, { abortEarly: true })
  if (success) return output
  // valibot's message quotes the input, which would put client data into the log.
  const [issue] = issues
  throw new TabcastError(
    'bad-argument',
    `Invalid field "${v.getDotPath(issue) ?? 'message'}" in a tracker message: expected ${issue.expected ?? issue.type}.`,
  )
}
