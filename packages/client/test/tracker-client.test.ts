import { expect, onTestFinished, test, vi } from 'vitest'
import { TcpProxy } from '#harness'
import {
  createRandomBytes,
  createSigner,
  createTabId,
  deriveKeyring,
  deriveStoreId,
  NULL_LOGGER,
} from '#protocol'
import { startTestTracker } from '../../tracker/test/test-tracker.ts'
import { TrackerClient } from '../src/tracker/tracker-client.ts'

test('checkConnection() keeps a connection that responds, and replaces one that is silent', async () => {
  const { tracker, keys } = await startTestTracker()
  const proxy = await TcpProxy.start(Number(new URL(tracker.url).port))
  onTestFinished(() => proxy.close())
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => vi.useRealTimers())
  const config = { tracker: `http://127.0.0.1:${proxy.port}`, label: '', logger: NULL_LOGGER }
  const client = new TrackerClient(config, deriveKeyring(keys.executorKey), { fetch })
  onTestFinished(() => client.close())
  const waitForState = () => new Promise((resolve) => client.events.on('state', resolve))
  const signer = createSigner(createRandomBytes(32))
  client.join({ tab: createTabId(deriveStoreId(signer.publicKey)), signer })
  expect(await waitForState()).toBe('online')

  client.checkConnection()
  await client.request('ping', null)
  vi.advanceTimersByTime(5000)
  expect(client.state).toBe('online')

  proxy.blackholeConnections()
  client.checkConnection()
  const pendingRequest = client.request('listTabs', {})
  vi.advanceTimersByTime(4000)
  expect(client.state).toBe('connecting')
  await expect(pendingRequest).rejects.toMatchObject({ code: 'tracker-unreachable' })
  expect(await waitForState()).toBe('online')
  expect((await client.request('listTabs', {})).tabs).toHaveLength(1)
})
