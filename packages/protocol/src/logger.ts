export type LogFunction = (fields: object, message: string) => void

/** A pino logger and `console` both have this shape. */
export type Logger = Record<'debug' | 'info' | 'warn' | 'error', LogFunction>

export const NULL_LOGGER: Logger = { debug() {}, info() {}, warn() {}, error() {} }
