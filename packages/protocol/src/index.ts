export * from './batch.ts'
export * from './bitfield.ts'
export * from './bytes.ts'
export * from './control-batch.ts'
export * from './crypto/aead.ts'
export type { ExchangeKeyPair, Keyring } from './crypto/keys.ts'
export {
  computeStoreId,
  createWebCryptoSigner,
  digestSha256,
  generateExchangeKeyPair,
  loadKeyring,
  verifySignature,
} from './crypto/native.ts'
export {
  createRoom,
  createSigner,
  deriveKeyring,
  deriveRoomId,
  deriveStoreId,
  executorKeyOf,
  type SyncKeyring,
} from './crypto/portable.ts'
export * from './crypto/signing.ts'
export * from './delta.ts'
export * from './encoding.ts'
export * from './errors.ts'
export * from './frames.ts'
export * from './ids.ts'
export * from './limits.ts'
export * from './logger.ts'
export * from './manifest.ts'
export * from './message-pack/token-reader.ts'
export * from './message-pack/token-writer.ts'
export * from './paths.ts'
export * from './peer-messages.ts'
export * from './piece.ts'
export * from './record-body.ts'
export * from './signals.ts'
export * from './statement-index.ts'
export * from './statements.ts'
export * from './tab-messages.ts'
export * from './token-bucket.ts'
export * from './tracker-messages.ts'
export * from './units.ts'
