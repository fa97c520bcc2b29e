import {
  type Aead,
  type Bytes,
  type ConnectionSignal,
  ConnectionSignalSchema,
  decodeMessagePack,
  encodeMessagePack,
  type KeyCertificate,
  MAX_CONNECTIONS_PER_LINK,
  type TabId,
  toBase64,
} from '#protocol'
import { createSessionCipher, encryptHandshake, type SessionCipher } from './handshake.ts'
import { normalizeIceServers } from './ice-servers.ts'
import type { TransportContext } from './link.ts'
import { PeerConnection, type WebRtc } from './peer-connection.ts'

export interface SignalingContext extends Omit<TransportContext, 'handlers'> {
  readonly wrtc: WebRtc
}

export interface SignalingHandlers {
  onConnectionOpen(): void
  /** A connection failed before it opened. */
  onConnectFailure(): void
  /** The open connections have been closed, by a failure or by the peer. */
  onDisconnect(): void
  onPacket(packet: Bytes, connection: PeerConnection): void
  onDrain(): void
}

/** The signaling of one link: its handshake, and the peer connections that it negotiates. */
export class SignalingSession {
  readonly localSessionId: number
  /** 0 until the handshake is complete. */
  remoteSessionId = 0
  /** In order of opening. */
  openConnections: readonly PeerConnection[] = []
  readonly #context: SignalingContext
  readonly #peer: TabId
  readonly #handlers: SignalingHandlers
  #cipher: SessionCipher | undefined
  #isInitiator = false
  #isClosed = false
  /** The `open` or `accept` that this side sent. */
  #handshake: Bytes | undefined
  readonly #connections = new Map<number, PeerConnection>()
  /** The local signals of the connections that have not opened, for retransmission. */
  #pendingSignals: Exclude<ConnectionSignal, { type: 'fallback' }>[] = []
  #offerCount = 0
  #lastRemoteConnectionId = -1

  constructor(context: SignalingContext, peer: TabId, localSessionId: number, handlers: SignalingHandlers) {
    this.#context = context
    this.#peer = peer
    this.localSessionId = localSessionId
    this.#handlers = handlers
  }

  get isInitiator(): boolean {
    return this.#isInitiator
  }

  get openingConnections(): PeerConnection[] {
    return [...this.#connections.values()].filter(({ state }) => state === 'opening')
  }

  /** Sends `open`, and creates the first offer while the peer responds. Does nothing if the peer dialed first. */
  dial(certificate: KeyCertificate): void {
    if (this.#isClosed || this.#cipher) return
    this.#isInitiator = true
    this.#sendHandshake('open', certificate)
    this.addConnection()
  }

  /** Completes the handshake as the responder. A dial from this side is abandoned. */
  accept(remoteSessionId: number, pairCipher: Aead, certificate: KeyCertificate): SessionCipher {
    this.closeOpeningConnections()
    this.#isInitiator = false
    this.#offerCount = 0
    const cipher = this.completeHandshake(remoteSessionId, pairCipher)
    this.#sendHandshake('accept', certificate)
    return cipher
  }

  completeHandshake(remoteSessionId: number, pairCipher: Aead): SessionCipher {
    this.remoteSessionId = remoteSessionId
    const localName = `${this.#context.self} ${this.localSessionId}`
    this.#cipher = createSessionCipher(pairCipher, localName, `${this.#peer} ${remoteSessionId}`)
    this.retransmitSignals()
    return this.#cipher
  }

  addConnection(): void {
    this.#createConnection(2 * this.#offerCount++ + (this.#isInitiator ? 0 : 1), true)
  }

  /** Returns `undefined` unless `ciphertext` is a valid connection signal from the peer's side of this session. */
  decryptSignal(ciphertext: Bytes): ConnectionSignal | undefined {
    const plaintext = this.#cipher?.decrypt('signal', ciphertext)
    return plaintext && decodeMessagePack(ConnectionSignalSchema, plaintext)
  }

  /** A duplicate has no effect. */
  handleSignal(signal: ConnectionSignal): void {
    if (signal.type === 'fallback') {
      for (const connectionId of signal.connectionIds) this.#handleConnectionFailure(connectionId)
      return
    }
    const { connectionId } = signal
    const isRemoteId = connectionId % 2 === (this.#isInitiator ? 1 : 0)
    if (signal.type === 'offer' && isRemoteId && connectionId > this.#lastRemoteConnectionId) {
      this.#lastRemoteConnectionId = connectionId
      this.#createConnection(connectionId, false)
    }
    const connection = this.#connections.get(connectionId)
    if (signal.type === 'candidate') {
      connection?.addRemoteCandidate(signal.candidate)
    } else if (connection?.isOfferer === (signal.type === 'answer')) {
      connection.setRemoteDescription(signal.sdp)
      for (const candidate of signal.candidates) connection.addRemoteCandidate(candidate)
    }
  }

  retransmitHandshake(): void {
    if (this.#handshake) this.#sendCiphertext(this.#handshake)
  }

  /** Repeats the signals that the tracker may have dropped. */
  retransmitSignals(): void {
    if (!this.#cipher) this.retransmitHandshake()
    for (const signal of this.#pendingSignals) this.#sendSignal(signal)
  }

  closeOpeningConnections(): void {
    for (const [connectionId, connection] of this.#connections) {
      if (this.openConnections.includes(connection)) continue
      connection.close()
      this.#connections.delete(connectionId)
    }
    this.#pendingSignals = []
  }

  /** Closes every connection, and tells the peer, which cannot notice that over a path that has failed. */
  disconnect(): void {
    if (this.#connections.size > 0)
      this.#sendSignal({ type: 'fallback', connectionIds: [...this.#connections.keys()] })
    this.#closeConnections()
  }

  sendClose(): void {
    const sessionIds = { fromSessionId: this.localSessionId, toSessionId: this.remoteSessionId }
    this.#sendCiphertext(encryptHandshake(this.#context, this.#peer, { type: 'close', ...sessionIds }))
  }

  close(): void {
    this.#isClosed = true
    this.#closeConnections()
  }

  #closeConnections(): void {
    this.openConnections = []
    this.closeOpeningConnections()
  }

  #createConnection(connectionId: number, isOfferer: boolean): void {
    if (this.#connections.size >= MAX_CONNECTIONS_PER_LINK) return
    let hasSentDescription = false
    const sendDescription = (sdp: string, candidates: string[]) => {
      hasSentDescription = true
      this.#sendPendingSignal({ type: isOfferer ? 'offer' : 'answer', connectionId, sdp, candidates })
    }
    const iceServers = normalizeIceServers(this.#context.iceServers(), (url) =>
      this.#context.logger.warn(
        { url: url.replace(/.*@/, '') },
        'ICE server omitted: unsupported URL, or TURN without credentials',
      ),
    )
    const connection: PeerConnection = new PeerConnection(isOfferer, this.#context.wrtc, iceServers, {
      onDescription: sendDescription,
      onCandidate: (candidate) => {
        // Candidates that are gathered after the connection has opened may still give a better pair.
        const signal = { type: 'candidate', connectionId, candidate } as const
        if (connection.state === 'open') this.#sendSignal(signal)
        else this.#sendPendingSignal(signal)
      },
      onOpen: () => {
        this.#pendingSignals = this.#pendingSignals.filter((signal) => signal.connectionId !== connectionId)
        this.openConnections = [...this.openConnections, connection]
        this.#handlers.onConnectionOpen()
      },
      onPacket: (packet) => this.#handlers.onPacket(packet, connection),
      onDrain: this.#handlers.onDrain,
      onFailure: () => {
        if (this.#connections.get(connectionId) !== connection) return
        if (!hasSentDescription) sendDescription('', [])
        this.#handleConnectionFailure(connectionId)
      },
    })
    this.#connections.set(connectionId, connection)
  }

  #handleConnectionFailure(connectionId: number): void {
    const connection = this.#connections.get(connectionId)
    if (!connection) return
    if (this.openConnections.includes(connection)) {
      this.disconnect()
      this.#handlers.onDisconnect()
    } else {
      connection.close()
      this.#handlers.onConnectFailure()
    }
  }

  #sendHandshake(type: 'open' | 'accept', certificate: KeyCertificate): void {
    const sessionIds = { fromSessionId: this.localSessionId, toSessionId: this.remoteSessionId }
    this.#handshake = encryptHandshake(this.#context, this.#peer, { type, ...sessionIds, certificate })
    this.#sendCiphertext(this.#handshake)
  }

  #sendPendingSignal(signal: Exclude<ConnectionSignal, { type: 'fallback' }>): void {
    this.#pendingSignals.push(signal)
    this.#sendSignal(signal)
  }

  /** Does nothing before the handshake is complete. `completeHandshake` then sends the pending signals. */
  #sendSignal(signal: ConnectionSignal): void {
    if (this.#cipher) this.#sendCiphertext(this.#cipher.encrypt('signal', encodeMessagePack(signal)))
  }

  #sendCiphertext(ciphertext: Bytes): void {
    this.#context.signaling.notify('signal', { to: this.#peer, ciphertext: toBase64(ciphertext) })
  }
}
