import { open } from 'node:fs/promises'

/** Flushes the content of the file at `path` to the device. */
export async function syncFile(path: string): Promise<void> {
  await using file = await open(path, 'r+')
  await file.datasync()
}

/** Flushes the entries of the directory at `path`, so that a created or renamed file survives a power failure. */
export async function syncDirectory(path: string): Promise<void> {
  // Windows neither supports nor requires it.
  if (process.platform === 'win32') return
  await using directory = await open(path, 'r')
  await directory.sync()
}
