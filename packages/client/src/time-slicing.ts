import { inflateAndVerifyPiece } from '#pieces'
import { type Bytes, KiB, type Piece } from '#protocol'

/** Inflating this much takes about 10 ms on a slow processor. */
const MAX_SLICE_BYTES = 256 * KiB

let currentSlice: Promise<void> = Promise.resolve()
let currentSliceBytes = 0

/** Like `inflateAndVerifyPiece`, but spreads concurrent calls over tasks, so that a batch does not block the page. */
export async function inflateStoredPiece(piece: Piece): Promise<Bytes | undefined> {
  if (piece.deflated) {
    if (currentSliceBytes >= MAX_SLICE_BYTES) {
      currentSlice = currentSlice.then(waitForNextTask)
      currentSliceBytes = 0
    }
    currentSliceBytes += piece.length
    await currentSlice
  }
  return inflateAndVerifyPiece(piece)
}

/** Uses a message, since a hidden tab's timers are throttled. */
export async function waitForNextTask(): Promise<void> {
  const { port1, port2 } = new MessageChannel()
  await new Promise((resolve) => {
    port1.onmessage = resolve
    port2.postMessage(null)
  })
  port1.close()
}
