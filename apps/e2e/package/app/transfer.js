/** Sends a file that is large enough to need the worker from one mesh to another, and returns the outcome and route. */
export async function transferFile({ connect, createRoom }, tracker, options = {}) {
  const { driverKey, executorKey } = createRoom()
  const driver = await connect({ tracker, key: driverKey, store: 'driver', ...options })
  const executor = await connect({ tracker, key: executorKey, store: 'executor', ...options })
  const text = Array.from({ length: 100_000 }, (_, line) => `line ${line}`).join('\n')

  await driver.broadcast(new File([text], 'lines.txt'), { name: 'lines' })
  const file = await (await executor.latest('lines')).value()

  const route = executor.stats().receivedBytes.direct > 0 ? 'direct' : 'relayed'
  await Promise.all([driver.close(), executor.close()])
  return `${(await file.text()) === text ? 'equal' : 'different'}, ${route}`
}
