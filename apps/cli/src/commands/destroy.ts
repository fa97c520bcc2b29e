import type { Command } from 'commander'
import { listStores } from 'tabcast/node'
import { getDisplayName, listBroadcasts, toJsonFields } from '../broadcasts.ts'
import { connectToRoom, connectUnlessLocked, getPublisherStoreName, runWithMesh } from '../connection.ts'
import { getRoomId, resolveDriverCredentials } from '../credentials.ts'
import { addRoomOptions, createTimeoutOption, type RoomOptions } from '../options.ts'
import { printEvent, printWarning } from '../terminal.ts'

export function addDestroyCommand(program: Command): void {
  const command = program
    .command('destroy')
    .summary('permanently delete every copy of a broadcast')
    .description(
      'Permanently delete every copy. Files that `get` has written remain. Requires the driver key.',
    )
    .argument('<name>', 'a name, for all its versions, or the id of one')
    .addOption(createTimeoutOption('how long to wait for a connected tab to confirm (default: 30s)'))
  addRoomOptions(command).action(runDestroy)
}

async function runDestroy(nameOrId: string, link: string | undefined, flags: RoomOptions): Promise<void> {
  const credentials = await resolveDriverCredentials(link, flags)
  // Opening the store of an exited `publish` deletes its copy too. A running one receives the tombstone as any tab does.
  const store = getPublisherStoreName(nameOrId)
  const hasStore = (await listStores({ room: getRoomId(credentials), name: store })).length > 0
  const mesh =
    (hasStore && (await connectUnlessLocked(credentials, store, flags))) ||
    (await connectToRoom(credentials, false, flags))
  await runWithMesh(mesh, credentials, async () => {
    const version = (await listBroadcasts(mesh)).find(({ id }) => id === nameOrId)
    await version?.destroy({ blocking: true })
    const destroyed = version ? [version] : await mesh.destroy(nameOrId, { blocking: true })
    if (destroyed.length === 0) printWarning('destroyed', `${JSON.stringify(nameOrId)} had no live version.`)
    for (const broadcast of destroyed) {
      printEvent(
        'destroyed',
        toJsonFields(broadcast),
        `Destroyed ${getDisplayName(broadcast)} (${broadcast.id}).`,
      )
    }
  })
}
