/** Queries over a room's broadcasts. None of them answers from stored records alone. */
import { type Broadcast, type Mesh, TabcastError } from 'tabcast/node'
import { ignoreErrorCodes } from '#file-system'

export function getDisplayName({ name, id }: Broadcast): string {
  return name ?? id
}

export function toJsonFields({ id, name, version, kind, size }: Broadcast) {
  return { id, name: name ?? null, version, kind, size }
}

/** Oldest first. Rejects while offline, when `mesh.list()` returns stored records that may be stale. */
export async function listBroadcasts(mesh: Mesh): Promise<Broadcast[]> {
  const broadcasts = await mesh.list()
  if (mesh.state === 'online') return broadcasts
  throw new TabcastError(
    'tracker-unreachable',
    "The connection to the tracker was lost, so the room's current broadcasts are unknown.",
  )
}

/** Selects the unnamed broadcasts, and the newest version of each name unless that version is destroyed. */
export async function selectCurrentVersions(mesh: Mesh, broadcasts: Broadcast[]): Promise<Broadcast[]> {
  const newestByName = new Map(broadcasts.map((broadcast) => [getDisplayName(broadcast), broadcast]))
  const currentVersions = await Promise.all(
    newestByName
      .values()
      .map((broadcast) =>
        broadcast.name === undefined
          ? broadcast
          : mesh.latest(broadcast.name).catch(ignoreErrorCodes('destroyed')),
      ),
  )
  return currentVersions.filter((broadcast) => broadcast !== undefined)
}

/** Returns every live version of a name, oldest first, or the broadcast with that id. */
export async function findVersions(mesh: Mesh, nameOrId: string): Promise<Broadcast[]> {
  const versions = (await listBroadcasts(mesh)).filter(({ name, id }) => name === nameOrId || id === nameOrId)
  if (versions.length > 0) return versions
  throw new TabcastError(
    'not-found',
    `The room has no broadcast ${JSON.stringify(nameOrId)}. See \`tabcast list --all\`.`,
  )
}

/** Calls `listener` for each known broadcast, newest first, and then for each new one, possibly twice for the same. */
export async function subscribeToBroadcasts(
  mesh: Mesh,
  listener: (broadcast: Broadcast) => void,
): Promise<void> {
  mesh.on('broadcast', listener)
  for (const broadcast of (await mesh.list()).reverse()) listener(broadcast)
}
