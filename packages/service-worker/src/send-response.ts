import type { BodyCommand, BodyMessage, ResponseHead } from './messages.ts'

/**
 * Sends the head of `response` to `port`, then one chunk per `'pull'`, until either side ends it or `signal` aborts.
 * Resolves with whether the worker received the entire body.
 */
export async function sendResponse(
  pendingResponse: Promise<Response>,
  port: MessagePort,
  signal?: AbortSignal,
): Promise<boolean> {
  const completion = Promise.withResolvers<boolean>()
  const handleAbort = () => completion.reject(signal?.reason)
  const sendMessage = (message: ResponseHead | BodyMessage, transfer: Transferable[] = []) =>
    port.postMessage(message, transfer)
  const pendingReader = pendingResponse.then(({ status, headers, body }) => {
    sendMessage({ status, headers: Object.fromEntries(headers) })
    return body?.getReader()
  })

  async function sendChunk(): Promise<void> {
    const result = await (await pendingReader)?.read()
    if (!result || result.done) {
      sendMessage({ done: true })
      return completion.resolve(true)
    }
    // Posting a view would copy its entire underlying buffer.
    const chunk = new Uint8Array(result.value)
    sendMessage({ chunk }, [chunk.buffer])
  }

  pendingReader.catch(completion.reject)
  signal?.addEventListener('abort', handleAbort)
  port.onmessage = ({ data }: MessageEvent<BodyCommand>) =>
    data === 'pull' ? sendChunk().catch(completion.reject) : completion.resolve(false)
  try {
    return await completion.promise
  } catch (error) {
    sendMessage({ error: String(error) })
    return false
  } finally {
    port.close()
    signal?.removeEventListener('abort', handleAbort)
    pendingReader.then((reader) => reader?.cancel()).catch(() => {})
  }
}
