import { randomBytes } from 'node:crypto'
import { io, type ManagerOptions, type Socket } from 'socket.io-client'
import {
  type BroadcastId,
  createBroadcastId,
  createSigner,
  createTabId,
  deriveKeyring,
  deriveStoreId,
  encodeJoinMessage,
  getStoreId,
  type Keyring,
  PROTOCOL_VERSION,
  type ServerEvents,
  type Signer,
  STATEMENT_FORMAT,
  signStatement,
  TabcastError,
  type TabId,
  type TrackerNotifications,
  type TrackerRequests,
  type TrackerResponse,
  type TrackerResponses,
  toBase64,
  type UnsignedStatement,
} from '#protocol'

interface TestTabOptions extends Partial<ManagerOptions> {
  store?: Signer
  id?: TabId
}

interface EncodedStatement {
  id: BroadcastId
  /** The statement in its wire encoding. */
  text: string
}

/** A low-level tracker client that can send any message, valid or not, and records every event. */
export class TestTab {
  readonly keyring: Keyring
  readonly store: Signer
  readonly id: TabId
  readonly socket: Socket
  readonly receivedEvents: { name: string; payload: unknown }[] = []
  readonly challenge: Promise<ServerEvents['challenge']>
  /** Resolves with socket.io's disconnect reason. */
  readonly closed: Promise<string>
  readonly hostname: string
  joinResponse: TrackerResponses['join'] | undefined

  constructor(url: string, key: string | Keyring, { store, id, ...options }: TestTabOptions = {}) {
    const { origin, pathname, hostname } = new URL(url)
    this.hostname = hostname
    this.keyring = typeof key === 'string' ? deriveKeyring(key) : key
    this.store = store ?? createSigner(randomBytes(32))
    this.id = id ?? createTabId(deriveStoreId(this.store.publicKey))
    this.socket = io(origin, {
      path: `${pathname.replace(/\/$/, '')}/tabcast/`,
      query: { room: this.keyring.room },
      transports: ['websocket'],
      forceNew: true,
      reconnection: false,
      ...options,
    })
    this.socket.onAny((name, payload) => this.receivedEvents.push({ name, payload }))
    this.challenge = new Promise((resolve, reject) => {
      this.socket.once('challenge', resolve).once('connect_error', reject)
    })
    this.closed = new Promise((resolve) => this.socket.once('disconnect', resolve))
  }

  async createJoinRequest(hostname = this.hostname): Promise<TrackerRequests['join']> {
    const { keyring, store, id } = this
    const message = encodeJoinMessage({
      nonce: (await this.challenge).nonce,
      hostname,
      room: keyring.room,
      tab: id,
    })
    return {
      protocol: PROTOCOL_VERSION,
      hostname,
      tab: id,
      driverPublicKey: toBase64(keyring.driverPublicKey),
      memberPublicKey: toBase64(keyring.member.publicKey),
      storePublicKey: toBase64(store.publicKey),
      memberProof: toBase64(await keyring.member.sign('join', message)),
      storeProof: toBase64(store.sign('join', message)),
      label: toBase64(keyring.encrypt(`label ${id}`, Buffer.from('a test tab'))),
    }
  }

  async join(overrides: Partial<TrackerRequests['join']> = {}): Promise<this> {
    this.joinResponse = await this.request('join', {
      ...(await this.createJoinRequest(overrides.hostname)),
      ...overrides,
    })
    return this
  }

  async request<Name extends keyof TrackerRequests>(
    name: Name,
    request: TrackerRequests[Name],
  ): Promise<TrackerResponses[Name]> {
    const response: TrackerResponse<TrackerResponses[Name]> = await this.socket.emitWithAck<string>(
      name,
      request,
    )
    if ('error' in response) throw new TabcastError(response.error.code, response.error.message)
    return response.ok
  }

  notify<Name extends keyof TrackerNotifications>(
    name: Name,
    notification: TrackerNotifications[Name],
  ): void {
    this.socket.emit<string>(name, notification)
  }

  /** Resolves after a round trip, so that all earlier messages in both directions have been handled. */
  async sync(): Promise<void> {
    await this.request('ping', null)
  }

  getEvents(name: keyof ServerEvents): unknown[] {
    return this.receivedEvents.filter((entry) => entry.name === name).map(({ payload }) => payload)
  }

  /** Signs a record, with `fields` overriding the defaults. Without the driver key, signs with the store key. */
  sign(fields: Partial<UnsignedStatement> = {}): EncodedStatement {
    const statement = {
      type: 'record' as const,
      format: STATEMENT_FORMAT,
      room: this.keyring.room,
      id: createBroadcastId(),
      nameHash: null,
      version: 1,
      floor: 0,
      publisher: getStoreId(this.id),
      pieceCount: 16,
      body: new Uint8Array(100),
      epoch: 1,
      at: Date.now(),
      by: this.id,
      ...fields,
    } as const
    const { id, signed } = signStatement(this.keyring.driver ?? this.store, statement)
    return { id, text: toBase64(signed) }
  }

  async publishStatement(fields: Partial<UnsignedStatement> = {}): Promise<EncodedStatement> {
    const statement = this.sign(fields)
    await this.request('addStatements', { statements: [statement.text] })
    return statement
  }

  /** Resolves once the tracker has handled the report. */
  async report(id: BroadcastId, overrides: Partial<TrackerNotifications['report']> = {}): Promise<void> {
    this.notify('report', {
      id,
      gained: [],
      lost: [],
      reading: false,
      complete: false,
      epoch: 0,
      ...overrides,
    })
    await this.sync()
  }

  close(): void {
    this.socket.close()
  }
}
