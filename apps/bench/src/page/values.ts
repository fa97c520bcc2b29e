import { createSHA256 } from 'hash-wasm'
import { type Bytes, KiB, MiB } from '#protocol'
import type { BenchmarkValue } from './adapter.ts'

/** Random bytes generated in the page, or the files selected in its file input. */
export type ValueSpec = { bytes: number; fileCount?: number } | 'file-input'

const MAX_RANDOM_VALUES_BYTES = 64 * KiB
const DIGEST_CHUNK_BYTES = 16 * MiB

function createRandomBytes(length: number): Bytes {
  const bytes = new Uint8Array(length)
  for (let offset = 0; offset < length; offset += MAX_RANDOM_VALUES_BYTES) {
    crypto.getRandomValues(bytes.subarray(offset, offset + MAX_RANDOM_VALUES_BYTES))
  }
  return bytes
}

export function createValue(spec: ValueSpec): BenchmarkValue {
  if (spec === 'file-input') {
    const files = [...(document.querySelector('input')?.files ?? [])]
    return files.length === 1 && files[0] ? files[0] : new Map(files.map((file) => [file.name, file]))
  }
  const { bytes, fileCount } = spec
  if (!fileCount) return createRandomBytes(bytes)
  const blob = new Blob([createRandomBytes(bytes)])
  const getOffset = (index: number) => Math.floor((index * bytes) / fileCount)
  return new Map(
    Array.from({ length: fileCount }, (_, index) => [
      `${index}.bin`,
      blob.slice(getOffset(index), getOffset(index + 1)),
    ]),
  )
}

function getBlobParts(value: BenchmarkValue): BlobPart[] {
  if (!(value instanceof Map)) return [value]
  return [...value]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([path, blob]) => [`${path} ${blob.size}\n`, blob])
}

/** One SHA-256 over the values' bytes and paths. Streamed, since a value may not fit in memory. */
export async function computeDigest(values: BenchmarkValue[]): Promise<string> {
  const hash = await createSHA256()
  const blob = new Blob(values.flatMap(getBlobParts))
  for (let start = 0; start < blob.size; start += DIGEST_CHUNK_BYTES) {
    hash.update(await blob.slice(start, start + DIGEST_CHUNK_BYTES).bytes())
  }
  return hash.digest()
}
