import type { Command } from 'commander'
import { findVersions, getDisplayName, toJsonFields } from '../broadcasts.ts'
import { connectToRoom, runWithMesh } from '../connection.ts'
import { resolveDriverCredentials } from '../credentials.ts'
import { addRoomOptions, createTimeoutOption, type RoomOptions } from '../options.ts'
import { printEvent } from '../terminal.ts'

export function addUnpersistCommand(program: Command): void {
  const command = program
    .command('unpersist')
    .summary("delete the executors' copies of a broadcast")
    .description(
      "Delete the executors' copies, so that a later read fetches again. Requires the driver key, and the publisher or a mirror.",
    )
    .argument('<name>', 'a name, for all its versions, or the id of one')
    .addOption(createTimeoutOption('how long to wait for a connected tab to confirm (default: 30s)'))
  addRoomOptions(command).action(runUnpersist)
}

async function runUnpersist(nameOrId: string, link: string | undefined, flags: RoomOptions): Promise<void> {
  const credentials = await resolveDriverCredentials(link, flags)
  const mesh = await connectToRoom(credentials, false, flags)
  await runWithMesh(mesh, credentials, async () => {
    for (const broadcast of (await findVersions(mesh, nameOrId)).reverse()) {
      await broadcast.unpersist({ blocking: true })
      const text = `Unpersisted ${getDisplayName(broadcast)} (${broadcast.id}).`
      printEvent('unpersisted', toJsonFields(broadcast), text)
    }
  })
}
