import { ZipWriter } from '@zip.js/zip.js/lib/zip-core-writer.js'
import type { Broadcast, TransferOptions } from 'tabcast'

/** The range of the ZIP format's MS-DOS timestamps, which are in local time. */
const MIN_ZIP_TIME_MS = new Date(1980, 0, 1).getTime()
const MAX_ZIP_TIME_MS = new Date(2107, 11, 31).getTime()

/** Streams an uncompressed zip. Each broadcast becomes the file or directory at its path; `''` is the root. */
export function createZipStream(
  broadcastsByPath: [string, Broadcast][],
  { signal, onProgress }: TransferOptions,
): ReadableStream<Uint8Array> {
  let outputController: TransformStreamDefaultController<Uint8Array>
  const output = new TransformStream<Uint8Array, Uint8Array>({
    start(controller) {
      outputController = controller
    },
  })
  const writer = new ZipWriter(output.writable, { level: 0, useWebWorkers: false })
  const totalBytes = broadcastsByPath.reduce((sum, [, { size }]) => sum + size, 0)

  async function writeArchive(): Promise<void> {
    let completedBytes = 0
    for (const [path, broadcast] of broadcastsByPath) {
      await addBroadcast(writer, path, broadcast, {
        signal,
        onProgress: ({ bytes, waiting }) =>
          onProgress?.({ bytes: completedBytes + bytes, totalBytes, waiting }),
      })
      completedBytes += broadcast.size
    }
    await writer.close()
  }

  writeArchive().catch((error) => outputController.error(error))
  return output.readable
}

async function addBroadcast(
  writer: ZipWriter<unknown>,
  rootPath: string,
  broadcast: Broadcast,
  options: TransferOptions,
): Promise<void> {
  const { signal } = options
  const isFolder = broadcast.kind === 'folder'
  const prefix = rootPath && `${rootPath}/`
  const files = await broadcast.files({ signal })
  // A plain Blob has no modification time, and gets the publish time.
  const getDate = (timeMs?: number) =>
    new Date(Math.min(Math.max(timeMs || broadcast.version, MIN_ZIP_TIME_MS), MAX_ZIP_TIME_MS))

  const entries = isFolder
    ? files.map((file) => ({ ...file, path: prefix + file.path }))
    : [{ ...files[0], path: rootPath, size: broadcast.size }]
  // One stream for all the files, since a stream per file would wait a round trip for each.
  const payload = broadcast.stream({ ...options, ...(isFolder && { joined: true }) }).getReader()
  const takeBytes = createStreamSplitter(payload)
  try {
    for (const { path, size, lastModified, executable } of entries)
      await writer.add(
        path,
        { readable: takeBytes(size), size },
        { lastModDate: getDate(lastModified), executable },
      )
  } finally {
    payload.cancel().catch(() => {})
  }
  if (!isFolder) return

  const directories = (await broadcast.listEmptyDirectories({ signal })).map((path) => `${prefix}${path}/`)
  if (prefix && files.length + directories.length === 0) directories.push(prefix)
  for (const path of directories)
    await writer.add(path, undefined, { directory: true, lastModDate: getDate() })
}

/** Returns a function that streams the next `length` bytes of `reader`. Each stream must be read to its end. */
function createStreamSplitter(
  reader: ReadableStreamDefaultReader<Uint8Array>,
): (length: number) => ReadableStream<Uint8Array> {
  let buffered: Uint8Array = new Uint8Array()
  return (length) => {
    let remainingBytes = length
    return new ReadableStream({
      async pull(controller) {
        if (remainingBytes === 0) return controller.close()
        if (buffered.length === 0) buffered = (await reader.read()).value ?? buffered
        const chunk = buffered.subarray(0, remainingBytes)
        buffered = buffered.subarray(chunk.length)
        remainingBytes -= chunk.length
        controller.enqueue(chunk)
      },
    })
  }
}
