import WebTorrent, { type Torrent } from 'webtorrent'
import type { AdapterFactory, BenchmarkValue } from './adapter.ts'

type TorrentValueKind = 'bytes' | 'file' | 'folder'
type ChunkCallback = (error: Error | null, bytes?: Uint8Array) => void

/** A zero-copy chunk store. The browser build has one too, but does not export it. */
class MemoryChunkStore {
  readonly chunkLength: number
  readonly #chunks: Uint8Array[] = []

  constructor(chunkLength: number) {
    this.chunkLength = chunkLength
  }

  put(index: number, bytes: Uint8Array, done: ChunkCallback): void {
    this.#chunks[index] = bytes
    queueMicrotask(() => done(null))
  }

  get(
    index: number,
    range: { offset?: number; length?: number } | ChunkCallback | null,
    done?: ChunkCallback,
  ): void {
    const { offset = 0, length = this.chunkLength } = typeof range === 'object' && range ? range : {}
    const callback = typeof range === 'function' ? range : done
    const bytes = this.#chunks[index]?.subarray(offset, offset + length)
    queueMicrotask(() => callback?.(bytes ? null : new Error(`Chunk ${index} is not stored.`), bytes))
  }
}

const waitForEvent = (torrent: Torrent, event: 'seed' | 'done') =>
  new Promise<void>((resolve, reject) => {
    torrent.on(event, resolve)
    torrent.on('error', reject)
  })

function convertToFiles(value: BenchmarkValue): [TorrentValueKind, File[]] {
  if (value instanceof Map) return ['folder', [...value].map(([path, blob]) => new File([blob], path))]
  return [value instanceof Blob ? 'file' : 'bytes', [new File([value], 'payload')]]
}

async function readContent({ files }: Torrent, kind: TorrentValueKind): Promise<BenchmarkValue> {
  const [first] = files
  if (first && kind === 'bytes') return new Uint8Array(await first.arrayBuffer())
  if (first && kind === 'file') return first.blob()
  return new Map(await Promise.all(files.map(async (file) => [file.name, await file.blob()] as const)))
}

export const createAdapter: AdapterFactory = ({ trackerUrl, isTuned, pieceBytes, isTraced }, listener) => {
  const options = {
    announce: [trackerUrl],
    ...(isTuned && { strategy: 'rarest', store: MemoryChunkStore, storeCacheSlots: 0 }),
  }
  const client = new WebTorrent({ dht: false, lsd: false, tracker: { rtcConfig: { iceServers: [] } } })
  const seededTorrents = new Map<string, Torrent>()

  async function download(torrentFile: Uint8Array): Promise<Torrent> {
    const torrent = client.add(torrentFile, options)
    torrent.on('trackerAnnounce', listener.onTrackerResponse)
    torrent.on('wire', listener.onPeerConnected)
    // The `progress` getter iterates over all pieces, so only a traced run reads it.
    if (isTraced) torrent.on('download', () => listener.onProgress(torrent.progress))
    await waitForEvent(torrent, 'done')
    return torrent
  }

  return {
    createRoom: async () => '',
    joinRoom: async () => {},

    // The id contains the torrent file, so readers fetch no metadata as they would for a magnet link.
    async publishValue(value) {
      const [kind, files] = convertToFiles(value)
      const torrent = client.seed(files, { ...options, name: 'payload', pieceLength: pieceBytes })
      await waitForEvent(torrent, 'seed')
      const valueId = JSON.stringify([kind, torrent.torrentFile.toBase64()])
      seededTorrents.set(valueId, torrent)
      return valueId
    },

    async readValue(valueId) {
      if (!valueId) throw new Error('WebTorrent cannot wait for a torrent that does not exist yet.')
      const [kind, torrentFile]: [TorrentValueKind, string] = JSON.parse(valueId)
      return readContent(
        seededTorrents.get(valueId) ?? (await download(Uint8Array.fromBase64(torrentFile))),
        kind,
      )
    },

    formatStats: () => `${client.torrents.at(-1)?.numPeers} links`,
  }
}
