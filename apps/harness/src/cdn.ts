import { once } from 'node:events'
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http'
import type { AddressInfo } from 'node:net'
import { pipeline } from 'node:stream/promises'
import { setTimeout } from 'node:timers/promises'
import { createFileResponse, decodeUrlPath, getContentType } from '#http'
import { KiB, type Milliseconds } from '#protocol'

const CHUNK_BYTES = 32 * KiB
/** How far a late timer lets a client's schedule catch up. */
const MAX_BURST_MS = 20

/** A static server with ranges and CORS, which counts what it sends and can limit its rate to each client address. */
export class TestCdn {
  /** By path under `baseUrl`. */
  readonly files = new Map<string, Uint8Array>()
  sentBytes = 0
  mbps = Infinity
  readonly #server = createServer((request, response) =>
    this.#respond(request, response).catch(() => response.destroy()),
  )
  readonly #nextSendTimes = new Map<string, Milliseconds>()

  static async start(host = '127.0.0.1'): Promise<TestCdn> {
    const cdn = new TestCdn()
    await once(cdn.#server.listen(0, host), 'listening')
    return cdn
  }

  get baseUrl(): string {
    const { address, port } = this.#server.address() as AddressInfo
    return `http://${address}:${port}/files/`
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#server.closeAllConnections()
    await once(this.#server.close(), 'close')
  }

  async #respond(
    { url = '', method = 'GET', headers, socket }: IncomingMessage,
    response: ServerResponse,
  ): Promise<void> {
    const path = decodeUrlPath(url.replace(/^\/files\/|\?.*/g, '')) ?? ''
    const bytes = this.files.get(path)
    response.setHeader('Access-Control-Allow-Origin', '*').setHeader('Access-Control-Expose-Headers', '*')
    if (!bytes) return void response.writeHead(404).end()
    const fileResponse = await createFileResponse(
      { method, range: headers.range ?? null },
      {
        size: bytes.length,
        headers: { 'Content-Type': getContentType({ path, type: '' }), Server: 'test-cdn' },
        openRange: ({ start, end }) =>
          this.#streamAtRate(bytes.subarray(start, end), socket.remoteAddress ?? ''),
      },
    )
    response.writeHead(fileResponse.status, Object.fromEntries(fileResponse.headers))
    await pipeline(fileResponse.body ?? [], response)
  }

  #streamAtRate(bytes: Uint8Array, client: string): ReadableStream<Uint8Array> {
    let offset = 0
    const pull = async (controller: ReadableStreamDefaultController<Uint8Array>) => {
      const chunk = bytes.subarray(offset, offset + CHUNK_BYTES)
      if (chunk.length === 0) return controller.close()
      const nowMs = performance.now()
      const sendAtMs =
        Math.max(this.#nextSendTimes.get(client) ?? nowMs, nowMs - MAX_BURST_MS) +
        chunk.length / (this.mbps * 125)
      this.#nextSendTimes.set(client, sendAtMs)
      if (sendAtMs > nowMs) await setTimeout(sendAtMs - nowMs)
      controller.enqueue(chunk)
      offset += chunk.length
      this.sentBytes += chunk.length
    }
    return new ReadableStream({ pull }, { highWaterMark: 0 })
  }
}
