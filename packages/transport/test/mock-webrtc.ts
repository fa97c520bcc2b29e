import { KiB } from '#protocol'

/** A browser that has reached its limit of peer connections. */
export const EXHAUSTED_WEBRTC = {
  RTCPeerConnection: class {
    constructor() {
      throw new Error('Cannot create so many PeerConnections')
    }
  },
}

/**
 * In-memory peer connections on the fake clock. `path.connectMs` is how long ICE takes. A message longer than
 * `path.maxMessageBytes` is lost, and `path.isPaused` holds messages back, as a busy receiver does.
 */
export function createMockWebRtc(overrides = {}) {
  const path = {
    connectMs: 100,
    maxMessageBytes: Infinity,
    isPaused: false,
    messageLengths: [],
    ...overrides,
  }
  const connections = []

  class RTCPeerConnection {
    sdp = `m=application ${connections.push(this) - 1}`
    sctp = { maxMessageSize: 256 * KiB }
    iceConnectionState = 'new'
    channels = []

    createOffer = async () => ({ type: 'offer', sdp: this.sdp })
    createAnswer = async () => ({ type: 'answer', sdp: this.sdp })
    setLocalDescription = async () => {}
    getStats = async () => new Map()
    close() {}

    createDataChannel(_label, { id }) {
      const deliver = (bytes) => {
        if (path.isPaused) setTimeout(deliver, 100, bytes)
        else this.remote.channels[id].onmessage?.({ data: bytes.buffer })
      }
      const send = (bytes) => {
        path.messageLengths.push(bytes.length)
        if (bytes.length <= path.maxMessageBytes) setTimeout(deliver, 1, bytes)
      }
      this.channels[id] = { bufferedAmount: 0, send, close() {} }
      return this.channels[id]
    }

    async setRemoteDescription(description) {
      this.remoteDescription = description
      this.remote = connections[Number(description.sdp.split(' ')[1])]
      if (description.type !== 'answer' || path.connectMs === Infinity) return
      setTimeout(() => {
        for (const connection of [this, this.remote]) {
          connection.iceConnectionState = 'connected'
          connection.channels[1].onopen?.()
        }
      }, path.connectMs)
    }
  }

  return { path, connections, RTCPeerConnection, RTCSessionDescription: Object, RTCIceCandidate: Object }
}
