import pLimit from 'p-limit'
import QuickLRU from 'quick-lru'
import { serialize } from '#pieces'
import {
  type Aead,
  type Bytes,
  formatBytes,
  type Keyring,
  KiB,
  LIMITS,
  MAX_FRAGMENTS_PER_PACKET,
  MAX_MESSAGE_BYTES,
  type MessageAck,
  type MessageFragment,
  MiB,
  type Milliseconds,
  TabcastError,
  type TabId,
} from '#protocol'
import type { MessageSenderInfo } from '../api.ts'
import { type Operation, type OperationScope, sleep } from '../operation.ts'
import type { TrackerClient } from '../tracker/tracker-client.ts'
import { type Envelope, encodeDriverClaim, type MessageSocket } from './message-socket.ts'

/** The content of one packet. With its headers it stays below the tracker's limit for a relay message. */
const MAX_PACKET_CONTENT_BYTES = 96 * KiB
/** At most `MAX_LARGE_PACKETS` above this size are in flight, since the tracker queues only 1 MiB per sender. */
const LARGE_PACKET_BYTES = 4 * KiB
const MAX_LARGE_PACKETS = 4
const RETRANSMIT_TIMEOUT_MS = { initial: 1000, max: 4000 } as const
/** A packet's timeout is extended by its transmission time at this rate. */
const MIN_BYTES_PER_MS = 16
/** For all messages that await an acknowledgement. Each counts as at least `MIN_QUEUED_MESSAGE_BYTES`. */
export const MAX_QUEUED_BYTES = 256 * MiB
const MIN_QUEUED_MESSAGE_BYTES = 4 * KiB

interface MessageSenderContext {
  readonly self: MessageSenderInfo
  readonly socket: MessageSocket
  readonly keyring: Keyring
  readonly tracker: Pick<TrackerClient, 'on' | 'events' | 'isOnline' | 'getUnavailableError'>
  readonly operations: OperationScope
  readonly stallTimeoutMs: Milliseconds
}

interface OutgoingMessage {
  readonly operation: Operation
  /** Resolves to `undefined`, after failing `operation`, if a Blob of the value is unreadable. */
  readonly content: Promise<Bytes | undefined>
  readonly valueLength: number
  readonly resolve: () => void
  acknowledgedBytes: number
}

/** The messages to one tab, from the first until all have settled. */
interface Outbox {
  readonly to: TabId
  readonly messages: Set<OutgoingMessage>
  /** Fails when the recipient has accepted nothing for the stall timeout. */
  readonly operation: Operation
  /** Why the last attempt failed, if that is known. */
  obstacle?: MessageAck['status'] | 'absent'
  /** Of the packet in flight. */
  sequence?: number
  ack?: MessageAck
  /** Ends the wait for a response. */
  wake?: () => void
}

/**
 * Sends messages through the tracker, so that any number of tabs can report to one without a link each. It has one
 * packet in flight per recipient, and repeats it until it is acknowledged. Short messages share a packet.
 */
export class MessageSender {
  readonly #context: MessageSenderContext
  readonly #outboxes = new Map<TabId, Outbox>()
  readonly #ciphers = new QuickLRU<TabId, Aead>({ maxSize: LIMITS.tabsPerRoom })
  readonly #limitLargePackets = pLimit(MAX_LARGE_PACKETS)
  #hello: Promise<Envelope<'hello'>> | undefined
  #queuedBytes = 0
  #lastSequence = 0

  constructor(context: MessageSenderContext) {
    this.#context = context
    const { socket, keyring, tracker } = context
    socket.on(
      'welcome',
      () => keyring,
      (from, welcome) => void this.#handleWelcome(from, welcome),
    )
    socket.on(
      'ack',
      (from) => this.#ciphers.get(from),
      (from, ack) => {
        const outbox = this.#outboxes.get(from)
        // A late duplicate must not cause a retransmission of the current packet.
        if (outbox?.sequence !== ack.sequence) return
        outbox.ack = ack
        outbox.wake?.()
      },
    )
    tracker.on('peerLeft', ({ tab }) => {
      const outbox = this.#outboxes.get(tab)
      if (outbox) outbox.obstacle = 'absent'
    })
    tracker.events.on('state', (state) => {
      if (state === 'online') for (const outbox of this.#outboxes.values()) outbox.wake?.()
    })
  }

  /** Serializes `value` synchronously, and resolves when the tab `to` has passed it to its listeners. */
  send(operation: Operation, to: TabId, value: unknown): Promise<void> {
    const blobs: Blob[] = []
    const valueBytes = serialize(value, blobs)
    this.#reserveQueueCapacity(
      operation,
      blobs.reduce((sum, blob) => sum + blob.size, valueBytes.length),
    )
    const content =
      blobs.length === 0
        ? Promise.resolve(valueBytes)
        : new Blob([valueBytes, ...blobs]).bytes().catch((cause) => {
            operation.fail(
              new TabcastError('unreadable', `Cannot read a Blob of the message: ${cause}`, { cause }),
            )
            return undefined
          })
    const { promise, resolve } = Promise.withResolvers<void>()
    const message = { operation, content, valueLength: valueBytes.length, resolve, acknowledgedBytes: 0 }
    const { messages } = this.#outboxes.get(to) ?? this.#createOutbox(to)
    messages.add(message)
    operation.defer(() => messages.delete(message))
    return operation.wait(promise)
  }

  #reserveQueueCapacity(operation: Operation, length: number): void {
    if (length > MAX_MESSAGE_BYTES) {
      throw new TabcastError(
        'limit',
        `Invalid value: expected a message of at most 1 MiB, received ${length} bytes. Split it, or broadcast it.`,
      )
    }
    const reservedBytes = Math.max(length, MIN_QUEUED_MESSAGE_BYTES)
    if (this.#queuedBytes + reservedBytes > MAX_QUEUED_BYTES) {
      throw new TabcastError(
        'limit',
        `The unacknowledged messages have reached the limit of ${formatBytes(MAX_QUEUED_BYTES)}. Await sendMessage() before sending more.`,
      )
    }
    this.#queuedBytes += reservedBytes
    operation.defer(() => {
      this.#queuedBytes -= reservedBytes
    })
  }

  #createOutbox(to: TabId): Outbox {
    const outbox: Outbox = { to, messages: new Set(), operation: this.#context.operations.start() }
    this.#outboxes.set(to, outbox)
    outbox.operation.failOnStall(this.#context.stallTimeoutMs, () => this.#createStallError(outbox))
    // Deferred, so that the messages of this task share a packet.
    queueMicrotask(() => void this.#drainOutbox(outbox))
    return outbox
  }

  async #drainOutbox(outbox: Outbox): Promise<void> {
    try {
      while (outbox.messages.size > 0) {
        const cipher = this.#ciphers.get(outbox.to)
        await (cipher ? this.#sendNextPacket(outbox, cipher) : this.#performHandshake(outbox))
      }
    } catch (error) {
      // The recipient may have evicted the session.
      this.#ciphers.delete(outbox.to)
      for (const { operation } of outbox.messages) operation.fail(error)
    } finally {
      this.#outboxes.delete(outbox.to)
      outbox.operation.end()
    }
  }

  async #performHandshake(outbox: Outbox): Promise<void> {
    const { socket, keyring } = this.#context
    this.#hello ??= this.#createHello()
    const hello = await this.#hello
    for (let attempt = 0; outbox.messages.size > 0 && !this.#ciphers.has(outbox.to); attempt++) {
      socket.send('hello', outbox.to, keyring, hello)
      await waitForResponse(outbox, attempt, 0)
    }
  }

  async #createHello(): Promise<Envelope<'hello'>> {
    const { socket, keyring, self } = this.#context
    const driverSignature = (await keyring.driver?.sign('signal', encodeDriverClaim(self.id))) ?? null
    return { certificate: await socket.getCertificate(), label: self.label, driverSignature }
  }

  async #handleWelcome(from: TabId, { certificate, nonce }: Envelope<'welcome'>): Promise<void> {
    if (!this.#outboxes.has(from) || this.#ciphers.has(from)) return
    const cipher = await this.#context.socket.deriveSessionCipher(
      from,
      certificate,
      this.#context.self,
      nonce,
    )
    if (!cipher) return
    this.#ciphers.set(from, cipher)
    this.#outboxes.get(from)?.wake?.()
  }

  async #sendNextPacket(outbox: Outbox, cipher: Aead): Promise<void> {
    const { entries, contentBytes } = await collectFragments(outbox.messages)
    const packet = { sequence: ++this.#lastSequence, fragments: entries.map(({ fragment }) => fragment) }
    outbox.sequence = packet.sequence
    for (let attempt = 0; entries.some(({ message }) => outbox.messages.has(message)); attempt++) {
      const transmit = () => {
        outbox.operation.throwIfFailed()
        outbox.ack = undefined
        this.#context.socket.send('packet', outbox.to, cipher, packet)
        return waitForResponse(outbox, attempt, contentBytes)
      }
      await (contentBytes > LARGE_PACKET_BYTES ? this.#limitLargePackets(transmit) : transmit())
      const { ack } = outbox
      if (!ack) continue
      outbox.obstacle = ack.status
      if (ack.status === 'accepted') settleMessages(outbox, entries, ack)
      if (ack.delayMs > 0) await sleep(ack.delayMs, outbox.operation.signal)
      if (ack.status === 'accepted') return
    }
  }

  #createStallError({ to, obstacle }: Outbox): TabcastError {
    const { tracker, stallTimeoutMs } = this.#context
    if (!tracker.isOnline) return tracker.getUnavailableError()
    if (obstacle === 'absent')
      return new TabcastError(
        'not-found',
        `The room has no tab ${to}. A tab gets a new id each time it connects.`,
      )
    if (obstacle === 'no-listener')
      return new TabcastError(
        'refused',
        `Tab ${to} has no listener. Call mesh.on('message', listener) there.`,
      )
    return new TabcastError('unavailable', `Tab ${to} accepted no message for ${stallTimeoutMs} ms.`)
  }
}

interface PacketEntry {
  readonly message: OutgoingMessage
  readonly fragment: MessageFragment
}

/** Returns the next fragments of `messages`, in order, as many as fit one packet. */
async function collectFragments(
  messages: Set<OutgoingMessage>,
): Promise<{ entries: PacketEntry[]; contentBytes: number }> {
  const entries: PacketEntry[] = []
  let contentBytes = 0
  for (const message of messages) {
    const content = await message.content
    if (!content) continue
    const { acknowledgedBytes: offset, valueLength } = message
    const bytes = content.subarray(offset, offset + MAX_PACKET_CONTENT_BYTES - contentBytes)
    entries.push({ message, fragment: { length: content.length, valueLength, offset, bytes } })
    contentBytes += bytes.length
    if (contentBytes === MAX_PACKET_CONTENT_BYTES || entries.length === MAX_FRAGMENTS_PER_PACKET) break
  }
  return { entries, contentBytes }
}

function settleMessages(outbox: Outbox, entries: PacketEntry[], { failedIndexes }: MessageAck): void {
  outbox.operation.recordProgress()
  for (const [index, { message, fragment }] of entries.entries()) {
    message.acknowledgedBytes += fragment.bytes.length
    if (failedIndexes.includes(index)) {
      message.operation.fail(
        new TabcastError(
          'unavailable',
          `Tab ${outbox.to} could not reassemble or decode the message. Send it again.`,
        ),
      )
    } else if (message.acknowledgedBytes === fragment.length) {
      outbox.messages.delete(message)
      message.resolve()
    }
  }
}

/** Resolves on `outbox.wake()`, or at the retransmission timeout. Rejects if the outbox stalls. */
async function waitForResponse(outbox: Outbox, attempt: number, contentBytes: number): Promise<void> {
  const { promise, resolve } = Promise.withResolvers<void>()
  const backoffMs = Math.min(RETRANSMIT_TIMEOUT_MS.initial * 2 ** attempt, RETRANSMIT_TIMEOUT_MS.max)
  const timer = setTimeout(resolve, backoffMs + contentBytes / MIN_BYTES_PER_MS)
  outbox.wake = resolve
  await outbox.operation.wait(promise).finally(() => clearTimeout(timer))
}
