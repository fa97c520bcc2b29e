import { expect, test } from '../src/fixtures.ts'

test('an embedded visualizer shows labels as text and relayed links, fetches no piece, and stops the telemetry when removed', async ({
  room,
}) => {
  const label = '<img src=x onerror="window.ran=1">'
  const [driver, reader, observer] = await Promise.all([
    room.openDriver(),
    room.openPage(),
    room.openExecutor(),
  ])
  // With no TURN server, this leaves the reader no direct route.
  await reader.addInitScript(() => {
    globalThis.RTCPeerConnection = class extends RTCPeerConnection {
      constructor(configuration) {
        super({ ...configuration, iceTransportPolicy: 'relay' })
      }
    }
  })
  const frames = []
  reader.on('websocket', (socket) => {
    for (const event of ['framesent', 'framereceived'])
      socket.on(event, ({ payload }) => frames.push(String(payload)))
  })
  const isSendingTelemetry = () => frames.some((frame) => frame.includes('"telemetry"'))
  await room.reload(reader, { label, store: 'reader' })
  await driver.evaluate(async () => void (await mesh.broadcast(randomBytes(500_000), { name: 'data' })))
  await reader.evaluate(async () => void (await mesh.latest('data')))
  expect(isSendingTelemetry()).toBe(false)
  await observer.evaluate(async () => {
    await import('/dist/browser/visualizer.js')
    const view = document.createElement('tabcast-visualizer')
    document.body.append(Object.assign(view, { mesh, broadcast: await mesh.latest('data') }))
  })
  await expect(observer.getByRole('listitem').filter({ hasText: 'publisher' })).toContainText('100%')
  await reader.evaluate(async () => (await mesh.latest('data')).prefetch())

  await expect(observer.getByRole('listitem').filter({ hasText: label })).toContainText('100%')
  await expect(observer.getByRole('img', { name: 'The mesh' })).toHaveAccessibleName(/With a relayed link: 2/)
  await expect(observer.getByText('1.00 copies')).toBeVisible()
  expect(await observer.evaluate(() => [window.ran, mesh.stats().receivedBytes.direct])).toEqual([
    undefined,
    0,
  ])

  expect(isSendingTelemetry()).toBe(true)
  await observer.locator('tabcast-visualizer').evaluate((view) => view.remove())
  await expect.poll(() => frames.findLast((frame) => frame.includes('"telemetryEnabled"'))).toContain('false')
})
