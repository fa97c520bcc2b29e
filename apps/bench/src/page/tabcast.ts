/** Uses only the documented API, so that it also runs against `--other-build`. */
import {
  type Broadcast,
  connect,
  createRoom,
  folder,
  formatBytes,
  type Link,
  type Mesh,
  type TransferOptions,
} from 'tabcast'
import type { AdapterFactory, BenchmarkValue } from './adapter.ts'

async function saveToFile(stream: ReadableStream): Promise<File> {
  const directory = await navigator.storage.getDirectory()
  const file = await directory.getFileHandle('saved', { create: true })
  await stream.pipeTo(await file.createWritable())
  return file.getFile()
}

export const createAdapter: AdapterFactory = (config, listener) => {
  const { trackerUrl, label, pieceBytes, strategy, readMode, uploadBytesPerSecond, isFreeRider, isTraced } =
    config
  const publishedBroadcasts = new Map<string, Broadcast>()
  let mesh: Mesh

  function wrapLink(link: Link): Link {
    listener.onPeerConnected()
    // A free rider sends control messages but never a piece.
    if (isFreeRider) link.send = () => new Promise(() => {})
    return link
  }

  async function joinRoom(key: string): Promise<void> {
    mesh = await connect({
      tracker: trackerUrl,
      key,
      label,
      uploadBytesPerSecond,
      ...((isFreeRider || isTraced) && { wrapLink }),
    })
  }

  const waitForBroadcast = () => new Promise<Broadcast>((resolve) => mesh.on('broadcast', resolve))

  return {
    joinRoom,

    async createRoom() {
      const { driverKey, executorKey } = createRoom()
      await joinRoom(driverKey)
      await mesh.list()
      return executorKey
    },

    async publishValue(value, name) {
      const payload = value instanceof Map ? folder([...value]) : value
      const broadcast = await mesh.broadcast<unknown>(payload, { name, pieceSize: pieceBytes, strategy })
      publishedBroadcasts.set(broadcast.id, broadcast)
      return broadcast.id
    },

    async readValue(valueId) {
      const broadcast = await mesh.get<BenchmarkValue>(valueId ?? (await waitForBroadcast()).id)
      listener.onTrackerResponse()
      const options: TransferOptions = isTraced
        ? { onProgress: ({ bytes, totalBytes }) => listener.onProgress(bytes / totalBytes) }
        : {}
      if (readMode === 'save') return saveToFile(broadcast.stream(options))
      if (readMode === 'stream') return new Response(broadcast.stream(options)).blob()
      return broadcast.value(options)
    },

    async destroyValue(valueId) {
      await publishedBroadcasts.get(valueId)?.destroy()
    },

    async showVisualizer() {
      const { TabcastVisualizer } = await import('tabcast/visualizer')
      const visualizer = Object.assign(new TabcastVisualizer(), { mesh })
      mesh.on('broadcast', (broadcast) => Object.assign(visualizer, { broadcast }))
      document.body.append(visualizer)
    },

    formatStats() {
      const { receivedBytes, links } = mesh.stats()
      return `${links.direct}+${links.relayed} links, received ${formatBytes(receivedBytes.direct)} + ${formatBytes(receivedBytes.relayed)} relayed`
    },
  }
}
