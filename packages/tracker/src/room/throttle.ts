import type { Milliseconds } from '#protocol'

/** Throttles `callback`, on the leading and the trailing edge. The interval is recomputed after each call. */
export function createThrottle(callback: () => void, getIntervalMs: () => Milliseconds): () => void {
  let state: 'idle' | 'waiting' | 'pending' = 'idle'
  const invoke = () => {
    state = 'waiting'
    callback()
    setTimeout(() => {
      if (state === 'pending') invoke()
      else state = 'idle'
    }, getIntervalMs()).unref()
  }
  return () => {
    if (state === 'idle') invoke()
    else state = 'pending'
  }
}
