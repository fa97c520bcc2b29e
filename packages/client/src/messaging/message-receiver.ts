import QuickLRU from 'quick-lru'
import { deserialize } from '#pieces'
import {
  type Aead,
  type Bytes,
  createRandomBytes,
  type Keyring,
  KiB,
  LIMITS,
  type MessageAck,
  type MessageFragment,
  type MessageHello,
  MiB,
  type Milliseconds,
  type TabId,
  TokenBucket,
  toBase64,
  verifySignature,
} from '#protocol'
import type { MessageSenderInfo, ReceivedMessage } from '../api.ts'
import { type Envelope, encodeDriverClaim, type MessageSocket } from './message-socket.ts'

/** Per sender, in bytes. With `FRAGMENT_COST_BYTES`, this is 8 MiB or 1,024 messages per second. */
const RATE_LIMIT = { capacity: 8 * MiB, tokensPerSecond: 8 * MiB }
const FRAGMENT_COST_BYTES = 8 * KiB
/** Each `hello` may cost a signature verification and a key exchange. */
const HELLO_RATE_LIMIT = { capacity: 10, tokensPerSecond: 1 }
/** Bounds the reassembly buffers to 64 MiB. Further senders of long messages wait. */
export const MAX_INCOMPLETE_MESSAGES = 64
/** An incomplete message that gets no fragment for this long gives its buffer to a waiting sender. */
const REASSEMBLY_TIMEOUT_MS = 20_000
/** The delay that a sender gets with a packet that is not accepted. */
const RETRY_DELAY_MS = 250

interface MessageHandlers {
  hasListener(): boolean
  onMessage(message: ReceivedMessage): void
}

interface InboundSession {
  readonly nonce: string
  readonly helloLimit: TokenBucket
  readonly rateLimit: TokenBucket
  /** Set once the sender is authenticated. */
  verified?: { readonly sender: MessageSenderInfo; readonly cipher: Aead }
  /** The response to the last accepted packet, for a retransmission of it. */
  lastAck?: MessageAck
}

interface IncompleteMessage {
  readonly bytes: Bytes
  receivedBytes: number
  updatedAtMs: Milliseconds
}

/** Receives the messages of `MessageSender`s, and delivers each once and in its sender's order. */
export class MessageReceiver {
  readonly #socket: MessageSocket
  readonly #keyring: Keyring
  #handlers: MessageHandlers | undefined
  #hasAcceptedPacket = false
  readonly #sessions = new QuickLRU<TabId, InboundSession>({ maxSize: LIMITS.tabsPerRoom })
  readonly #incompleteMessages = new Map<TabId, IncompleteMessage>()

  constructor(socket: MessageSocket, keyring: Keyring) {
    this.#socket = socket
    this.#keyring = keyring
    const getSessionCipher = (from: TabId) => this.#sessions.get(from)?.verified?.cipher
    socket.on(
      'hello',
      () => keyring,
      (from, hello) => void this.#handleHello(from, hello),
    )
    socket.on('packet', getSessionCipher, (from, packet) => this.#handlePacket(from, packet))
  }

  listen(handlers: MessageHandlers): void {
    this.#handlers = handlers
  }

  /**
   * Stops accepting messages. If it has accepted any, returns a promise that resolves when their acknowledgements
   * have left: closing the socket discards what is unsent, and a tab often closes on receiving its last message.
   */
  close(): Promise<void> | undefined {
    this.#handlers = undefined
    return this.#hasAcceptedPacket ? this.#socket.flush() : undefined
  }

  async #handleHello(from: TabId, { certificate, label, driverSignature }: MessageHello): Promise<void> {
    const [socket, keyring] = [this.#socket, this.#keyring]
    const session = this.#sessions.getOrInsertComputed(from, () => ({
      nonce: toBase64(createRandomBytes(12)),
      helloLimit: new TokenBucket(HELLO_RATE_LIMIT),
      rateLimit: new TokenBucket(RATE_LIMIT),
    }))
    if (!session.verified) {
      if (!session.helloLimit.consume()) return
      const sender = Object.freeze({ id: from, label, isDriver: driverSignature !== null })
      const [cipher, isClaimValid] = await Promise.all([
        socket.deriveSessionCipher(from, certificate, sender, session.nonce),
        !driverSignature ||
          verifySignature(keyring.driverPublicKey, 'signal', encodeDriverClaim(from), driverSignature),
      ])
      if (!cipher || !isClaimValid) return
      session.verified ??= { sender, cipher }
    }
    socket.send('welcome', from, keyring, {
      certificate: await socket.getCertificate(),
      nonce: session.nonce,
    })
  }

  #handlePacket(from: TabId, { sequence, fragments }: Envelope<'packet'>): void {
    const session = this.#sessions.get(from)
    if (!session?.verified) return
    const { verified, rateLimit, lastAck } = session
    const sendAck = (ack: MessageAck) => this.#socket.send('ack', from, verified.cipher, ack)
    if (lastAck && sequence <= lastAck.sequence) {
      if (sequence === lastAck.sequence) sendAck(lastAck)
      return
    }
    const isBusy = rateLimit.waitMs > 0 || !this.#canBuffer(from, fragments)
    if (isBusy || !this.#handlers?.hasListener()) {
      sendAck({
        sequence,
        status: isBusy ? 'busy' : 'no-listener',
        failedIndexes: [],
        delayMs: RETRY_DELAY_MS,
      })
      return
    }
    this.#hasAcceptedPacket = true
    const failedIndexes: number[] = []
    for (const [index, fragment] of fragments.entries()) {
      rateLimit.consume(Math.max(fragment.bytes.length, FRAGMENT_COST_BYTES))
      if (!this.#acceptFragment(verified.sender, fragment)) failedIndexes.push(index)
    }
    session.lastAck = { sequence, status: 'accepted', failedIndexes, delayMs: Math.ceil(rateLimit.waitMs) }
    sendAck(session.lastAck)
  }

  #canBuffer(from: TabId, fragments: MessageFragment[]): boolean {
    const messages = this.#incompleteMessages
    if (messages.has(from) || fragments.every(({ bytes, length }) => bytes.length === length)) return true
    for (const [sender, { updatedAtMs }] of messages) {
      if (messages.size >= MAX_INCOMPLETE_MESSAGES && performance.now() - updatedAtMs > REASSEMBLY_TIMEOUT_MS)
        messages.delete(sender)
    }
    return messages.size < MAX_INCOMPLETE_MESSAGES
  }

  /** Returns `false` if `fragment` does not continue the sender's message, or completes one that is malformed. */
  #acceptFragment(
    sender: MessageSenderInfo,
    { length, valueLength, offset, bytes }: MessageFragment,
  ): boolean {
    const previous = this.#incompleteMessages.get(sender.id)
    this.#incompleteMessages.delete(sender.id)
    const isComplete = offset + bytes.length === length
    if (offset === 0 && isComplete) return this.#deliver(sender, bytes, valueLength)
    const message =
      offset === 0 ? { bytes: new Uint8Array(length), receivedBytes: 0, updatedAtMs: 0 } : previous
    if (
      message?.receivedBytes !== offset ||
      message.bytes.length !== length ||
      offset + bytes.length > length
    )
      return false
    message.bytes.set(bytes, offset)
    message.receivedBytes += bytes.length
    message.updatedAtMs = performance.now()
    if (isComplete) return this.#deliver(sender, message.bytes, valueLength)
    this.#incompleteMessages.set(sender.id, message)
    return true
  }

  #deliver(from: MessageSenderInfo, bytes: Bytes, valueLength: number): boolean {
    let value: unknown
    try {
      const blobContent = new Blob([bytes.subarray(valueLength)])
      value = deserialize(bytes.subarray(0, valueLength), undefined, blobContent)
    } catch {
      return false
    }
    this.#handlers?.onMessage({ from, value })
    return true
  }
}
