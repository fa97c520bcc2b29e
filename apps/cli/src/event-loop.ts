import { setImmediate } from 'node:timers/promises'
import { stopSignal } from './exit.ts'

const TIME_SLICE_MS = 20

let sliceEndMs = 0

/** For loops of synchronous file system calls: lets sockets, timers and signals run every `TIME_SLICE_MS`. */
export async function yieldToEventLoop(): Promise<void> {
  if (performance.now() < sliceEndMs) return
  await setImmediate()
  stopSignal.throwIfAborted()
  sliceEndMs = performance.now() + TIME_SLICE_MS
}
