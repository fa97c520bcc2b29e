/** One data channel from the source to each reader, with no hashing, storage or framing. */
import { io } from 'socket.io-client'
import { type Bytes, KiB, MiB } from '#protocol'
import { type AdapterFactory, requireInstance } from './adapter.ts'

/** Chromium's maximum message size, which is also the fastest. */
const MESSAGE_BYTES = 256 * KiB
const MAX_BUFFERED_BYTES = 1 * MiB

const waitForEvent = (target: EventTarget, type: string) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }))

function createChannel() {
  const connection = new RTCPeerConnection({ iceServers: [] })
  const channel = connection.createDataChannel('payload', { negotiated: true, id: 0 })
  channel.binaryType = 'arraybuffer'
  channel.bufferedAmountLowThreshold = MAX_BUFFERED_BYTES / 2
  return { connection, channel }
}

/** A host of the testbed has one address, so its description is complete after the first candidate. */
async function createDescription(connection: RTCPeerConnection): Promise<RTCSessionDescription | null> {
  await Promise.all([waitForEvent(connection, 'icecandidate'), connection.setLocalDescription()])
  return connection.localDescription
}

async function sendBytes(bytes: Bytes, channel: RTCDataChannel, messageBytes: number): Promise<void> {
  for (let offset = 0; offset < bytes.length; offset += messageBytes) {
    if (channel.bufferedAmount > MAX_BUFFERED_BYTES) await waitForEvent(channel, 'bufferedamountlow')
    channel.send(bytes.subarray(offset, offset + messageBytes))
  }
}

export const createAdapter: AdapterFactory = ({ trackerUrl, pieceBytes = MESSAGE_BYTES }, listener) => {
  const socket = io(trackerUrl, { transports: ['websocket'], autoConnect: false })
  const connectSocket = () => new Promise<void>((resolve) => socket.connect().once('connect', resolve))
  let publishedBytes = new Uint8Array()
  let sourceChannel: RTCDataChannel

  return {
    async createRoom() {
      socket.on('message', async (readerId: string, offer: RTCSessionDescriptionInit) => {
        const { connection, channel } = createChannel()
        channel.onmessage = () => sendBytes(publishedBytes, channel, pieceBytes)
        await connection.setRemoteDescription(offer)
        socket.emit('send', readerId, await createDescription(connection))
      })
      await connectSocket()
      return socket.id ?? ''
    },

    async joinRoom(sourceId) {
      await connectSocket()
      listener.onTrackerResponse()
      const { connection, channel } = createChannel()
      socket.once('message', (_sourceId, answer) => connection.setRemoteDescription(answer))
      socket.emit('send', sourceId, await createDescription(connection))
      await waitForEvent(channel, 'open')
      listener.onPeerConnected()
      sourceChannel = channel
    },

    async publishValue(value) {
      publishedBytes = requireInstance<Bytes>(value, Uint8Array)
      return String(publishedBytes.length)
    },

    readValue(byteLength) {
      const bytes = new Uint8Array(Number(byteLength))
      let offset = 0
      sourceChannel.send('request')
      return new Promise((resolve) => {
        sourceChannel.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
          bytes.set(new Uint8Array(data), offset)
          offset += data.byteLength
          listener.onProgress(offset / bytes.length)
          if (offset === bytes.length) resolve(bytes)
        }
      })
    },
  }
}
