import { promisify } from 'node:util'
import { deflateRaw } from 'node:zlib'
import { type Codec, createCodec, selectIfSmaller } from '#pieces'

const deflate = promisify(deflateRaw)

/** Deflates in Node's thread pool, so that uploading does not block the event loop. */
export function createNodeCodec(): Codec {
  return createCodec(
    {
      // Copied, because zlib returns a view of a larger buffer.
      deflateBytes: async (bytes) => selectIfSmaller(new Uint8Array(await deflate(bytes)), bytes),
    },
    () => {},
  )
}
