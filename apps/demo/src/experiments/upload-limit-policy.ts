/** For this long after a piece of a user's file, samples do not lower the limit. */
const FILE_PRIORITY_MS = 3000

/** A tab has one upload limit. This policy throttles samples without ever throttling a user's file. */
export class UploadLimitPolicy {
  #lastFileUploadAtMs = -Infinity

  /** @param sampleLimit The limit of the sample about to be sent, or `undefined` for a user's file. */
  selectLimit(sampleLimit: number | undefined, nowMs: number): number {
    if (sampleLimit === undefined) this.#lastFileUploadAtMs = nowMs
    return nowMs - this.#lastFileUploadAtMs < FILE_PRIORITY_MS ? Infinity : (sampleLimit ?? Infinity)
  }
}
