import { createCipheriv } from 'node:crypto'
import { join } from 'node:path'
import { expect, onTestFinished } from 'vitest'
import { connectWithPlatform } from '#client'
import { inlineCodec } from '#pieces'
import { createTransport } from '#transport'
import { openFileBackend } from '../../node/src/file-backend.ts'
import { nodeNetwork } from '../../node/src/network.ts'
import { createTemporaryDirectory, startTestTracker } from '../../tracker/test/test-tracker.ts'

/** Deterministic bytes that do not compress. */
export function createRandomBytes(length, seed = 0) {
  const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16))
  return new Uint8Array(cipher.update(Buffer.alloc(length)))
}

/**
 * Starts a tracker on loopback, with functions that connect real clients to one room. They have no WebRTC, so they
 * use the relay. A client has a disk if its options name a `store`. Everything closes when the test ends.
 */
export async function startTestRoom({ persistent = false, ...trackerOptions } = {}) {
  const directory = await createTemporaryDirectory()
  const dataDirectory = persistent ? join(directory, 'tracker') : undefined
  const room = await startTestTracker({ stun: false, dataDirectory, ...trackerOptions })
  const platform = {
    openStorageBackend: (name) => openFileBackend(join(directory, name)),
    createTransport: (context) => createTransport(context, {}),
    createCodec: () => inlineCodec,
    network: { fetch, diagnoseError: nodeNetwork.diagnoseError },
  }
  async function connect(key, options) {
    const mesh = await connectWithPlatform(platform, {
      tracker: room.tracker.url,
      key,
      store: false,
      ...options,
    })
    onTestFinished(() => mesh.close())
    return mesh
  }
  return {
    ...room,
    connectDriver: (options) => connect(room.keys.driverKey, options),
    connectExecutor: (options) => connect(room.keys.executorKey, options),
  }
}

export function collectWarnings(mesh) {
  const warnings = []
  mesh.on('warning', (warning) => warnings.push(warning))
  return warnings
}

/** For `toMatchObject`. */
export function matchError(code, message) {
  return { name: 'TabcastError', code, message: expect.stringMatching(message) }
}
