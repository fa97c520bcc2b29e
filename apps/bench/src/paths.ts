import { join } from 'node:path'

export const ROOT_DIRECTORY = join(import.meta.dirname, '../../..')

/** Results and profiles of this checkout. Ignored by git. */
export const OUTPUT_DIRECTORY = join(ROOT_DIRECTORY, 'apps/bench/output')
