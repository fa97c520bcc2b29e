import { randomBytes } from 'node:crypto'
import { open, readdir, stat } from 'node:fs/promises'
import { join } from 'node:path'
import { fetchDataPackage } from '#harness'
import { MiB } from '#protocol'
import { computeSum } from './metrics.ts'
import type { ValueSpec } from './page/values.ts'
import type { PayloadSpec } from './scenario.ts'

export interface PreparedPayload {
  bytes: number
  /** One for each broadcast. */
  valueSpecs: ValueSpec[]
  /** The paths to select in the source's file input. */
  files: string[]
}

const WRITE_CHUNK_BYTES = 16 * MiB

async function createRandomFile(directory: string, bytes: number): Promise<string> {
  const path = join(directory, `random-${bytes}.bin`)
  await using file = await open(path, 'a')
  for (let { size } = await file.stat(); size < bytes; size += WRITE_CHUNK_BYTES) {
    await file.appendFile(randomBytes(Math.min(WRITE_CHUNK_BYTES, bytes - size)))
  }
  // Prevents writeback during the measurement.
  await file.sync()
  return path
}

async function listFiles(path: string): Promise<string[]> {
  return (await stat(path)).isDirectory() ? (await readdir(path)).map((name) => join(path, name)) : [path]
}

export async function preparePayload(
  payload: PayloadSpec,
  temporaryDirectory: string,
  broadcastCount = 1,
): Promise<PreparedPayload> {
  if (payload.kind === 'random') {
    const valueSpec = { bytes: Math.round(payload.bytes / broadcastCount), fileCount: payload.fileCount }
    return {
      bytes: valueSpec.bytes * broadcastCount,
      valueSpecs: Array(broadcastCount).fill(valueSpec),
      files: [],
    }
  }
  const files =
    payload.kind === 'file'
      ? [await createRandomFile(temporaryDirectory, payload.bytes)]
      : await listFiles(join(await fetchDataPackage(payload.spec), payload.path))
  const stats = await Promise.all(files.map((file) => stat(file)))
  return { bytes: computeSum(stats.map(({ size }) => size)), valueSpecs: ['file-input'], files }
}
