import { type LogFunction, type Logger, TokenBucket } from '#protocol'

const LINES_PER_SECOND = 1
const BURST_LINES = 60

/** A pino logger and `console` both have this shape. */
export type TrackerLogger = Logger

/** Wraps `logger`, limiting the rate of each distinct warning and error so that clients cannot fill the disk. */
export function createRateLimitedLogger(logger: TrackerLogger | undefined): TrackerLogger {
  const limitsByMessage = new Map<string, { bucket: TokenBucket; omitted: number }>()
  const limitRate =
    (level: 'warn' | 'error'): LogFunction =>
    (fields, message) => {
      const limit = limitsByMessage.getOrInsertComputed(message, () => ({
        bucket: new TokenBucket({ capacity: BURST_LINES, tokensPerSecond: LINES_PER_SECOND }),
        omitted: 0,
      }))
      if (limit.bucket.waitMs > 0) return void limit.omitted++
      limit.bucket.consume()
      logger?.[level](limit.omitted > 0 ? { ...fields, omitted: limit.omitted } : fields, message)
      limit.omitted = 0
    }
  return {
    debug: (fields, message) => logger?.debug(fields, message),
    info: (fields, message) => logger?.info(fields, message),
    warn: limitRate('warn'),
    error: limitRate('error'),
  }
}
