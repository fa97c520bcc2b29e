import type { Command } from 'commander'
import { defaultDirectory, formatBytes, type NodeStoreInfo } from 'tabcast/node'
import {
  addRoomFilterOptions,
  findStores,
  getProtectionReason,
  type RoomFilterFlags,
  sumDiskBytes,
} from '../disk-usage.ts'
import { lookUpName } from '../name-index.ts'
import { formatCount, formatTable, printEvent } from '../terminal.ts'

export function addDuCommand(program: Command): void {
  const command = program
    .command('du')
    .summary('show the disk space that stores use')
    .description("Show the disk space that this machine's stores use, by room and name. Works offline.")
  addRoomFilterOptions(command).action(runDu)
}

async function runDu(link: string | undefined, flags: RoomFilterFlags): Promise<void> {
  const stores = await findStores(link, flags)
  const rooms = []
  const lines: string[] = []
  for (const [room, roomStores] of Map.groupBy(stores, (store) => store.room)) {
    const usages = []
    for (const store of roomStores) usages.push(await getStoreUsage(store))
    rooms.push({ room, diskBytes: sumDiskBytes(usages), stores: usages })
    const rows = usages.flatMap(({ store, diskBytes, isInUse, names }) => {
      const storeText = isInUse ? `${store} (in use)` : store
      if (names.length === 0) return [[`  ${formatBytes(diskBytes)}`, storeText, '0', '']]
      return names.map(({ name, id, versionCount, diskBytes }) => [
        `  ${formatBytes(diskBytes)}`,
        storeText,
        String(versionCount),
        name ?? id,
      ])
    })
    lines.push(`Room ${room}: ${formatBytes(sumDiskBytes(usages))}`)
    for (const line of formatTable([['  SIZE', 'STORE', 'VERSIONS', 'NAME'], ...rows])) lines.push(line)
  }
  const directory = defaultDirectory()
  const diskBytes = sumDiskBytes(stores)
  const prunableBytes = sumDiskBytes(stores.filter((store) => !store.isInUse && !getProtectionReason(store)))
  printEvent(
    'du',
    { directory, diskBytes, prunableBytes, rooms },
    lines,
    `${formatBytes(diskBytes)} in ${formatCount(rooms.length, 'room')} under ${directory}. \`tabcast prune\` frees ${formatBytes(prunableBytes)}.`,
  )
}

/** Groups a store's broadcasts by name, largest first. `id` is that of the newest version. */
async function getStoreUsage({ room, name, path, diskBytes, isInUse, broadcasts = [] }: NodeStoreInfo) {
  const names = []
  for (const versions of Map.groupBy(broadcasts, ({ nameHash, id }) => nameHash ?? id).values()) {
    const { id, nameHash } = versions.reduce((a, b) => (b.version > a.version ? b : a))
    names.push({
      name: (nameHash && (await lookUpName(room, nameHash))) || null,
      id,
      versionCount: versions.length,
      diskBytes: sumDiskBytes(versions),
    })
  }
  return { store: name, path, diskBytes, isInUse, names: names.sort((a, b) => b.diskBytes - a.diskBytes) }
}
