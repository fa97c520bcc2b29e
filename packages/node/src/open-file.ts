import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { DiskFile } from '#file-system'
import { TabcastError } from '#protocol'

/**
 * Returns a `File` to publish, which is read from disk on demand and rejects with `'unreadable'` once the file has
 * changed. Unlike `fs.openAsBlob`, it has a name, type, modification time and executable bit, and detects a replacement
 * of the same size. Only its own methods read it: `new Blob([file])` is empty.
 *
 * @example
 * await mesh.broadcast(openFile('model.onnx'), { name: 'model' })
 */
export function openFile(path: string): File {
  const stats = statSync(path, { bigint: true })
  if (stats.isFile()) return new DiskFile(resolve(path), stats)
  throw new TabcastError('bad-argument', `Invalid path: ${JSON.stringify(path)} is not a regular file.`)
}
