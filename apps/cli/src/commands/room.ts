import { writeFile } from 'node:fs/promises'
import type { Command } from 'commander'
import { createRoom, executorKeyOf, TabcastError } from 'tabcast/node'
import { hasErrno } from '#file-system'
import {
  type CredentialOptions,
  formatExecutorLink,
  formatLink,
  getRoomId,
  resolveCredentials,
  resolveTrackerUrl,
} from '../credentials.ts'
import { addCredentialOptions } from '../options.ts'
import { printEvent } from '../terminal.ts'

interface RoomFlags extends CredentialOptions {
  out?: string
}

export function addRoomCommand(program: Command): void {
  const command = program
    .command('room')
    .summary("create a room's keys and links")
    .description('Create a room, offline. Given a link or --key-file, print the id and links of that room.')
    .option('-o, --out <file>', 'save the driver link to a new private file instead of printing it')
  addCredentialOptions(command, "an existing room's link or key").action(runRoom)
}

async function runRoom(link: string | undefined, { out, ...flags }: RoomFlags): Promise<void> {
  const credentials =
    link === undefined && flags.keyFile === undefined
      ? { key: createRoom().driverKey, tracker: resolveTrackerUrl(flags.tracker) }
      : await resolveCredentials(link, flags)
  const room = getRoomId(credentials)
  const executorLink = formatExecutorLink(credentials)
  const fields = { room, executorKey: executorKeyOf(credentials.key), executorLink }
  const lines = ['Executor link, which reads and serves:', `  ${executorLink}`, `Room id: ${room}`]

  if (out !== undefined) {
    await saveLink(out, formatLink(credentials))
    printEvent('room', { ...fields, keyFile: out }, `Saved the key in ${out}.`, lines)
  } else if (credentials.key === fields.executorKey) {
    printEvent('room', fields, lines)
  } else {
    const driverLink = formatLink(credentials)
    printEvent(
      'room',
      { driverKey: credentials.key, driverLink, ...fields },
      ['Driver link, which also publishes. Keep it secret, and do not lose it:', `  ${driverLink}`],
      lines,
    )
  }
}

async function saveLink(path: string, link: string): Promise<void> {
  await writeFile(path, `${link}\n`, { flag: 'wx', mode: 0o600, flush: true }).catch((error) => {
    if (!hasErrno(error, 'EEXIST')) throw error
    throw new TabcastError(
      'bad-argument',
      `Invalid --out: ${JSON.stringify(path)} exists, and an overwritten key cannot be recovered. Choose a new file.`,
    )
  })
}
