/** Errors that several modules raise. */
import { type BroadcastId, type Keyring, type Signer, TabcastError, type Tombstone } from '#protocol'

export function createDestroyedError({ id, at, by }: Tombstone): TabcastError {
  return new TabcastError(
    'destroyed',
    `Broadcast ${id} was destroyed at ${new Date(at).toISOString()} by tab ${by}. Publish it again to use it.`,
  )
}

export function createExpiredError(id: BroadcastId): TabcastError {
  return new TabcastError(
    'expired',
    `Broadcast ${id} has expired: newer versions replaced it. Use latest(), or raise keepVersions.`,
  )
}

/** Returns the driver's signer, or throws `'not-driver'` on behalf of the public method `methodName`. */
export function requireDriverSigner({ driver }: Pick<Keyring, 'driver'>, methodName: string): Signer {
  if (driver) return driver
  throw createNotDriverError(methodName)
}

export function createNotDriverError(methodName: string): TabcastError {
  return new TabcastError(
    'not-driver',
    `${methodName}() requires the driver key, but this mesh was connected with an executor key.`,
  )
}
