import * as v from 'valibot'
import { concatBytes } from './bytes.ts'
import {
  BytesSchema,
  CountSchema,
  createListSchema,
  decodeMessagePack,
  encodeMessagePack,
} from './encoding.ts'
import { TabcastError } from './errors.ts'
import { LIMITS } from './limits.ts'
import { assertValidPaths } from './paths.ts'
import type { PieceHash, PieceRef } from './piece.ts'
import type { Kind } from './record-body.ts'
import type { Bytes } from './units.ts'

export interface FileEntry {
  readonly path: string
  /** The byte offset of the file in the payload. */
  readonly offset: number
  readonly length: number
  readonly type: string
  readonly lastModified: number
  /** Present only for an executable file. */
  readonly executable?: true
}

/** Lists the pieces and files of a payload. It is itself stored and transferred as pieces. */
export interface Manifest {
  /** In payload order, repeats included. */
  readonly pieces: PieceRef[]
  /** A folder's files in path order; the one entry of a File, or of a Blob (whose path is empty); else none. */
  readonly files: FileEntry[]
  /** For the kind `'bytes'`, the type that holds them: a key of `VIEW_ELEMENT_BYTES`. */
  readonly view: string | null
  /** A folder's empty directories in path order. Absent if there are none. */
  readonly emptyDirectories?: readonly string[]
  /** For a structured value that contains Blobs: where its serialized bytes end and the Blobs' bytes begin. */
  readonly blobOffset?: number
}

/** The element size of each type that is published as the kind `'bytes'`. */
export const VIEW_ELEMENT_BYTES: ReadonlyMap<string, number> = new Map(
  Object.entries({
    ArrayBuffer: 1,
    Buffer: 1,
    DataView: 1,
    Int8Array: 1,
    Uint8Array: 1,
    Uint8ClampedArray: 1,
    Int16Array: 2,
    Uint16Array: 2,
    Float16Array: 2,
    Int32Array: 4,
    Uint32Array: 4,
    Float32Array: 4,
    Float64Array: 8,
    BigInt64Array: 8,
    BigUint64Array: 8,
  }),
)

const HASH_BYTES = 32
const ROW_BYTES = HASH_BYTES + 4

const TypeSchema = v.pipe(v.string(), v.maxLength(LIMITS.pathCharacters))
// A path is stored with a leading slash, which protects a byte order mark from UTF-8 decoders that drop it.
const PathSchema = v.pipe(v.string(), v.startsWith('/'), v.maxLength(1 + LIMITS.pathCharacters))
const FileRowSchema = v.strictTuple([
  PathSchema,
  CountSchema,
  TypeSchema,
  v.pipe(v.number(), v.finite()),
  v.optional(v.literal(true)),
])
/** Format 2 adds the optional fields. A manifest that uses none of them is written as format 1. */
const BodySchema = v.strictTuple([
  v.nullable(v.string()),
  BytesSchema,
  createListSchema(FileRowSchema, LIMITS.files),
  v.optional(createListSchema(PathSchema, LIMITS.files)),
  v.nullish(CountSchema),
])

/** File offsets are omitted: otherwise one file that grows would change the entry of every later file. */
export function encodeManifest({ pieces, files, view, emptyDirectories = [], blobOffset }: Manifest): Bytes {
  const table = new Uint8Array(pieces.length * ROW_BYTES)
  const fields = new DataView(table.buffer)
  pieces.forEach(({ hash, length }, row) => {
    table.set(Uint8Array.fromHex(hash), row * ROW_BYTES)
    fields.setUint32(row * ROW_BYTES + HASH_BYTES, length)
  })
  const rows = files.map(({ path, length, type, lastModified, executable }) => [
    `/${path}`,
    length,
    type,
    lastModified,
    ...(executable ? [true] : []),
  ])
  const isFormat1 =
    emptyDirectories.length === 0 && blobOffset === undefined && !files.some((file) => file.executable)
  const addedFields = isFormat1 ? [] : [emptyDirectories.map((path) => `/${path}`), blobOffset ?? null]
  return concatBytes([
    Uint8Array.of(isFormat1 ? 1 : 2),
    encodeMessagePack([view, table, rows, ...addedFields]),
  ])
}

/** Throws unless `bytes` is a well-formed manifest that matches the kind and size of `record`. */
export function decodeManifest(bytes: Bytes, record: { kind: Kind; size: number }): Manifest {
  if (bytes[0] !== 1 && bytes[0] !== 2) {
    throw new TabcastError(
      'format',
      `Unsupported manifest format: expected 1 or 2, received ${bytes[0]}. Use the publisher's version of Tabcast.`,
    )
  }
  const body = decodeMessagePack(BodySchema, bytes.subarray(1))
  if (!body) throw createCorruptError('is malformed')
  const [view, table, rows, directories = [], blobOffset] = body

  const pieces = decodePieceTable(table)
  if (pieces.reduce((sum, piece) => sum + piece.length, 0) !== record.size) {
    throw createCorruptError(`has piece lengths that do not sum to the size ${record.size}`)
  }

  let end = 0
  const files = rows.map(([path, length, type, lastModified, executable]) => {
    end += length
    return {
      path: path.slice(1),
      offset: end - length,
      length,
      type,
      lastModified,
      ...(executable && { executable }),
    }
  })
  const manifest: Manifest = {
    pieces,
    files,
    view,
    ...(directories.length > 0 && { emptyDirectories: directories.map((path) => path.slice(1)) }),
    ...(typeof blobOffset === 'number' && { blobOffset }),
  }
  if (!matchesKind(manifest, end, record))
    throw createCorruptError(`does not match the kind '${record.kind}' and the size ${record.size}`)
  if (record.kind === 'folder')
    assertValidPaths(
      files.map((file) => file.path),
      manifest.emptyDirectories,
    )
  return manifest
}

function decodePieceTable(table: Bytes): PieceRef[] {
  const count = table.length / ROW_BYTES
  if (!Number.isInteger(count) || count > LIMITS.pieces)
    throw createCorruptError(`has a piece table of invalid length ${table.length}`)
  const fields = new DataView(table.buffer, table.byteOffset, table.length)
  const lengths = new Map<PieceHash, number>()
  return Array.from({ length: count }, (_, row) => {
    const start = row * ROW_BYTES
    const hash = table.subarray(start, start + HASH_BYTES).toHex()
    const length = fields.getUint32(start + HASH_BYTES)
    if (length === 0 || length > LIMITS.pieceBytes || length !== (lengths.get(hash) ?? length)) {
      throw createCorruptError(`gives piece ${row} the invalid length ${length}`)
    }
    lengths.set(hash, length)
    return { hash, length }
  })
}

function matchesKind(
  { files, view, emptyDirectories, blobOffset }: Manifest,
  fileBytes: number,
  { kind, size }: { kind: Kind; size: number },
) {
  if ((emptyDirectories && kind !== 'folder') || (blobOffset !== undefined && kind !== 'value')) return false
  switch (kind) {
    case 'value': {
      const serializedBytes = blobOffset ?? size
      const maxBytes = Math.min(size, LIMITS.structuredBytes)
      return view === null && files.length === 0 && serializedBytes > 0 && serializedBytes <= maxBytes
    }
    case 'bytes': {
      const elementBytes = VIEW_ELEMENT_BYTES.get(view ?? '')
      return elementBytes !== undefined && size % elementBytes === 0 && files.length === 0
    }
    case 'blob':
    case 'file':
      return view === null && fileBytes === size && files.length === 1
    case 'folder':
      return view === null && fileBytes === size
  }
}

function createCorruptError(problem: string): TabcastError {
  return new TabcastError('corrupt', `The broadcast's manifest ${problem}. Publish it again.`)
}
