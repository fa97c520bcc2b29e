import type { Broadcast } from 'tabcast'
import { saveZip } from 'tabcast/sw'
import { getTitle } from '../room/broadcast-meta.ts'
import type { TaskOptions } from '../tasks/task.ts'
import { createUniqueName } from './file-selection.ts'

/** Saves `broadcasts` as one zip, with a file or a directory for each. */
export function saveAll(broadcasts: Broadcast[], name: string, options: TaskOptions): Promise<void> {
  const usedPaths = new Set<string>()
  const entries = broadcasts.map((broadcast): [string, Broadcast] => {
    // A title is arbitrary text from the publisher, and must become one path segment.
    const path = createUniqueName(getTitle(broadcast).replace(/[/\\:\p{Cc}]|^\.+$/gu, '_'), usedPaths)
    usedPaths.add(path)
    return [path, broadcast]
  })
  return saveZip(entries, { ...options, name: `${name}.zip` })
}
