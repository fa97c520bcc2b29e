import type { Command } from 'commander'
import pMap from 'p-map'
import { type Broadcast, formatBytes } from 'tabcast/node'
import { getStoreId } from '#protocol'
import { getDisplayName, listBroadcasts, selectCurrentVersions, toJsonFields } from '../broadcasts.ts'
import { connectToRoom, runWithMesh } from '../connection.ts'
import { resolveCredentials } from '../credentials.ts'
import { addRoomOptions, type RoomOptions } from '../options.ts'
import { formatTable, printEvent } from '../terminal.ts'

const STATUS_CONCURRENCY = 4

interface ListFlags extends RoomOptions {
  all?: true
}

export function addListCommand(program: Command): void {
  const command = program
    .command('list')
    .summary("list a room's broadcasts")
    .description('List the newest version of each name, and how many connected machines hold all of it.')
    .option('-a, --all', 'also list older versions')
  addRoomOptions(command).action(runList)
}

async function runList(link: string | undefined, flags: ListFlags): Promise<void> {
  const credentials = await resolveCredentials(link, flags)
  const mesh = await connectToRoom(credentials, false, flags)
  await runWithMesh(mesh, credentials, async () => {
    const allVersions = await listBroadcasts(mesh)
    const currentVersions = await selectCurrentVersions(mesh, allVersions)
    const destroyedNames = [
      ...new Set(allVersions.map(getDisplayName)).difference(new Set(currentVersions.map(getDisplayName))),
    ]
    const broadcasts = await pMap(
      flags.all ? allVersions : currentVersions,
      async (broadcast) => ({ ...toJsonFields(broadcast), copies: await countCompleteCopies(broadcast) }),
      { concurrency: STATUS_CONCURRENCY },
    )
    const rows = broadcasts.map(({ id, version, kind, size, copies, name }) => [
      id,
      // The Swedish locale formats local time as ISO 8601.
      new Date(version).toLocaleString('sv'),
      kind,
      formatBytes(size),
      String(copies),
      name ?? '',
    ])
    const room = mesh.roomId
    printEvent(
      'list',
      { room, broadcasts, destroyedNames },
      `Room ${room} at ${credentials.tracker}${allVersions.length === 0 ? ' has no broadcasts.' : ''}`,
      rows.length > 0 ? formatTable([['ID', 'PUBLISHED', 'KIND', 'SIZE', 'COPIES', 'NAME'], ...rows]) : [],
      destroyedNames.map(
        (name) =>
          `The newest version of ${JSON.stringify(name)} was destroyed. Earlier versions remain: see --all and \`tabcast rollback\`.`,
      ),
    )
  })
}

async function countCompleteCopies(broadcast: Broadcast): Promise<number> {
  const { holders } = await broadcast.status()
  return new Set(holders.filter(({ whole }) => whole).map(({ tab }) => getStoreId(tab))).size
}
