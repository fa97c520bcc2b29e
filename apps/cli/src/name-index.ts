/** A store has a broadcast's name only encrypted. This index lets `tabcast du` show names without the room's key. */
import { mkdirSync, writeFileSync } from 'node:fs'
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { defaultDirectory } from 'tabcast/node'
import { ignoreErrorCodes } from '#file-system'
import { deriveKeyring, type RoomId, type SyncKeyring } from '#protocol'
import type { RoomCredentials } from './credentials.ts'

/** Has one file per name, called by the name's hash, so that concurrent commands need no lock. */
export function getNameIndexDirectory(roomId: RoomId): string {
  return join(defaultDirectory(), 'names', roomId)
}

export async function lookUpName(roomId: RoomId, nameHash: string): Promise<string | undefined> {
  const path = join(getNameIndexDirectory(roomId), nameHash)
  return (await readFile(path, 'utf8').catch(ignoreErrorCodes('ENOENT'))) || undefined
}

export class NameIndex {
  readonly #keyring: SyncKeyring

  constructor({ key }: RoomCredentials) {
    this.#keyring = deriveKeyring(key)
  }

  add(name: string | undefined): void {
    if (name === undefined) return
    const directory = getNameIndexDirectory(this.#keyring.room)
    try {
      mkdirSync(directory, { recursive: true, mode: 0o700 })
      writeFileSync(join(directory, this.#keyring.hashName(name)), name, { mode: 0o600 })
    } catch {
      // A full disk must not fail the command for this: `du` then shows the broadcast's id.
    }
  }
}
