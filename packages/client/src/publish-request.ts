/** The synchronous part of `broadcast()`: takes the snapshot of the value and of `meta`. */
import { createPayload, type Payload, serialize } from '#pieces'
import { type Bytes, formatBytes, LIMITS, TabcastError } from '#protocol'
import type { PublishConfig } from './options.ts'

/** A value as it was when `broadcast()` was called, and the options to publish it with. */
export interface PublishRequest extends PublishConfig {
  readonly payload: Payload
  readonly meta: Bytes
}

export function createPublishRequest(value: unknown, config: PublishConfig): PublishRequest {
  if (config.requireMirror && config.mirror === undefined) {
    throw new TabcastError('bad-argument', 'Missing option mirror, which requireMirror: true needs.')
  }
  const meta = serialize(config.meta)
  if (meta.length > LIMITS.metaBytes) {
    throw new TabcastError(
      'limit',
      `Invalid option meta: expected at most ${formatBytes(LIMITS.metaBytes)}, received ${formatBytes(meta.length)}. Put it in the value.`,
    )
  }
  const payload = createPayload(value)
  if (config.mirror !== undefined && payload.kind === 'value') {
    throw new TabcastError(
      'bad-argument',
      'Invalid option mirror: a structured value has no file for a mirror to serve. Publish bytes, a file or a folder.',
    )
  }
  return { ...config, payload, meta }
}
