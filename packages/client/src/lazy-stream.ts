import type { Bytes } from '#protocol'

/** Returns a stream of the chunks that `open` yields. `open` is called on the first read. */
export function createLazyStream(
  open: (controller: ReadableStreamDefaultController<Bytes>) => AsyncGenerator<Bytes>,
  cancel?: () => void,
): ReadableStream<Bytes> {
  let chunks: AsyncGenerator<Bytes> | undefined
  const pull = async (controller: ReadableStreamDefaultController<Bytes>) => {
    chunks ??= open(controller)
    const next = await chunks.next()
    if (next.done) controller.close()
    else controller.enqueue(next.value)
  }
  return new ReadableStream({ pull, cancel }, { highWaterMark: 0 })
}
