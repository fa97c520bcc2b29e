import type { Bytes } from '#protocol'

/** Packets on the control channel overtake those on the data channel, if the transport has separate channels. */
export type ChannelType = 'control' | 'data'

/** Carries the packets of a link: a peer connection, or the tracker's relay. */
export interface PacketTransport {
  /** Whether a data packet that is sent now would wait behind earlier ones. */
  readonly hasBacklog: boolean
  /** Returns the maximum frame bytes of the next packet, or 0 until the transport has drained. */
  getSendCapacity(channel: ChannelType): number
  send(channel: ChannelType, packet: Bytes): void
}
