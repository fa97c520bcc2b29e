import { type Command, Option } from 'commander'
import { type Broadcast, type Mesh, TabcastError } from 'tabcast/node'
import {
  findVersions,
  getDisplayName,
  listBroadcasts,
  selectCurrentVersions,
  subscribeToBroadcasts,
} from '../broadcasts.ts'
import { connectWithNumberedStore, runWithMesh, waitUntilOnline } from '../connection.ts'
import { resolveCredentials } from '../credentials.ts'
import { EXIT_CODES, isOperationalError, runUntilStopped, stopRequested, stopSignal } from '../exit.ts'
import { Downloader, type DownloadOptions } from '../get/downloader.ts'
import { followBroadcast } from '../get/follower.ts'
import { describeStructuredValue, warnUnlessWritable } from '../get/writable.ts'
import { addRoomOptions, createTimeoutOption, createUploadLimitOption, type RoomOptions } from '../options.ts'
import { printError, printEvent } from '../terminal.ts'

interface GetFlags extends RoomOptions, DownloadOptions {
  follow?: true
  cache: boolean
}

export function addGetCommand(program: Command): void {
  const command = program
    .command('get')
    .summary("write a room's files and folders to disk")
    .description(
      'Write the newest version of each name to disk. It resumes after an interruption, and replaces or deletes only files that it wrote and that you have not modified.',
    )
    .option('-n, --name <name>', 'get only this name, or the broadcast with this id')
    .option('-o, --out <path>', 'the output directory; with --name, the file or folder itself (default: .)')
    .option('-f, --follow', 'install and serve each new version until stopped')
    .option('--force', 'replace files that you created or modified')
    .option('--exec <command>', 'run this shell command after each version is installed')
    .addOption(
      new Option('--no-cache', 'delete the pieces afterwards; the next version is fetched in full').conflicts(
        'follow',
      ),
    )
    .addOption(
      createTimeoutOption('fail after this long without progress (default: 30s)').conflicts('follow'),
    )
    .addOption(createUploadLimitOption())
  addRoomOptions(command).action((link, flags: GetFlags) =>
    flags.follow ? runUntilStopped(runGet(link, flags)) : runGet(link, flags),
  )
}

async function runGet(link: string | undefined, flags: GetFlags): Promise<void> {
  for (const flag of ['name', 'out', 'exec'] as const) {
    if (flags[flag] === '') throw new TabcastError('bad-argument', `Invalid --${flag}: the value is empty.`)
  }
  const credentials = await resolveCredentials(link, flags)
  const timeout = flags.follow ? Number.POSITIVE_INFINITY : flags.timeout
  const mesh = await connectWithNumberedStore(credentials, 'get', { ...flags, timeout })
  const downloader = new Downloader(mesh, credentials, flags)
  await runWithMesh(mesh, { ...credentials, waitForTracker: flags.follow }, () =>
    flags.follow ? followRoom(mesh, downloader, flags) : downloadOnce(mesh, downloader, flags),
  )
}

/** An unavailable broadcast does not block the others. */
async function downloadOnce(mesh: Mesh, downloader: Downloader, { name, cache }: GetFlags): Promise<void> {
  const broadcasts = name === undefined ? await listBroadcasts(mesh) : await findVersions(mesh, name)
  for (const broadcast of broadcasts) downloader.trackVersion(broadcast)
  const selected =
    name === undefined ? await selectAll(mesh, broadcasts) : [await selectNamed(mesh, broadcasts, name)]
  const results = await Promise.allSettled(
    selected.map(async (broadcast) => {
      const result = await downloader.download(broadcast)
      if (result?.hookStatus === 'failed') process.exitCode = EXIT_CODES.failed
      if (result?.conflicts.size) process.exitCode ??= EXIT_CODES.conflict
      if (!cache) await Promise.all([broadcast.evict(), downloader.evictOlderVersions(broadcast, 0)])
    }),
  )
  const [firstError, ...otherErrors] = results.flatMap((result) =>
    result.status === 'rejected' ? result.reason : [],
  )
  for (const error of otherErrors) {
    if (isOperationalError(error) && !stopSignal.aborted) printError(error.code, error.message)
  }
  if (firstError) throw firstError
}

async function selectAll(mesh: Mesh, broadcasts: Broadcast[]): Promise<Broadcast[]> {
  const selected = (await selectCurrentVersions(mesh, broadcasts)).filter(warnUnlessWritable)
  if (selected.length > 0) return selected
  throw new TabcastError(
    'not-found',
    broadcasts.some(({ kind }) => kind !== 'value')
      ? 'The newest version of every file and folder was destroyed. See `tabcast list --all` and `tabcast rollback`.'
      : 'The room has no files or folders yet. --follow waits for them.',
  )
}

async function selectNamed(mesh: Mesh, versions: Broadcast[], nameOrId: string): Promise<Broadcast> {
  const broadcast = versions.find(({ id }) => id === nameOrId) ?? (await mesh.latest(nameOrId))
  if (broadcast.kind !== 'value') return broadcast
  throw new TabcastError('bad-argument', describeStructuredValue(broadcast))
}

async function followRoom(mesh: Mesh, downloader: Downloader, { name }: GetFlags): Promise<void> {
  printEvent('started', {}, 'Following until stopped.')
  // Until then only stored records are known, and installing one would report a stale version as current.
  await waitUntilOnline(mesh)
  const failure = Promise.withResolvers<never>()
  const followedNames = new Set<string>()
  await subscribeToBroadcasts(mesh, (broadcast) => {
    const displayName = getDisplayName(broadcast)
    if (name !== undefined && name !== displayName) return
    downloader.trackVersion(broadcast)
    if (followedNames.has(displayName)) return
    followedNames.add(displayName)
    followBroadcast(mesh, downloader, broadcast).catch(failure.reject)
  })
  await Promise.race([stopRequested, failure.promise])
}
