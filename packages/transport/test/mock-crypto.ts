/** Replaces `crypto/native.ts` under a fake clock, which would outrun WebCrypto and dynamic imports. */
import { verifyEd25519 } from '../../protocol/src/crypto/portable.ts'
import { prefixDomain } from '../../protocol/src/crypto/signing.ts'

export {
  deriveStoreId as computeStoreId,
  generateExchangeKeyPair,
} from '../../protocol/src/crypto/portable.ts'

export const verifySignature = async (publicKey, domain, message, signature) =>
  verifyEd25519(publicKey, prefixDomain(domain, message), signature)
