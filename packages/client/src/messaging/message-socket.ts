import type * as v from 'valibot'
import {
  type Aead,
  type AsyncSigner,
  addRelayTag,
  type Bytes,
  decodeMessagePack,
  encodeMessagePack,
  encodeUtf8,
  type KeyCertificate,
  type Keyring,
  MessageAckSchema,
  MessageHelloSchema,
  MessagePacketSchema,
  MessageWelcomeSchema,
  RELAY_TAGS,
  type TabId,
} from '#protocol'
import { authenticatePeer, createTabIdentity, type TabIdentity } from '#transport'
import type { MessageSenderInfo } from '../api.ts'
import { Operation } from '../operation.ts'
import type { TrackerClient } from '../tracker/tracker-client.ts'

const SCHEMAS = {
  hello: MessageHelloSchema,
  welcome: MessageWelcomeSchema,
  packet: MessagePacketSchema,
  ack: MessageAckSchema,
}
type EnvelopeType = keyof typeof SCHEMAS
export type Envelope<Type extends EnvelopeType> = v.InferOutput<(typeof SCHEMAS)[Type]>

interface MessageSocketContext {
  readonly self: TabId
  readonly signer: AsyncSigner
  readonly keyring: Keyring
  readonly tracker: Pick<TrackerClient, 'on' | 'notify' | 'request'>
}

const FLUSH_TIMEOUT_MS = 2000

/** What the driver key signs to certify that a tab has it. */
export const encodeDriverClaim = (tab: TabId): Bytes => encodeUtf8(`driver ${tab}`)

/** Sends and receives the encrypted envelopes of the message protocol. Any of them may be lost. */
export class MessageSocket {
  readonly #context: MessageSocketContext
  #identity: Promise<TabIdentity> | undefined

  constructor(context: MessageSocketContext) {
    this.#context = context
  }

  async getCertificate(): Promise<KeyCertificate> {
    return (await this.#getIdentity()).certificate
  }

  /**
   * Returns the cipher of one session with `peer`, or `undefined` if `certificate` is not the peer's. Its associated
   * data includes `sender`, so a session works only if both tabs agree on the sender's label and role.
   */
  async deriveSessionCipher(
    peer: TabId,
    certificate: KeyCertificate,
    { id, label, isDriver }: MessageSenderInfo,
    nonce: string,
  ): Promise<Aead | undefined> {
    const cipher = await authenticatePeer(await this.#getIdentity(), peer, certificate)
    const session = JSON.stringify([nonce, id, isDriver, label])
    return (
      cipher && {
        encrypt: (associatedData, plaintext) => cipher.encrypt(`${associatedData} ${session}`, plaintext),
        decrypt: (associatedData, ciphertext) => cipher.decrypt(`${associatedData} ${session}`, ciphertext),
      }
    )
  }

  send<Type extends EnvelopeType>(type: Type, to: TabId, cipher: Aead, envelope: Envelope<Type>): void {
    const ciphertext = cipher.encrypt(`${type} ${this.#context.self} ${to}`, encodeMessagePack(envelope))
    this.#context.tracker.notify('relay', { to, ciphertext: addRelayTag(type, ciphertext) })
  }

  /** Resolves when the tracker has handled all that was sent, is unreachable, or exceeds `FLUSH_TIMEOUT_MS`. */
  async flush(): Promise<void> {
    const operation = new Operation(AbortSignal.timeout(FLUSH_TIMEOUT_MS))
    await operation.wait(this.#context.tracker.request('ping', null)).catch(() => {})
  }

  /** Calls `listener` with each valid envelope of `type` that `getCipher(from)` decrypts. */
  on<Type extends EnvelopeType>(
    type: Type,
    getCipher: (from: TabId) => Aead | undefined,
    listener: (from: TabId, envelope: Envelope<Type>) => void,
  ): void {
    this.#context.tracker.on('relay', ({ from, ciphertext }) => {
      const bytes = ciphertext instanceof Uint8Array ? ciphertext : new Uint8Array(ciphertext)
      if (bytes[0] !== RELAY_TAGS[type]) return
      const plaintext = getCipher(from)?.decrypt(`${type} ${from} ${this.#context.self}`, bytes.subarray(1))
      const envelope = plaintext && decodeMessagePack(SCHEMAS[type], plaintext)
      if (envelope) listener(from, envelope)
    })
  }

  #getIdentity(): Promise<TabIdentity> {
    this.#identity ??= createTabIdentity(this.#context)
    return this.#identity
  }
}
