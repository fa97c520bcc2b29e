/** A worker thread that evaluates the functions that a test sends it. */
import { parentPort } from 'node:worker_threads'

parentPort.on('message', async ({ source, argument, port }) => {
  // Imported late, so that the thread misses the page's first offer.
  const { connectToPage, TabcastError } = await import('../src/index.ts')
  const result = await new Function(`return ${source}`)()(await connectToPage(), argument).catch((error) => ({
    isTabcastError: error instanceof TabcastError,
    code: error.code,
    message: error.message,
  }))
  port.postMessage(result)
})
