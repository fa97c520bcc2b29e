/** What only a driver key can do. `connect()` imports this module for such a key, so an executor never loads it. */
import { Publisher } from './publish.ts'
import { createPublishRequest } from './publish-request.ts'
import { BroadcastRemover } from './removal.ts'
import { SupersessionDetector } from './tracker/supersession-detector.ts'

export { MirrorVerifier } from './mirror/mirror-verifier.ts'

export interface Driver {
  readonly createPublishRequest: typeof createPublishRequest
  readonly publisher: Publisher
  readonly remover: BroadcastRemover
}

/** Throws `'not-driver'`, on behalf of the public method `methodName`, for an executor key. */
export type RequireDriver = (methodName: string) => Driver

export function createDriver(
  context: Omit<ConstructorParameters<typeof Publisher>[0], 'supersession'> &
    ConstructorParameters<typeof BroadcastRemover>[0],
): Driver {
  const supersession = new SupersessionDetector(context.statements, context.tracker, context.warn)
  return {
    createPublishRequest,
    publisher: new Publisher({ ...context, supersession }),
    remover: new BroadcastRemover(context),
  }
}
