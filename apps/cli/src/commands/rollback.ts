import { type Command, Option } from 'commander'
import { type Broadcast, formatBytes, type Mesh, TabcastError } from 'tabcast/node'
import { findVersions, selectCurrentVersions, toJsonFields } from '../broadcasts.ts'
import {
  connectUnlessLocked,
  connectWithNumberedStore,
  getPublisherStoreName,
  runWithMesh,
} from '../connection.ts'
import { resolveDriverCredentials } from '../credentials.ts'
import { NameIndex } from '../name-index.ts'
import {
  addRoomOptions,
  createKeepVersionsOption,
  createTimeoutOption,
  parseCount,
  type RoomOptions,
} from '../options.ts'
import { waitForDelivery } from '../publish/delivery-monitor.ts'
import { printEvent, withProgress } from '../terminal.ts'

interface RollbackFlags extends RoomOptions {
  to?: string
  untilCopies?: number
  keepVersions?: number
  serve: boolean
}

export function addRollbackCommand(program: Command): void {
  const command = program
    .command('rollback')
    .summary("publish the previous version's content as the newest")
    .description(
      "Publish the previous version's content as the newest, and serve it until another machine has it. Machines that still store that content fetch nothing. Requires the driver key.",
    )
    .argument('<name>', 'the name to roll back')
    .option('--to <id>', 'the version to restore, from `tabcast list --all` (default: the previous one)')
    .option('--until-copies <count>', 'exit once this many other machines have it (default: 1)', parseCount)
    .addOption(createTimeoutOption('how long to wait for those copies (default: 10m)'))
    .addOption(
      new Option('--no-serve', 'exit without waiting for a copy').conflicts(['untilCopies', 'timeout']),
    )
    .addOption(createKeepVersionsOption())
  addRoomOptions(command).action(runRollback)
}

async function runRollback(name: string, link: string | undefined, flags: RollbackFlags): Promise<void> {
  const credentials = await resolveDriverCredentials(link, flags)
  const options = { ...flags, timeout: undefined }
  // The publisher's store has the earlier versions. If a running `publish` has locked it, that process serves them.
  const mesh =
    (await connectUnlessLocked(credentials, getPublisherStoreName(name), options)) ??
    (await connectWithNumberedStore(credentials, 'rollback', options))
  await runWithMesh(mesh, credentials, async () => {
    const source = await selectSourceVersion(mesh, name, flags.to)
    new NameIndex(credentials).add(name)
    const broadcast = await withProgress('storing', name, (onProgress) =>
      mesh.republish(source, { keepVersions: flags.keepVersions, onProgress }),
    )
    printEvent(
      'published',
      { ...toJsonFields(broadcast), from: source.id },
      `Published ${name} (${broadcast.id}) with the content of ${source.id}: ${formatBytes(broadcast.size)}.`,
      flags.serve ? 'Serving it until enough machines have it.' : [],
    )
    if (flags.serve) await waitForDelivery(mesh, broadcast, flags.untilCopies ?? 1, flags.timeout)
  })
}

/** By default, the newest live version other than the current one. After a `destroy` there is no current one. */
async function selectSourceVersion(mesh: Mesh, name: string, id: string | undefined): Promise<Broadcast> {
  const versions = (await findVersions(mesh, name)).filter((version) => version.name === name)
  const [current] = await selectCurrentVersions(mesh, versions)
  const source = versions.findLast((version) => (id ? version.id === id : version.id !== current?.id))
  if (source) return source
  throw new TabcastError(
    'not-found',
    `${JSON.stringify(name)} has no ${id ? `version ${JSON.stringify(id)}` : 'earlier version'}. See \`tabcast list --all\`.`,
  )
}
