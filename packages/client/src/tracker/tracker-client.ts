import { createNanoEvents } from 'nanoevents'
import * as v from 'valibot'
import {
  type AsyncSigner,
  ErrorResponseSchema,
  encodeJoinMessage,
  encodeUtf8,
  fromBase64,
  type IceServer,
  type Keyring,
  type Milliseconds,
  PROTOCOL_VERSION,
  RESPONSE_SCHEMAS,
  SERVER_EVENT_SCHEMAS,
  type ServerEvents,
  TabcastError,
  type TabId,
  type TrackerNotifications,
  type TrackerRequests,
  type TrackerResponses,
  toBase64,
} from '#protocol'
import type { MeshState } from '../api.ts'
import type { ClientConfig } from '../options.ts'
import type { Network } from '../platform.ts'
import { diagnoseConnection } from './connection-diagnosis.ts'
import { getEndpointUrl, TrackerSocket } from './tracker-socket.ts'

// Each delay is jittered by half, so that a restarted tracker is not hit by every tab at once.
const INITIAL_RECONNECT_DELAY_MS = 500
const MAX_RECONNECT_DELAY_MS = 4000
/** The two timeouts below count ticks, so that time spent suspended or blocked does not count. */
const TICK_MS = 1000
/** After this long without a message, `'connecting'` becomes `'offline'`. The attempt itself continues. */
const CONNECT_TIMEOUT_TICKS = 10
const PING_TIMEOUT_TICKS = 4

type TrackerClientConfig = Pick<ClientConfig, 'tracker' | 'label' | 'token' | 'logger'>

interface JoinCredentials {
  readonly tab: TabId
  readonly signer: AsyncSigner
}

/** The connection to the tracker: joins the room, and rejoins after every disconnect. */
export class TrackerClient {
  /** `refused`: the tracker cannot be used until a setting, a version or a limit changes. */
  readonly events = createNanoEvents<{ state(state: MeshState): void; refused(error: TabcastError): void }>()
  /** Whether the tracker has a data directory or Redis. Known once it has been joined. */
  persistsRecords = false
  readonly #config: TrackerClientConfig
  readonly #keyring: Keyring
  readonly #network: Network
  readonly #endpoint: URL
  readonly #serverEvents = createNanoEvents<Record<string, (payload: never) => void>>()
  readonly #identity = Promise.withResolvers<JoinCredentials>()
  readonly #closeController = new AbortController()
  readonly #tickTimer: ReturnType<typeof setInterval>
  #state: MeshState = 'connecting'
  #socket: TrackerSocket | undefined
  #reconnectTimer: ReturnType<typeof setTimeout> | undefined
  #failedAttemptCount = 0
  #silentTickCount = 0
  #pendingPing: { packetCount: number; tickCount: number } | undefined
  #lastError: TabcastError | undefined
  #lastRefusalMessage: string | undefined
  #advertisedIceServers: IceServer[] = []
  #stunPort: number | undefined
  #clockOffsetMs: Milliseconds = 0

  /** Connects at once, and joins the room once `join` has been called. */
  constructor(config: TrackerClientConfig, keyring: Keyring, network: Network) {
    this.#config = config
    this.#keyring = keyring
    this.#network = network
    this.#endpoint = getEndpointUrl(config.tracker)
    this.on('challenge', (challenge) => void this.#joinRoom(challenge))
    this.on('iceServers', (servers) => {
      this.#advertisedIceServers = servers
    })
    this.#connect()
    this.#tickTimer = setInterval(() => this.#checkTimeouts(), TICK_MS)
  }

  /** Supplies the identity. It comes from the store, which opens concurrently with the socket. */
  join(identity: JoinCredentials): void {
    this.#silentTickCount = 0
    this.#identity.resolve(identity)
  }

  /** After a sleep this is `'connecting'` at once, before any timer has fired. */
  get state(): MeshState {
    return this.#state === 'online' && this.#socket?.hasExpired ? 'connecting' : this.#state
  }

  get isOnline(): boolean {
    return this.state === 'online'
  }

  get iceServers(): IceServer[] {
    if (this.#stunPort === undefined) return this.#advertisedIceServers
    return [{ urls: `stun:${this.#endpoint.hostname}:${this.#stunPort}` }, ...this.#advertisedIceServers]
  }

  /** The time on the tracker's clock, or on the local clock before the first join. */
  now(): Milliseconds {
    return Date.now() + this.#clockOffsetMs
  }

  /** Returns the reason why the tracker cannot be used now. */
  getUnavailableError(): TabcastError {
    return this.#lastError ?? this.#createUnreachableError('it has not responded yet')
  }

  /** Returns the function that unsubscribes. Malformed events are dropped. */
  on<Name extends keyof ServerEvents>(
    name: Name,
    listener: (payload: ServerEvents[Name]) => void,
  ): () => void {
    return this.#serverEvents.on<string>(name, listener)
  }

  /** Drops the notification and returns `false` unless online. */
  notify<Name extends keyof TrackerNotifications>(name: Name, message: TrackerNotifications[Name]): boolean {
    if (!this.isOnline) return false
    this.#socket?.send(name, message)
    return true
  }

  /** Rejects at once unless online, and as soon as the connection is lost. */
  async request<Name extends Exclude<keyof TrackerRequests, 'join'>>(
    name: Name,
    message: TrackerRequests[Name],
  ): Promise<TrackerResponses[Name]> {
    if (!this.isOnline || !this.#socket) throw this.getUnavailableError()
    return this.#sendRequest(this.#socket, name, message)
  }

  /** Reconnects unless the tracker responds within `PING_TIMEOUT_TICKS`. Call it when the network may have changed. */
  checkConnection(): void {
    if (!this.isOnline || !this.#socket || this.#pendingPing) return
    this.#pendingPing = { packetCount: this.#socket.packetCount, tickCount: 0 }
    this.request('ping', null).catch(() => {})
  }

  decryptLabel(tab: TabId, ciphertext: string): string {
    return new TextDecoder().decode(this.#keyring.decrypt(`label ${tab}`, fromBase64(ciphertext)))
  }

  close(): void {
    this.#setState('closed')
    this.#closeController.abort()
    clearInterval(this.#tickTimer)
    clearTimeout(this.#reconnectTimer)
    this.#closeSocket()
  }

  #connect(): void {
    if (this.#state === 'closed') return
    this.#silentTickCount = 0
    this.#socket = new TrackerSocket(this.#endpoint, this.#keyring.room, this.#network, {
      onEvent: (name, payload) => this.#handleEvent(name, payload),
      onClose: (reason) => this.#handleDisconnect(reason),
    })
  }

  #closeSocket(): void {
    this.#socket?.close()
    this.#socket = undefined
    this.#pendingPing = undefined
  }

  #handleEvent(name: string, payload: unknown): void {
    if (!Object.hasOwn(SERVER_EVENT_SCHEMAS, name)) return
    this.#silentTickCount = 0
    if (v.is(SERVER_EVENT_SCHEMAS[name as keyof ServerEvents], payload))
      this.#serverEvents.emit(name, payload as never)
    else this.#config.logger.debug({ name }, 'dropped a malformed tracker event')
  }

  #checkTimeouts(): void {
    const socket = this.#socket
    if (socket?.hasExpired) return void this.#handleDisconnect('idle timeout')
    if (this.#pendingPing?.packetCount !== socket?.packetCount) this.#pendingPing = undefined
    if (this.#pendingPing && ++this.#pendingPing.tickCount >= PING_TIMEOUT_TICKS) {
      this.#reconnectImmediately('ping timeout')
    } else if (this.#state === 'connecting' && ++this.#silentTickCount >= CONNECT_TIMEOUT_TICKS) {
      this.#fail(this.#createUnreachableError(`no response within ${CONNECT_TIMEOUT_TICKS * TICK_MS} ms`))
    }
  }

  /** For a connection that went silent, as after a sleep or an address change. The tracker is probably still up. */
  #reconnectImmediately(reason: string): void {
    this.#config.logger.info({ reason }, 'reconnecting to the tracker')
    this.#closeSocket()
    this.#setState('connecting')
    this.#connect()
  }

  async #handleDisconnect(reason: string): Promise<void> {
    const socket = this.#socket
    if (this.#state === 'online' && socket?.hasExpired) return this.#reconnectImmediately(reason)
    this.#closeSocket()
    if (socket?.hasConnected) {
      this.#fail(this.#createUnreachableError(`the connection was lost (${reason})`))
    } else {
      const { cause, isMisconfigured } = await diagnoseConnection(
        this.#endpoint,
        this.#network,
        this.#closeController.signal,
      )
      this.#fail(this.#createUnreachableError(cause), isMisconfigured)
    }
    this.#scheduleReconnect()
  }

  #fail(error: TabcastError, isRefusal = false): void {
    if (this.#state === 'closed') return
    if (error.message !== this.#lastError?.message) {
      this.#config.logger.warn({ code: error.code, reason: error.message }, 'tracker unavailable')
    }
    this.#lastError = error
    if (isRefusal && error.message !== this.#lastRefusalMessage) {
      this.#lastRefusalMessage = error.message
      // Deferred until the mesh exists, so that its listeners receive it.
      void this.#identity.promise.then(() => this.events.emit('refused', error))
    }
    this.#setState('offline')
  }

  #scheduleReconnect(): void {
    if (this.#state === 'closed') return
    const delayMs = Math.min(
      INITIAL_RECONNECT_DELAY_MS * 2 ** this.#failedAttemptCount++,
      MAX_RECONNECT_DELAY_MS,
    )
    this.#reconnectTimer = setTimeout(() => this.#connect(), delayMs * (0.5 + Math.random()))
  }

  async #joinRoom(challenge: ServerEvents['challenge']): Promise<void> {
    const socket = this.#socket
    try {
      const request = await this.#createJoinRequest(challenge)
      if (!socket || socket !== this.#socket) return
      const response = await this.#sendRequest(socket, 'join', request)
      if (socket !== this.#socket) return
      this.#lastError = this.#lastRefusalMessage = undefined
      this.#failedAttemptCount = 0
      this.#advertisedIceServers = response.iceServers
      this.#stunPort = response.stunPort
      this.persistsRecords = response.persistsRecords ?? false
      this.#clockOffsetMs = response.now - Date.now()
      this.#config.logger.info(
        { room: this.#keyring.room, tab: request.tab, clockOffsetMs: this.#clockOffsetMs },
        'joined the room',
      )
      this.#setState('online')
    } catch (cause) {
      if (socket !== this.#socket) return
      const error = TabcastError.from(cause)
      this.#closeSocket()
      // A full room may empty and a tracker may be upgraded, so a refusal is retried too.
      this.#fail(error, error.code !== 'tracker-unreachable')
      this.#scheduleReconnect()
    }
  }

  async #createJoinRequest({ protocol, nonce }: ServerEvents['challenge']): Promise<TrackerRequests['join']> {
    const { tab, signer } = await this.#identity.promise
    if (protocol !== PROTOCOL_VERSION) {
      throw new TabcastError(
        'format',
        `The tracker uses protocol ${protocol} and this tab ${PROTOCOL_VERSION}. Upgrade the older one.`,
      )
    }
    const keyring = this.#keyring
    const { hostname } = this.#endpoint
    const message = encodeJoinMessage({ nonce, hostname, room: keyring.room, tab })
    const [memberProof, storeProof] = await Promise.all([
      keyring.member.sign('join', message),
      signer.sign('join', message),
    ])
    return {
      protocol,
      hostname,
      tab,
      driverPublicKey: toBase64(keyring.driverPublicKey),
      memberPublicKey: toBase64(keyring.member.publicKey),
      storePublicKey: toBase64(signer.publicKey),
      memberProof: toBase64(memberProof),
      storeProof: toBase64(storeProof),
      label: toBase64(keyring.encrypt(`label ${tab}`, encodeUtf8(this.#config.label))),
      token: this.#config.token,
    }
  }

  async #sendRequest<Name extends keyof TrackerRequests>(
    socket: TrackerSocket,
    name: Name,
    message: TrackerRequests[Name],
  ): Promise<TrackerResponses[Name]> {
    const response = await socket.request(name, message).catch(() => {
      throw this.getUnavailableError()
    })
    if (v.is(ErrorResponseSchema, response))
      throw new TabcastError(response.error.code, response.error.message)
    if (v.is(v.object({ ok: RESPONSE_SCHEMAS[name] }), response)) return response.ok as TrackerResponses[Name]
    throw new TabcastError(
      'format',
      `The tracker's response to "${name}" is malformed. Expected a Tabcast tracker of protocol ${PROTOCOL_VERSION}.`,
    )
  }

  #createUnreachableError(cause: string): TabcastError {
    const url = this.#endpoint.href.replace(/\/tabcast\/$/, '')
    return new TabcastError('tracker-unreachable', `The tracker at ${url} cannot be reached: ${cause}.`)
  }

  #setState(state: MeshState): void {
    if (this.#state === state || this.#state === 'closed') return
    this.#state = state
    this.events.emit('state', state)
  }
}
