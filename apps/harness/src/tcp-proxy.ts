import { once } from 'node:events'
import { type AddressInfo, connect, createServer, type Socket } from 'node:net'

/** Forwards TCP connections on loopback, and injects faults into them. */
export class TcpProxy {
  /** Applies to new connections. */
  targetPort: number
  /** A new connection is forwarded only once this has resolved. */
  gate: Promise<unknown> = Promise.resolve()
  readonly #sockets = new Set<Socket>()
  readonly #server = createServer({ allowHalfOpen: true }, (client) => void this.#forward(client))

  private constructor(targetPort: number) {
    this.targetPort = targetPort
  }

  static async start(targetPort: number): Promise<TcpProxy> {
    const proxy = new TcpProxy(targetPort)
    await once(proxy.#server.listen(0, '127.0.0.1'), 'listening')
    return proxy
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port
  }

  /** Stops forwarding on the open connections without closing them. */
  blackholeConnections(): void {
    for (const socket of this.#sockets) socket.unpipe()
  }

  close(): void {
    this.#server.close()
    for (const socket of this.#sockets) socket.destroy()
  }

  async #forward(client: Socket): Promise<void> {
    this.#trackSocket(client)
    await this.gate
    const upstream = this.#trackSocket(connect(this.targetPort, '127.0.0.1'))
    upstream.on('error', () => client.destroy())
    client.pipe(upstream).pipe(client)
  }

  #trackSocket(socket: Socket): Socket {
    this.#sockets.add(socket)
    return socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket))
  }
}
