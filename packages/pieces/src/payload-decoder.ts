/** Converts a complete payload back to the published value. */
import type { Bytes, FileEntry, Kind, Manifest } from '#protocol'
import { LazyMap } from './lazy-map.ts'
import { deserialize } from './serializer/value-decoder.ts'
import { type BufferListener, createView } from './serializer/views.ts'

/** Creating a Blob blocks Chromium for 0.1 ms, so a folder with more files creates each on first access. */
const MAX_EAGER_FILES = 1000

type PayloadDescription = Omit<Manifest, 'pieces'>

/** Whether `decodePayload` takes the content as a Blob, which can stay off the heap, instead of as bytes. */
export function isBlobPayload(kind: Kind, { blobOffset }: PayloadDescription): boolean {
  return kind === 'value' ? blobOffset !== undefined : kind !== 'bytes'
}

/** The value may alias `content`. */
export async function decodePayload(
  kind: Kind,
  { files, view, blobOffset }: PayloadDescription,
  content: Bytes | Blob,
  onBuffer?: BufferListener,
): Promise<unknown> {
  if (!(content instanceof Blob)) {
    return view === null ? deserialize(content, onBuffer) : createView(view, content, onBuffer)
  }
  if (kind === 'value') {
    return deserialize(
      new Uint8Array(await content.slice(0, blobOffset).arrayBuffer()),
      onBuffer,
      content.slice(blobOffset),
    )
  }
  const sliceFile = (file: FileEntry) =>
    copyExecutableBit(file, content.slice(file.offset, file.offset + file.length, file.type))
  if (kind === 'folder') {
    return files.length <= MAX_EAGER_FILES
      ? new Map(files.map((file) => [file.path, sliceFile(file)]))
      : new LazyMap(files.map((file) => [file.path, () => sliceFile(file)]))
  }
  const file = files[0] as FileEntry
  const { path, type, lastModified } = file
  return kind === 'file'
    ? copyExecutableBit(file, new File([content], path, { type, lastModified }))
    : sliceFile(file)
}

/** Sets the property that `createPayload` reads, so that a received file can be published again unchanged. */
function copyExecutableBit({ executable }: FileEntry, blob: Blob): Blob {
  return executable ? Object.assign(blob, { executable }) : blob
}
