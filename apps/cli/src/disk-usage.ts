/** What `du` and `prune` know about the stores under `TABCAST_HOME`. */
import type { Command } from 'commander'
import { listStores, type NodeStoreInfo, TabcastError } from 'tabcast/node'
import { type CredentialOptions, getRoomId, resolveCredentials } from './credentials.ts'
import { addCredentialOptions } from './options.ts'

export interface RoomFilterFlags extends CredentialOptions {
  room?: string
}

export function addRoomFilterOptions(command: Command): Command {
  command.option('--room <id>', 'only the room with this id')
  return addCredentialOptions(command, 'only the room with this link or key')
}

/** Lists the stores of all rooms, unless an argument selects one. `TABCAST_KEY` does not. */
export async function findStores(link: string | undefined, flags: RoomFilterFlags): Promise<NodeStoreInfo[]> {
  const hasKey = link !== undefined || flags.keyFile !== undefined
  if (hasKey && flags.room !== undefined) {
    throw new TabcastError('bad-argument', 'Expected --room or a key, received both.')
  }
  const roomId = hasKey ? getRoomId(await resolveCredentials(link, flags)) : flags.room
  const stores = await listStores({ room: roomId })
  if (stores.length > 0 || flags.room === undefined) return stores
  throw new TabcastError(
    'not-found',
    `Invalid --room: this machine has no store of room ${JSON.stringify(roomId)}. See \`tabcast du\`.`,
  )
}

/** Returns why `store` may have the only copy of something, or `undefined` if it is just a cache. */
export function getProtectionReason({ name, broadcasts }: NodeStoreInfo): string | undefined {
  if (!broadcasts) return 'it cannot be read'
  const pins = broadcasts.flatMap(({ pins }) => pins)
  if (pins.includes('publisher')) return "it has a publisher's copy"
  // `get --follow` pins too, but its content also exists as the files that it wrote.
  return pins.length > 0 && !/^get-\d+$/.test(name) ? 'it has a pinned copy' : undefined
}

export function sumDiskBytes(items: readonly { diskBytes: number }[]): number {
  return items.reduce((sum, { diskBytes }) => sum + diskBytes, 0)
}
