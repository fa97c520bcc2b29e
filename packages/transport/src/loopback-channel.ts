import type { IceServer } from '#protocol'
import { normalizeIceServers } from './ice-servers.ts'
import { PeerConnection, type PeerConnectionHandlers, type WebRtc } from './peer-connection.ts'

const doNothing = () => {}

/** An idle data channel from a page to itself. Chromium does not freeze a page that has an open data channel. */
export class LoopbackChannel {
  readonly #offerer: PeerConnection
  readonly #answerer: PeerConnection

  constructor(wrtc: WebRtc, iceServers: IceServer[]) {
    const createHandlers = (getRemote: () => PeerConnection): PeerConnectionHandlers => ({
      onDescription(sdp, candidates) {
        getRemote().setRemoteDescription(sdp)
        for (const candidate of candidates) getRemote().addRemoteCandidate(candidate)
      },
      onCandidate: (candidate) => getRemote().addRemoteCandidate(candidate),
      onOpen: doNothing,
      onPacket: doNothing,
      onDrain: doNothing,
      onFailure: () => this.close(),
    })
    const servers = normalizeIceServers(iceServers)
    this.#offerer = new PeerConnection(
      true,
      wrtc,
      servers,
      createHandlers(() => this.#answerer),
    )
    this.#answerer = new PeerConnection(
      false,
      wrtc,
      servers,
      createHandlers(() => this.#offerer),
    )
  }

  get isOpen(): boolean {
    return this.#offerer.state === 'open'
  }

  close(): void {
    this.#offerer.close()
    this.#answerer.close()
  }
}
