/** Returns whether `error` is a system error with one of `codes`, such as `'ENOENT'`. */
export function hasErrno(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && 'code' in error && codes.includes(String(error.code))
}

/** Returns a `catch` handler that yields `undefined` for errors with one of `codes` and rethrows all others. */
export function ignoreErrorCodes(...codes: string[]): (error: unknown) => undefined {
  return (error) => {
    if (!hasErrno(error, ...codes)) throw error
  }
}
