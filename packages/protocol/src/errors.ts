export const ERROR_CODES = [
  'bad-argument',
  'bad-key',
  'bad-path',
  'closed',
  'corrupt',
  'destroyed',
  'expired',
  'format',
  'limit',
  'mirror',
  'not-driver',
  'not-found',
  'quota',
  'refused',
  'superseded',
  'tracker-unreachable',
  'unavailable',
  'unreadable',
  'unserializable',
] as const

export type ErrorCode = (typeof ERROR_CODES)[number]

/**
 * The class of every error that Tabcast throws. `code` is for programs; `message` states the cause and the remedy.
 *
 * @example
 * if (error instanceof TabcastError && error.code === 'destroyed') cache.delete(id)
 */
export class TabcastError extends Error {
  override readonly name = 'TabcastError'
  readonly code: ErrorCode

  constructor(code: ErrorCode, message: string, options?: ErrorOptions) {
    super(message, options)
    this.code = code
  }

  /** Returns `cause` if it is a `TabcastError`. Wraps any other error, such as a disk failure, as `'unavailable'`. */
  static from(cause: unknown): TabcastError {
    return cause instanceof TabcastError ? cause : new TabcastError('unavailable', String(cause), { cause })
  }
}
