/** The subset of WebTorrent 3 that the benchmark calls. The page's import map supplies the module. */
declare module 'webtorrent' {
  export interface TorrentFile {
    name: string
    arrayBuffer(): Promise<ArrayBuffer>
    blob(): Promise<Blob>
  }

  export interface Torrent {
    torrentFile: Uint8Array
    files: TorrentFile[]
    progress: number
    numPeers: number
    on(event: 'seed' | 'done' | 'wire' | 'download' | 'trackerAnnounce', listener: () => void): void
    on(event: 'error', listener: (error: Error) => void): void
  }

  export default class WebTorrent {
    constructor(options: object)
    torrents: Torrent[]
    seed(files: File[], options: object): Torrent
    add(torrentFile: Uint8Array, options: object): Torrent
  }
}
