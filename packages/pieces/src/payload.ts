/** Converts a published value of any kind to one byte sequence. */
import {
  type Bytes,
  type FileEntry,
  formatBytes,
  type Kind,
  LIMITS,
  type Manifest,
  TabcastError,
} from '#protocol'
import { Folder } from './folder.ts'
import { serialize } from './serializer/value-encoder.ts'
import { getViewBytes, getViewType, isResizable } from './serializer/views.ts'

export interface BlobPart {
  /** Identifies the Blob in error messages. Empty if it has no name. */
  readonly path: string
  readonly blob: Blob
}

export interface Payload extends Omit<Manifest, 'pieces'> {
  readonly kind: Kind
  readonly size: number
  /** The content in order: bytes, if there are any, and then Blobs. */
  readonly parts: readonly (Bytes | BlobPart)[]
}

/** Takes a snapshot of `value`: later mutations do not affect the payload. */
export function createPayload(value: unknown): Payload {
  const payload = createUnsizedPayload(value)
  const size = payload.parts.reduce((sum, part) => sum + getPartSize(part), 0)
  if (size > LIMITS.broadcastBytes) {
    const limit = formatBytes(LIMITS.broadcastBytes)
    throw new TabcastError(
      'limit',
      `The value has ${formatBytes(size)}; the limit for a broadcast is ${limit}.`,
    )
  }
  return { files: [], view: null, ...payload, size }
}

export function getPartSize(part: Bytes | BlobPart): number {
  return 'blob' in part ? part.blob.size : part.length
}

function createUnsizedPayload(value: unknown): Pick<Payload, 'kind' | 'parts'> & Partial<Payload> {
  if (value instanceof Folder) {
    return { kind: 'folder', ...describeFiles(value.entries), emptyDirectories: value.emptyDirectories }
  }
  if (value instanceof File) return { kind: 'file', ...describeFiles([[value.name, value]]) }
  if (value instanceof Blob) return { kind: 'blob', ...describeFiles([['', value]]) }
  if (typeof value === 'object' && value !== null) {
    const view = getViewType(value)
    const bytes = view && !isResizable(value) && getViewBytes(value)
    if (bytes) return { kind: 'bytes', view, parts: [new Uint8Array(bytes)] }
  }
  const blobs: Blob[] = []
  const bytes = serialize(value, blobs)
  const blobParts = blobs.map((blob) => ({ path: blob instanceof File ? blob.name : '', blob }))
  return {
    kind: 'value',
    parts: [bytes, ...blobParts],
    ...(blobs.length > 0 && { blobOffset: bytes.length }),
  }
}

function describeFiles(entries: Folder['entries']): Pick<Payload, 'files' | 'parts'> {
  let endOffset = 0
  const files = entries.map(([path, blob]): FileEntry => {
    if (Math.max(path.length, blob.type.length) > LIMITS.pathCharacters) {
      throw new TabcastError(
        'limit',
        `The name or type of file ${JSON.stringify(path.slice(0, 40))} exceeds the limit of ${LIMITS.pathCharacters} characters.`,
      )
    }
    endOffset += blob.size
    return {
      path,
      offset: endOffset - blob.size,
      length: blob.size,
      type: blob.type,
      lastModified: blob instanceof File ? blob.lastModified : 0,
      ...('executable' in blob && blob.executable === true && { executable: true }),
    }
  })
  return { files, parts: entries.map(([path, blob]) => ({ path, blob })) }
}
