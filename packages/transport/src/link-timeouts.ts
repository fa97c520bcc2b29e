/** Measured on a link's own clock, which does not advance while this tab is busy or suspended. */
export const TIMEOUTS_MS = {
  /** For the handshake to complete, and for a peer connection to open. */
  open: 20_000,
  retransmitSignals: 4000,
  /** From the remote description until bulk data uses the relay. */
  ice: 3000,
  /** Before a relayed link first offers a connection again. Each later delay is twice as long. */
  retryDirect: 30_000,
  /** Of silence before a ping, on an idle link. A pong needs no timer, so a hidden tab answers at once. */
  keepalive: 4000,
  /** Of silence or without an acknowledgement before a ping, on a link that is in use; and between pings. */
  ping: 1000,
  /** For which a peer must respond on the relay, and not on the direct route, before the relay takes over. */
  failover: 2000,
  /** Of silence, if the tracker has lost the peer too. */
  peerLeft: 2000,
  /** Of silence, if ICE has lost the peer too. */
  unreachable: 8000,
  /** Of silence or without an acknowledgement, from a peer that may only be busy. */
  silent: 30_000,
  idle: 120_000,
} as const
