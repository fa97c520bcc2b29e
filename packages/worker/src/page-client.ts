import { parseOptions } from '#client/options'
import type { TransferOptions } from '#client/public'
import { receivePort, unreference } from './handshake.ts'
import type { PageService } from './page-service.ts'
import { iterateCall } from './remote-call.ts'

export type PageMethod = Exclude<keyof PageService, 'releaseAll'>
type MethodArguments<Method extends PageMethod> =
  Parameters<PageService[Method]> extends [unknown, ...infer Rest] ? Rest : never
type MethodResult<Method extends PageMethod> =
  ReturnType<PageService[Method]> extends AsyncGenerator<infer Result> ? Result : never

/** The worker's first message. */
export interface ConnectRequest {
  /** A Web Lock that the worker holds until it ends. */
  readonly lockName: string | undefined
}

/** A worker's typed proxy for its `PageService`. */
export class PageClient {
  readonly #port: MessagePort
  readonly #finalizers = new FinalizationRegistry<number>((handle) =>
    this.call({}, 'release', handle).catch(() => {}),
  )

  private constructor(port: MessagePort) {
    this.#port = port
  }

  static async connect(): Promise<PageClient> {
    const port = await receivePort()
    unreference(port)
    port.postMessage({ lockName: await acquireLifetimeLock() } satisfies ConnectRequest)
    return new PageClient(port)
  }

  iterate<Method extends PageMethod>(
    call: TransferOptions,
    method: Method,
    ...args: MethodArguments<Method>
  ): AsyncGenerator<MethodResult<Method>, void> {
    return iterateCall(this.#port, method, args, call) as AsyncGenerator<MethodResult<Method>, void>
  }

  /** Returns the method's first result. */
  async call<Method extends PageMethod>(
    call: TransferOptions,
    method: Method,
    ...args: MethodArguments<Method>
  ): Promise<MethodResult<Method>> {
    const results = this.iterate(call, method, ...args)
    const { value } = await results.next()
    await results.return()
    return value as MethodResult<Method>
  }

  /** Releases `handle` in the page once `owner` is garbage-collected. */
  releaseWith(owner: object, handle: number): void {
    this.#finalizers.register(owner, handle)
  }
}

/** Separates the options that stay in the worker from those that are cloned to the page. */
export function splitOptions(options: TransferOptions): [TransferOptions, object] {
  // The page validates the others.
  if (Object(options) !== options) parseOptions('value', options)
  const { signal, onProgress, ...rest } = options
  return [parseOptions('value', { signal, onProgress }), rest]
}

/** Returns `undefined` in Node, which needs no lock, and in an insecure context, which has none. */
function acquireLifetimeLock(): Promise<string | undefined> {
  return new Promise((resolve) => {
    if (!globalThis.isSecureContext) return resolve(undefined)
    const lockName = `tabcast:worker:${crypto.randomUUID()}`
    navigator.locks
      .request(lockName, () => new Promise(() => resolve(lockName)))
      .catch(() => resolve(undefined))
  })
}
