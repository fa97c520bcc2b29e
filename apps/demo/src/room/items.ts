import type { Broadcast } from 'tabcast'
import { getSampleMeta, getTitle, groupVersions, ROOM_NAME_BROADCAST } from './broadcast-meta.ts'
import type { DemoPeer } from './peer.ts'

/** One entry of the page's list: all versions of a name. */
export interface RoomItem {
  readonly key: string
  readonly title: string
  readonly isSample: boolean
  readonly latest: Broadcast
  /** The newest version that is complete in one of the page's stores, bound to the mesh of that store. */
  readonly readable: Broadcast | undefined
}

/** Returns the items that `peers` know, newest first. An earlier peer takes precedence over a later one. */
export function listItems(peers: DemoPeer[]): RoomItem[] {
  const broadcasts = peers.flatMap((peer) => [...peer.broadcasts.values()])
  const complete = new Set(
    peers.flatMap((peer) => [...peer.broadcasts.values()].filter(({ id }) => peer.isComplete(id))),
  )
  return [...groupVersions(broadcasts)].flatMap(([key, versions]) => {
    const [latest] = versions
    if (!latest || latest.name === ROOM_NAME_BROADCAST) return []
    const readable = versions.find((version) => complete.has(version))
    return [{ key, title: getTitle(latest), isSample: getSampleMeta(latest) !== undefined, latest, readable }]
  })
}
