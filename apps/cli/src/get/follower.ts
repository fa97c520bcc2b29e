/** `get --follow`: installs each new version, restores deleted files, and retries what failed. */
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Broadcast, Mesh, Progress } from 'tabcast/node'
import { getDisplayName } from '../broadcasts.ts'
import { yieldToEventLoop } from '../event-loop.ts'
import { retryUntilDone } from '../retry.ts'
import { drawProgressBar } from '../terminal.ts'
import type { Downloader, DownloadResult } from './downloader.ts'
import { warnUnlessWritable } from './writable.ts'

const MIN_CHECK_INTERVAL_MS = 1000
/** The maximum fraction of time spent checking for deleted files. */
const CHECK_DUTY_CYCLE = 0.02

/** Follows the name of `first`, or `first` alone if it has none, until the mesh closes. */
export function followBroadcast(mesh: Mesh, downloader: Downloader, first: Broadcast): Promise<never> {
  const { promise, reject } = Promise.withResolvers<never>()
  const onProgress = (progress: Progress) => drawProgressBar(`fetching ${getDisplayName(first)}`, progress)
  let current: { id: string; controller: AbortController } | undefined
  retryUntilDone(async () => {
    const versions =
      first.name === undefined ? [first] : mesh.watch(first.name, { complete: true, onProgress })
    for await (const broadcast of versions) {
      // After a retry, `watch` first yields the pinned version again.
      if (broadcast.id === current?.id || !warnUnlessWritable(broadcast)) continue
      current?.controller.abort()
      current = { id: broadcast.id, controller: new AbortController() }
      keepInstalled(downloader, broadcast, current.controller.signal).catch(reject)
    }
  }).catch(reject)
  return promise
}

function keepInstalled(downloader: Downloader, broadcast: Broadcast, signal: AbortSignal): Promise<void> {
  let previous: DownloadResult | undefined
  return retryUntilDone(async (retryPolicy) => {
    for (;;) {
      previous = await downloader.download(broadcast, { signal, previous })
      if (!previous) return
      if (previous.conflicts.values().some(({ resolution }) => resolution === 'retry')) {
        await sleep(retryPolicy.takeDelayMs(), undefined, { signal })
      } else {
        retryPolicy.reset()
        await waitForDeletion(previous, signal)
      }
    }
  }, signal)
}

/** Also resolves when the user deletes a conflicting file, which can then be written. */
async function waitForDeletion({ target, conflicts }: DownloadResult, signal: AbortSignal): Promise<void> {
  const { root, files, emptyDirectories } = target
  const paths = [...files.map(({ path }) => path), ...emptyDirectories]
    .filter((path) => !conflicts.has(path) || existsSync(join(root, path)))
    .map((path) => join(root, path))
  for (let intervalMs = MIN_CHECK_INTERVAL_MS; ;) {
    await sleep(intervalMs, undefined, { signal })
    const startMs = performance.now()
    for (const path of paths) {
      if (!existsSync(path)) return
      await yieldToEventLoop()
    }
    intervalMs = Math.max(MIN_CHECK_INTERVAL_MS, (performance.now() - startMs) / CHECK_DUTY_CYCLE)
  }
}
