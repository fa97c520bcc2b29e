import type { BodyCommand, BodyMessage, FetchMessage, ResponseHead, RouteMessage } from '../src/messages.ts'

declare const self: ServiceWorkerGlobalScope

const PAGE_POLL_INTERVAL_MS = 2000

/** Sends `message` to `page`, and resolves with its response, whose body is pulled from the page chunk by chunk. */
export async function requestFromPage(
  page: Client,
  message: RouteMessage | FetchMessage,
  method: string,
): Promise<Response> {
  const { port1: port, port2 } = new MessageChannel()
  const head = Promise.withResolvers<ResponseHead>()
  const sendCommand = (command: BodyCommand) => port.postMessage(command)
  let bodyController: ReadableStreamDefaultController<Uint8Array>
  const body = new ReadableStream<Uint8Array>(
    {
      start(controller) {
        bodyController = controller
      },
      pull: () => sendCommand('pull'),
      cancel() {
        sendCommand('cancel')
        closePort()
      },
    },
    { highWaterMark: 0 },
  )

  // A port has no event for the loss of its other end.
  const pollTimer = setInterval(async () => {
    if (!(await self.clients.get(page.id))) failResponse('The page that was serving this file has closed.')
  }, PAGE_POLL_INTERVAL_MS)

  function closePort(): void {
    clearInterval(pollTimer)
    port.onmessage = null
    port.close()
  }

  function failResponse(reason: string): void {
    closePort()
    bodyController.error(new Error(reason))
    head.reject(new Error(reason))
  }

  port.onmessage = ({ data }: MessageEvent<ResponseHead | BodyMessage>) => {
    if ('status' in data) return head.resolve(data)
    if ('chunk' in data) return bodyController.enqueue(data.chunk)
    if ('error' in data) return failResponse(data.error)
    closePort()
    bodyController.close()
  }
  page.postMessage(message, [port2])

  const responseInit = await head.promise
  if (method === 'HEAD') await body.cancel()
  return new Response(method === 'HEAD' ? null : body, responseInit)
}
