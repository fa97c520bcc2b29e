import { createRequire } from 'node:module'
import type { WebRtc } from '#transport'

const require = createRequire(import.meta.url)
let cachedWebRtc: WebRtc | undefined

/**
 * The native module, which is large and optional, so the first link loads it. The alternative,
 * `@roamhq/wrtc`, kills the process if a peer closes during a `send`.
 */
export const webRtc: WebRtc = {
  get RTCPeerConnection() {
    return loadWebRtc().RTCPeerConnection
  },
  get RTCSessionDescription() {
    return loadWebRtc().RTCSessionDescription
  },
  get RTCIceCandidate() {
    return loadWebRtc().RTCIceCandidate
  },
}

function loadWebRtc(): WebRtc {
  try {
    cachedWebRtc ??= adaptPolyfill(require('node-datachannel'), require('node-datachannel/polyfill'))
  } catch {
    process.emitWarning(
      'The optional package node-datachannel did not load, so all pieces go through the tracker. Install it for direct links.',
      'TabcastWarning',
    )
    cachedWebRtc = {} as WebRtc
  }
  return cachedWebRtc
}

/**
 * The polyfill differs from a browser in two ways: it creates an offer as soon as it has a channel, even on the
 * answering side, and its candidates are complete SDP lines.
 */
function adaptPolyfill(
  { PeerConnection }: typeof import('node-datachannel'),
  polyfill: typeof import('node-datachannel/polyfill'),
): WebRtc {
  class RTCPeerConnection extends polyfill.RTCPeerConnection {
    readonly #native: InstanceType<typeof PeerConnection>

    constructor({ iceServers = [] }: RTCConfiguration = {}) {
      const native = new PeerConnection('', {
        iceServers: iceServers.flatMap(formatIceUrls),
        disableAutoNegotiation: true,
      })
      super({ peerConnection: native })
      this.#native = native
      native.onLocalCandidate((line, sdpMid) => {
        const candidate = new polyfill.RTCIceCandidate({ candidate: line.replace(/^a=/, ''), sdpMid })
        this.dispatchEvent(new polyfill.RTCPeerConnectionIceEvent(candidate))
      })
    }

    override createOffer = async () => this.#createDescription('offer')
    override createAnswer = async () => this.#createDescription('answer')
    override setLocalDescription = async () => {}

    override createDataChannel(label: string | null, init?: RTCDataChannelInit) {
      // A channel closes with its connection. Closed twice at once, it can keep the process alive indefinitely.
      return Object.assign(super.createDataChannel(label ?? 'control', init), { close() {} })
    }

    #createDescription(type: 'offer' | 'answer') {
      this.#native.setLocalDescription(type)
      return this.#native.localDescription()
    }
  }
  return { ...polyfill, RTCPeerConnection } as unknown as WebRtc
}

/** The native module takes credentials in the URL, and a short-lived TURN username has a colon. */
function formatIceUrls({ urls, username, credential }: RTCIceServer): string[] {
  const userInfo =
    username && credential ? `${encodeURIComponent(username)}:${encodeURIComponent(credential)}@` : ''
  return [urls].flat().map((url) => url.replace(/^turns?:/, `$&${userInfo}`))
}
