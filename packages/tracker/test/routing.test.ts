import { randomBytes } from 'node:crypto'
import { expect, test } from 'vitest'
import { createRoom, KiB, MiB } from '#protocol'
import { startTestTracker, stopReading } from './test-tracker.ts'

test("a signal carries the sender's real id, and stays within the room", async () => {
  const { joinExecutor, connectTab } = await startTestTracker()
  const [sender, receiver] = [await joinExecutor(), await joinExecutor()]
  const outsider = await connectTab(createRoom().driverKey).join()
  sender.notify('signal', { to: receiver.id, from: outsider.id, ciphertext: 'AAAA' })
  sender.notify('signal', { to: outsider.id, ciphertext: 'AAAA' })
  for (const tab of [sender, receiver, outsider]) await tab.sync()
  expect(receiver.getEvents('signal')).toEqual([{ from: sender.id, ciphertext: 'AAAA' }])
  expect(outsider.getEvents('signal')).toEqual([])
  expect(sender.getEvents('peerLeft')).toEqual([{ tab: outsider.id }])
})

test("only a tab's recent peers are notified when it leaves", async () => {
  const { joinExecutor } = await startTestTracker()
  const [leavingTab, signalSender, frameRecipient, unrelatedTab] = await Promise.all(
    [0, 1, 2, 3].map(() => joinExecutor()),
  )
  signalSender.notify('signal', { to: leavingTab.id, ciphertext: '' })
  leavingTab.notify('relay', { to: frameRecipient.id, ciphertext: new Uint8Array(1) })
  await Promise.all([signalSender.sync(), leavingTab.sync()])
  leavingTab.close()
  for (const tab of [signalSender, frameRecipient])
    await expect.poll(() => tab.getEvents('peerLeft')).toEqual([{ tab: leavingTab.id }])
  await unrelatedTab.sync()
  expect(unrelatedTab.getEvents('peerLeft')).toEqual([])
})

test('relay frames above the rate limit are queued, and signals bypass the queue', async () => {
  const { joinExecutor } = await startTestTracker({ limits: { relayBytesPerSecond: 512 * KiB } })
  const [sender, receiver] = [await joinExecutor(), await joinExecutor()]
  const frames = Array.from({ length: 8 }, () => randomBytes(64 * KiB))
  for (const ciphertext of frames) sender.notify('relay', { to: receiver.id, ciphertext })
  sender.notify('signal', { to: receiver.id, ciphertext: '' })
  await expect.poll(() => receiver.getEvents('relay').length, { timeout: 10_000 }).toBe(8)
  expect(receiver.getEvents('relay').every(({ ciphertext }, index) => ciphertext.equals(frames[index]))).toBe(
    true,
  )
  expect(receiver.receivedEvents.at(-1).name).toBe('relay')
})

test("drops frames once the sender's queue exceeds 1 MiB", async () => {
  const { joinExecutor, getMetric } = await startTestTracker({ limits: { relayBytesPerSecond: 1 } })
  const [sender, receiver] = [await joinExecutor(), await joinExecutor()]
  for (let count = 0; count < 64; count++)
    sender.notify('relay', { to: receiver.id, ciphertext: randomBytes(64 * KiB) })
  await sender.sync()
  expect(await getMetric('dropped_frames_total')).toBe(64 - 1 - 16)
})

test('drops frames for a recipient that does not read', async () => {
  const { joinExecutor, getMetric } = await startTestTracker()
  const [sender, receiver] = [await joinExecutor(), await joinExecutor()]
  stopReading(receiver)
  const ciphertext = randomBytes(128 * KiB)
  for (let sent = 0; sent < 48 * MiB; sent += ciphertext.length) {
    sender.notify('relay', { to: receiver.id, ciphertext })
    await sender.sync()
  }
  expect(await getMetric('relayed_bytes_total')).toBeLessThan(24 * MiB)
  expect(await getMetric('tabs')).toBe(2)
})

test('forwards telemetry in order and in batches, only while there is a subscriber', async () => {
  const { joinExecutor } = await startTestTracker()
  const [tab, subscriber] = [await joinExecutor(), await joinExecutor()]
  tab.notify('telemetry', { ciphertext: 'unseen' })
  await tab.sync()
  subscriber.notify('subscribeTelemetry', { enabled: true })
  await expect.poll(() => tab.getEvents('telemetryEnabled')).toEqual([true])
  const lateTab = await joinExecutor()
  await expect.poll(() => lateTab.getEvents('telemetryEnabled')).toEqual([true])

  const traces = Array.from({ length: 200 }, (_, index) => `trace${index}`)
  for (const ciphertext of traces) tab.notify('telemetry', { ciphertext })
  await tab.sync()
  tab.close()
  await expect
    .poll(() => subscriber.getEvents('telemetryBatch').flat())
    .toEqual([...traces, null].map((ciphertext) => ({ from: tab.id, ciphertext })))
  expect(subscriber.getEvents('telemetryBatch').length).toBeLessThan(20)
  expect(lateTab.getEvents('telemetryBatch')).toEqual([])

  subscriber.close()
  await expect.poll(() => lateTab.getEvents('telemetryEnabled')).toEqual([true, false])
})
