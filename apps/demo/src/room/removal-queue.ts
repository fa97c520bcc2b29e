import type { Broadcast, Mesh } from 'tabcast'
import type { SharedValue } from '../browser/shared-value.ts'
import { describeError } from '../tasks/describe-error.ts'
import { getItemKey } from './broadcast-meta.ts'
import type { RoomItem } from './items.ts'

export interface PendingRemoval {
  readonly type: 'destroy' | 'unpersist'
  readonly title: string
  readonly itemKey: string
  /** Later versions of the item are not removed. */
  readonly maxVersion: number
}

/** Destroys and unpersists, saved until the tracker has acknowledged them. */
export class RemovalQueue {
  readonly #saved: SharedValue<PendingRemoval[]>
  readonly #onError: (message: string) => void

  constructor(saved: SharedValue<PendingRemoval[]>, onError: (message: string) => void) {
    this.#saved = saved
    this.#onError = onError
  }

  get pending(): PendingRemoval[] {
    return this.#saved.value
  }

  async add(type: PendingRemoval['type'], { title, key, latest }: RoomItem): Promise<void> {
    const removal = { type, title, itemKey: key, maxVersion: latest.version }
    await this.#saved.update((pending) => [
      ...pending.filter((other) => !isSameRemoval(other, removal)),
      removal,
    ])
  }

  /** Applies the pending removals through `mesh`. Offline, a destroy takes effect locally and stays pending. */
  async flush(mesh: Mesh): Promise<void> {
    for (const removal of this.pending) {
      const disconnection = new AbortController()
      const unsubscribe = mesh.on('state', () => disconnection.abort())
      const { signal } = disconnection
      try {
        const versions = (await mesh.list()).filter(
          (broadcast) => getItemKey(broadcast) === removal.itemKey && broadcast.version <= removal.maxVersion,
        )
        // Oldest first, so that no earlier version becomes the latest in between.
        if (removal.type === 'destroy') await Promise.all(versions.map((version) => version.destroy()))
        if (mesh.state !== 'online') continue
        if (removal.type === 'unpersist') await unpersistVersions(versions, signal)
        // This round trip follows the statements that the mesh sends when it reconnects.
        await mesh.tabs({ signal })
      } catch (error) {
        if (signal.aborted) continue
        this.#onError(`“${removal.title}” could not be removed. ${describeError(error)}`)
      } finally {
        unsubscribe()
      }
      await this.#saved.update((pending) => pending.filter((other) => !isSameRemoval(other, removal)))
    }
  }
}

async function unpersistVersions(versions: Broadcast[], signal: AbortSignal): Promise<void> {
  await versions.at(-1)?.unpersist({ signal })
  // The library refuses an earlier version whose publisher has left, which keeps its only copies.
  await Promise.allSettled(versions.slice(0, -1).map((version) => version.unpersist({ signal })))
}

function isSameRemoval(a: PendingRemoval, b: PendingRemoval): boolean {
  return a.type === b.type && a.itemKey === b.itemKey && a.maxVersion === b.maxVersion
}
