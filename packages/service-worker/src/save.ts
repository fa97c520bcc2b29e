import { type Broadcast, TabcastError, type TransferOptions } from 'tabcast'
import { type Download, runDownload } from './download.ts'

export interface SaveZipOptions extends TransferOptions {
  /** The suggested file name. */
  name?: string
}

export interface SaveOptions extends SaveZipOptions {
  /** The file to save from a folder. Default: the entire folder, as a zip. */
  path?: string
  /** A stream's exact length, if it is known, so that the browser can show progress. */
  size?: number
}

/**
 * Saves a broadcast, one file of a folder, or any stream as a download, without buffering it in memory. With the
 * service worker it streams to disk; without, it is first collected in a Blob, which the browser keeps on disk.
 * Resolves once the browser has all the bytes. Rejects with an `AbortError` if the user cancels the download.
 *
 * @example
 * await save(await mesh.latest('lesson'), { path: 'slides.pdf' })
 */
export async function save(
  source: Broadcast | ReadableStream<Uint8Array>,
  options: SaveOptions = {},
): Promise<void> {
  const download =
    source instanceof ReadableStream
      ? createStreamDownload(source, options)
      : await createBroadcastDownload(source, options)
  await runDownload({ ...download, name: options.name || download.name }, options.signal)
}

/**
 * Saves several broadcasts as one zip. Each becomes the file, or for a folder the directory, at its path.
 *
 * @example
 * await saveZip([['notes.pdf', notes], ['photos', album]], { name: 'lesson.zip' })
 */
export async function saveZip(
  broadcastsByPath: Iterable<readonly [string, Broadcast]>,
  options: SaveZipOptions = {},
): Promise<void> {
  const entries = new Map<string, Broadcast>()
  for (const [path, broadcast] of broadcastsByPath) {
    if (
      entries.has(path) ||
      /^[a-z]:/i.test(path) ||
      path.split(/[/\\]/).some((segment) => /^\.{0,2}$/.test(segment))
    ) {
      throw new TabcastError(
        'bad-path',
        `Invalid zip path ${JSON.stringify(path)}: expected a unique relative path with no empty, "." or ".." segment.`,
      )
    }
    entries.set(path, broadcast)
  }
  await runDownload(
    await createZipDownload([...entries], options.name || 'download.zip', options),
    options.signal,
  )
}

async function createZipDownload(
  entries: [string, Broadcast][],
  name: string,
  options: TransferOptions,
): Promise<Download> {
  const { createZipStream } = await import('./zip.ts')
  return { stream: createZipStream(entries, options), name, size: undefined }
}

function createStreamDownload(
  stream: ReadableStream<Uint8Array>,
  { size, onProgress }: SaveOptions,
): Download {
  let bytes = 0
  const createSizeError = (length: string) =>
    new TabcastError(
      'bad-argument',
      `Invalid option size: received ${size}, but the stream has ${length} bytes.`,
    )
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, controller) {
      if (!(chunk instanceof Uint8Array))
        throw new TabcastError(
          'bad-argument',
          `Invalid stream chunk: expected a Uint8Array, received ${typeof chunk}.`,
        )
      bytes += chunk.length
      if (size !== undefined && bytes > size) throw createSizeError(`at least ${bytes}`)
      controller.enqueue(chunk)
      onProgress?.({ bytes, totalBytes: size ?? bytes, waiting: undefined })
    },
    flush() {
      if (size !== undefined && bytes < size) throw createSizeError(String(bytes))
    },
  })
  return { stream: stream.pipeThrough(counter), name: 'download', size }
}

async function createBroadcastDownload(
  broadcast: Broadcast,
  { path, signal, onProgress }: SaveOptions,
): Promise<Download> {
  const isFolder = broadcast.kind === 'folder'
  if (isFolder && path === undefined)
    return createZipDownload([['', broadcast]], `${broadcast.name || 'folder'}.zip`, { signal, onProgress })
  const file = (await broadcast.files({ signal })).find((file) => !isFolder || file.path === path)
  if (isFolder && !file)
    throw new TabcastError(
      'not-found',
      `Broadcast ${broadcast.id} has no file ${JSON.stringify(path)}. See files().`,
    )
  return {
    stream: broadcast.stream({ path, signal, onProgress }),
    name: file?.path.split('/').at(-1) || broadcast.name || 'download',
    size: file?.size ?? broadcast.size,
  }
}
