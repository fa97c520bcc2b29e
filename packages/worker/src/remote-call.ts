/** Calls from a worker to the page. Each has its own port, and yields results that the worker pulls one at a time. */
import type { Progress, TransferOptions } from '#client/public'
import { type ErrorCode, TabcastError } from '#protocol'
import { type Referenceable, unreference } from './handshake.ts'

export interface CallRequest {
  readonly method: string
  readonly args: unknown[]
  readonly reportsProgress: boolean
  readonly port: MessagePort
}

type CallCommand = 'pull' | 'cancel'

type CallReply =
  | { type: 'result'; result: IteratorResult<unknown> }
  | { type: 'progress'; progress: Progress }
  // Structured cloning would drop an error's class and `code`.
  | { type: 'error'; code: ErrorCode; message: string }

/** In the page: answers `request` with what `run` yields. `stopSignal` fails the call with its reason. */
export function serveCall(
  { port, reportsProgress }: CallRequest,
  stopSignal: AbortSignal,
  run: (options: TransferOptions & { signal: AbortSignal }) => AsyncGenerator<unknown>,
): void {
  const cancellation = new AbortController()
  const { signal } = cancellation
  const reply = (message: CallReply, transfer: Transferable[] = []): void =>
    port.postMessage(message, transfer)
  const onProgress = (progress: Progress): void => reply({ type: 'progress', progress })
  const results = run({ signal, ...(reportsProgress && { onProgress }) })
  const finish = (): void => {
    cancellation.abort()
    results.return(undefined).catch(() => {})
    port.close()
  }
  const fail = (error: unknown): void => {
    const { code, message } = toTabcastError(error)
    reply({ type: 'error', code, message })
    finish()
  }
  const sendNextResult = async (): Promise<void> => {
    const result = await results.next()
    // Only a stream yields a bare Uint8Array, and its chunks alias nothing.
    reply(
      { type: 'result', result },
      result.value instanceof Uint8Array ? [result.value.buffer as ArrayBuffer] : [],
    )
  }
  port.onmessage = ({ data }: MessageEvent<CallCommand>) =>
    data === 'pull' ? sendNextResult().catch(fail) : finish()
  if (stopSignal.aborted) fail(stopSignal.reason)
  else stopSignal.addEventListener('abort', () => fail(stopSignal.reason), { signal })
}

/** In the worker: yields the results of the page's `method`. Ending the generator cancels the call. */
export async function* iterateCall(
  pagePort: MessagePort,
  method: string,
  args: unknown[],
  { signal, onProgress }: TransferOptions,
): AsyncGenerator<unknown, void> {
  signal?.throwIfAborted()
  const { port1, port2 } = new MessageChannel()
  const port: MessagePort & Referenceable = port1
  let pendingResult = Promise.withResolvers<IteratorResult<unknown>>()
  let failure: { reason: unknown } | undefined
  const cancel = (): void => {
    port.postMessage('cancel' satisfies CallCommand)
    port.close()
    signal?.removeEventListener('abort', handleAbort)
  }
  const fail = (reason: unknown): void => {
    failure ??= { reason }
    pendingResult.reject(reason)
    cancel()
  }
  const handleAbort = (): void => fail(signal?.reason)
  signal?.addEventListener('abort', handleAbort)
  port.onmessage = ({ data }: MessageEvent<CallReply>) => {
    if (data.type === 'result') pendingResult.resolve(data.result)
    else if (data.type === 'progress') onProgress?.(data.progress)
    else fail(new TabcastError(data.code, data.message))
  }
  try {
    pagePort.postMessage(
      { method, args, reportsProgress: Boolean(onProgress), port: port2 } satisfies CallRequest,
      [port2],
    )
    while (!failure) {
      port.ref?.()
      port.postMessage('pull' satisfies CallCommand)
      const result = await pendingResult.promise
      unreference(port)
      if (result.done) return
      yield result.value
      if (!failure) pendingResult = Promise.withResolvers()
    }
    throw failure.reason
  } catch (cause) {
    if (failure || !(cause instanceof DOMException)) throw cause
    throw new TabcastError('bad-argument', `An argument cannot be sent to the page: ${cause.message}`, {
      cause,
    })
  } finally {
    cancel()
  }
}

/** The page may load `tabcast` and `tabcast/worker` from separate bundles, so this does not use `instanceof`. */
function toTabcastError(error: unknown): TabcastError {
  return (error as Error | undefined)?.name === 'TabcastError'
    ? (error as TabcastError)
    : TabcastError.from(error)
}
