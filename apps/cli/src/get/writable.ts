import type { Broadcast } from 'tabcast/node'
import { getDisplayName } from '../broadcasts.ts'
import { printWarning } from '../terminal.ts'

/** Returns whether `broadcast` can be written to disk. */
export function warnUnlessWritable(broadcast: Broadcast): boolean {
  if (broadcast.kind === 'value') printWarning('skipped', describeStructuredValue(broadcast))
  return broadcast.kind !== 'value'
}

export function describeStructuredValue(broadcast: Broadcast): string {
  return `${JSON.stringify(getDisplayName(broadcast))} is a structured value, not a file. Read it with the library.`
}
