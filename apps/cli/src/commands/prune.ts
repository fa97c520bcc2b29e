import { rm } from 'node:fs/promises'
import type { Command } from 'commander'
import { deleteStore, formatBytes, type NodeStoreInfo } from 'tabcast/node'
import { hasErrorCode } from '../connection.ts'
import {
  addRoomFilterOptions,
  findStores,
  getProtectionReason,
  type RoomFilterFlags,
  sumDiskBytes,
} from '../disk-usage.ts'
import { getNameIndexDirectory } from '../name-index.ts'
import { getDigestCacheDirectory } from '../publish/digest-cache.ts'
import { printEvent } from '../terminal.ts'

const IN_USE_REASON = 'it is in use'

interface PruneFlags extends RoomFilterFlags {
  force?: true
  dryRun?: true
}

export function addPruneCommand(program: Command): void {
  const command = program
    .command('prune')
    .summary('delete cached pieces to free disk space')
    .description(
      'Delete the stores that are only caches and are not in use. Files that `get` has written remain.',
    )
    .option('--force', "also delete publishers' and holders' copies, which may be the only ones")
    .option('--dry-run', 'list what would be deleted, and exit')
  addRoomFilterOptions(command).action(runPrune)
}

async function runPrune(link: string | undefined, flags: PruneFlags): Promise<void> {
  const deleted = []
  const kept = []
  const lines: string[] = []
  for (const [room, stores] of Map.groupBy(await findStores(link, flags), (store) => store.room)) {
    const previousKeptCount = kept.length
    for (const store of stores) {
      const reason = await pruneStore(store, flags)
      const fields = { room, store: store.name, diskBytes: store.diskBytes }
      const subject = `${store.name} of room ${room} (${formatBytes(store.diskBytes)})`
      if (reason) kept.push({ ...fields, reason })
      else deleted.push(fields)
      const hint = reason === IN_USE_REASON ? '' : ' (see --force)'
      lines.push(
        reason
          ? `Kept ${subject}: ${reason}${hint}.`
          : `${flags.dryRun ? 'Would delete' : 'Deleted'} ${subject}.`,
      )
    }
    if (kept.length === previousKeptCount && !flags.dryRun) {
      for (const directory of [getNameIndexDirectory(room), getDigestCacheDirectory(room)]) {
        await rm(directory, { recursive: true, force: true })
      }
    }
  }
  const freedBytes = sumDiskBytes(deleted)
  const summary = `${flags.dryRun ? 'Would free' : 'Freed'} ${formatBytes(freedBytes)}.`
  printEvent('prune', { freedBytes, deleted, kept }, lines, summary)
}

/** Resolves with the reason if `store` is kept. */
async function pruneStore(store: NodeStoreInfo, { force, dryRun }: PruneFlags): Promise<string | undefined> {
  const reason = store.isInUse ? IN_USE_REASON : force ? undefined : getProtectionReason(store)
  if (reason || dryRun) return reason
  try {
    await deleteStore(store)
  } catch (error) {
    if (hasErrorCode(error, 'refused')) return IN_USE_REASON
    throw error
  }
}
