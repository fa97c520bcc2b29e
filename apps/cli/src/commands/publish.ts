import { basename, resolve } from 'node:path'
import { isDeepStrictEqual } from 'node:util'
import { type Command, Option } from 'commander'
import { type Broadcast, defaultDirectory, type Mesh, TabcastError } from 'tabcast/node'
import { getStoreId, STRATEGY_NAMES } from '#protocol'
import { toJsonFields } from '../broadcasts.ts'
import { connectUnlessLocked, getPublisherStoreName, hasErrorCode, runWithMesh } from '../connection.ts'
import { hasKeySource, resolveDriverCredentials } from '../credentials.ts'
import { runUntilStopped, stopSignal } from '../exit.ts'
import { NameIndex } from '../name-index.ts'
import {
  addRoomOptions,
  createKeepVersionsOption,
  createTimeoutOption,
  createUploadLimitOption,
  parseCount,
  type RoomOptions,
} from '../options.ts'
import { DeliveryMonitor, waitForDelivery } from '../publish/delivery-monitor.ts'
import { printDryRun } from '../publish/dry-run.ts'
import { type PublisherOptions, SourcePublisher } from '../publish/publisher.ts'
import { type SourceScan, scanSource } from '../publish/source-scanner.ts'
import { isFileChangedError, watchSource } from '../publish/source-watcher.ts'
import { printEvent, printWarning } from '../terminal.ts'

const MAX_PUBLISH_ATTEMPTS = 3

interface PublishFlags extends RoomOptions, Omit<PublisherOptions, 'name'> {
  name?: string
  exclude?: string[]
  includeHidden?: true
  dryRun?: true
  watch?: true
  untilCopies?: number
}

export function addPublishCommand(program: Command): void {
  const command = program
    .command('publish')
    .summary('share a file or directory')
    .description(
      'Share a file or directory, and serve it until stopped. Unchanged content makes no new version. Requires the driver key.',
    )
    .argument('<path>', 'the file or directory')
    .option('-n, --name <name>', 'the name to publish under (default: the last segment of the path)')
    .option(
      '-x, --exclude <pattern>',
      'skip this path or gitignore pattern, as .tabcastignore does; repeatable',
      (pattern, patterns: string[] = []) => [...patterns, pattern],
    )
    .option('--include-hidden', 'also publish entries whose names start with a dot')
    .option('--dry-run', 'list what would be published, and exit')
    .addOption(new Option('-w, --watch', 'publish each change').conflicts('untilCopies'))
    .option('--until-copies <count>', 'exit once this many other machines have it', parseCount)
    .addOption(createTimeoutOption('how long to wait for those copies (default: 10m)'))
    .addOption(createKeepVersionsOption())
    .option('--mirror <url>', 'the same file or directory on a static server')
    .addOption(
      new Option('--no-serve', 'check the mirror, publish, and exit').conflicts(['watch', 'untilCopies']),
    )
    .addOption(new Option('--strategy <name>', 'how pieces spread (default: mesh)').choices(STRATEGY_NAMES))
    .addOption(createUploadLimitOption())
  addRoomOptions(command).action((path, link, flags: PublishFlags) => {
    const publishing = runPublish(path, link, flags)
    return servesUntilStopped(flags) ? runUntilStopped(publishing) : publishing
  })
}

function servesUntilStopped({ serve, untilCopies, dryRun }: PublishFlags): boolean {
  return serve && untilCopies === undefined && !dryRun
}

async function runPublish(path: string, link: string | undefined, flags: PublishFlags): Promise<void> {
  const { name = basename(resolve(path)), untilCopies, timeout } = flags
  if (timeout !== undefined && untilCopies === undefined) {
    throw new TabcastError('bad-argument', '--timeout requires --until-copies.')
  }
  if (!flags.serve && flags.mirror === undefined) {
    throw new TabcastError(
      'bad-argument',
      '--no-serve requires --mirror, or readers have no source. To hand over to `tabcast hold`, use --until-copies 1.',
    )
  }
  const scan = () =>
    scanSource(path, {
      excludePatterns: flags.exclude ?? [],
      includeHidden: flags.includeHidden ?? false,
      privatePaths: [defaultDirectory(), flags.keyFile, process.env.TABCAST_KEY_FILE].flatMap(
        (privatePath) => privatePath || [],
      ),
    })
  if (flags.dryRun) {
    const credentials = hasKeySource(link, flags) ? await resolveDriverCredentials(link, flags) : undefined
    return retryWhileChanging(await scan(), scan, (source) => printDryRun(source, name, credentials?.key))
  }
  const credentials = await resolveDriverCredentials(link, flags)
  const initialScan = await scan()

  const store = getPublisherStoreName(name)
  const mesh = await connectUnlessLocked(credentials, store, { ...flags, timeout: undefined })
  if (!mesh) {
    throw new TabcastError(
      'refused',
      `Another \`tabcast publish\` on this machine is serving ${JSON.stringify(name)}. Stop it first, or use --watch.`,
    )
  }
  new NameIndex(credentials).add(name)
  await runWithMesh(mesh, { ...credentials, waitForTracker: servesUntilStopped(flags) }, async () => {
    const publisher = new SourcePublisher(mesh, credentials, { ...flags, name })
    if (servesUntilStopped(flags)) serveRollbacks(mesh, name)
    if (flags.watch) return publishChanges(mesh, publisher, initialScan, scan)
    const broadcast = await retryWhileChanging(initialScan, scan, (source) => publisher.publish(source))
    if (untilCopies) await waitForDelivery(mesh, broadcast, untilCopies, timeout)
    else if (flags.serve) await serveUntilRemoved(mesh, broadcast)
  })
}

/** A file that changes once after the scan, such as a temporary file that is deleted, only causes another scan. */
async function retryWhileChanging<Result>(
  initialScan: SourceScan,
  scan: () => Promise<SourceScan>,
  task: (source: SourceScan) => Promise<Result>,
): Promise<Result> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await task(attempt === 1 ? initialScan : await scan())
    } catch (cause) {
      if (!isFileChangedError(cause)) throw cause
      if (attempt < MAX_PUBLISH_ATTEMPTS) continue
      const { message } = TabcastError.from(cause)
      throw new TabcastError('unreadable', `${message} If it keeps changing, skip it with --exclude.`, {
        cause,
      })
    }
  }
}

function publishChanges(
  mesh: Mesh,
  publisher: SourcePublisher,
  initialScan: SourceScan,
  scan: () => Promise<SourceScan>,
): Promise<never> {
  let monitored: { id: string; controller: AbortController } | undefined
  return watchSource(initialScan, {
    scan,
    async publish(source, copyPaths) {
      const broadcast = await publisher.publish(source, copyPaths)
      if (broadcast.id === monitored?.id) return
      monitored?.controller.abort()
      monitored = { id: broadcast.id, controller: new AbortController() }
      const { signal } = monitored.controller
      new DeliveryMonitor(mesh, broadcast, { signal, isQuiet: true }).waitForCopies().catch(() => {})
    },
  })
}

/** `rollback` exits early, so this process also serves each new version whose content it has published before. */
function serveRollbacks(mesh: Mesh, name: string): void {
  const isOwn = ({ publisher }: Broadcast) => publisher === getStoreId(mesh.tabId)
  mesh.on('broadcast', async (broadcast) => {
    if (broadcast.name !== name || isOwn(broadcast)) return
    try {
      const ownVersions = (await mesh.list()).filter(isOwn)
      if (ownVersions.some(({ meta }) => isDeepStrictEqual(meta, broadcast.meta))) await broadcast.prefetch()
    } catch (error) {
      if (!hasErrorCode(error, 'closed')) printWarning('unavailable', TabcastError.from(error).message)
    }
  })
}

async function serveUntilRemoved(mesh: Mesh, broadcast: Broadcast): Promise<void> {
  await new DeliveryMonitor(mesh, broadcast, { signal: stopSignal }).waitForCopies().catch((error) => {
    if (!hasErrorCode(error, 'destroyed', 'expired')) throw error
    const reason = error.code
    printEvent('removed', { ...toJsonFields(broadcast), reason }, `Stopped serving it: ${reason}.`)
  })
}
