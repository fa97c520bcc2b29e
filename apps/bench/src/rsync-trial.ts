/** One run of `rsync -z`: every reader updates its file from a daemon on the source, over the same network. */
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { copyFile, mkdtempDisposable, readFile, writeFile } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { setTimeout } from 'node:timers/promises'
import type { RunMetrics } from './metrics.ts'
import { getReaderHostSpec, getSourceHostSpec, type Trial } from './participants.ts'
import { preparePayload } from './payloads.ts'
import { computeLowerBoundSeconds } from './scenario.ts'
import { readNetworkBytes } from './testbed/processes.ts'
import type { Testbed } from './testbed/testbed.ts'

const PORT = 8730

export async function runRsyncTrial(testbed: Testbed, { scenario }: Trial): Promise<RunMetrics> {
  const { temporaryDirectory } = testbed
  const payload = await preparePayload(scenario.payload, temporaryDirectory)
  const previous =
    scenario.previousPayload && (await preparePayload(scenario.previousPayload, temporaryDirectory))
  const [file] = payload.files
  if (!file || payload.files.length > 1)
    throw new Error(`rsync requires a payload of 1 file; ${scenario.name} has ${payload.files.length}.`)

  await using directory = await mkdtempDisposable(join(temporaryDirectory, 'rsync-'))
  const source = await testbed.acquireHost(getSourceHostSpec(scenario))
  const readers = await Promise.all(
    Array.from({ length: scenario.readerCount }, async (_, index) => {
      const outputFile = join(directory.path, `reader-${index}`)
      if (previous?.files[0]) await copyFile(previous.files[0], outputFile)
      return { host: await testbed.acquireHost(getReaderHostSpec(scenario, index)), outputFile }
    }),
  )

  const [nsenter, ...nsenterArgs] = source.enter
  const daemonArgs = await prepareRsyncDaemon(directory.path, dirname(file), PORT)
  const daemon = spawn(nsenter, [...nsenterArgs, ...daemonArgs], { stdio: ['ignore', 'ignore', 'inherit'] })
  const daemonExit = once(daemon, 'exit')
  try {
    while (!(await source.run('ss', '-Hltn', `sport = ${PORT}`))) {
      if (daemon.exitCode !== null) throw new Error(`The rsync daemon exited with code ${daemon.exitCode}.`)
      await setTimeout(10)
    }

    const hosts = [source, ...readers.map(({ host }) => host)]
    const before = { sourceBytes: source.readCounters().sentBytes, networkBytes: readNetworkBytes(hosts) }
    const startMs = performance.now()
    const url = `rsync://${source.address}:${PORT}/payload/${basename(file)}`
    await Promise.all(
      readers.map(({ host, outputFile }) => host.run('rsync', '-z', '--ignore-times', url, outputFile)),
    )
    const metrics = {
      payloadBytes: payload.bytes,
      readerCount: readers.length,
      lowerBoundSeconds: computeLowerBoundSeconds(scenario, payload.bytes),
      seconds: (performance.now() - startMs) / 1000,
      copies: (source.readCounters().sentBytes - before.sourceBytes) / payload.bytes,
      networkBytes: readNetworkBytes(hosts) - before.networkBytes,
    }

    const expected = await readFile(file)
    for (const { outputFile } of readers) {
      if (!expected.equals(await readFile(outputFile))) throw new Error(`${outputFile} differs from ${file}.`)
    }
    return metrics
  } finally {
    daemon.kill()
    await daemonExit
  }
}

/** Writes a configuration to `configDirectory`, and returns the command that serves `sourceDirectory` as `payload`. */
export async function prepareRsyncDaemon(
  configDirectory: string,
  sourceDirectory: string,
  port: number,
): Promise<[string, ...string[]]> {
  const configFile = join(configDirectory, 'rsyncd.conf')
  await writeFile(
    configFile,
    `use chroot = no\nreverse lookup = no\nlog file = /dev/null\n[payload]\npath = ${sourceDirectory}\n`,
  )
  // In an unmapped user namespace the daemon is not root, so it does not switch to a user that cannot read the files.
  return ['unshare', '--user', 'rsync', '--daemon', '--no-detach', `--port=${port}`, `--config=${configFile}`]
}
