import { createHmac, randomBytes } from 'node:crypto'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createRoom, createSigner, deriveKeyring, encodeJoinMessage, toBase64 } from '#protocol'
import { COMPLETE_REPORT, createTemporaryDirectory, startTestTracker } from './test-tracker.ts'

test('a tab receives every statement, in batches, before the join response', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker()
  const publisher = await joinDriver()
  const published = []
  for (let count = 0; count < 30; count++)
    published.push(await publisher.publishStatement({ body: randomBytes(60_000) }))

  const pages = (await joinExecutor()).getEvents('statements')
  expect(pages.length).toBeGreaterThan(3)
  expect(pages.flat()).toEqual(published.map(({ text }) => text))
})

test('rejects a join without the key, even with the room id and its public keys', async () => {
  const { joinDriver, connectTab, keys } = await startTestTracker()
  await (await joinDriver()).publishStatement()
  const room = deriveKeyring(keys.executorKey)
  const publicKeys = {
    driverPublicKey: toBase64(room.driverPublicKey),
    memberPublicKey: toBase64(room.member.publicKey),
  }
  for (const overrides of [{}, publicKeys]) {
    const outsider = connectTab(createRoom().executorKey, { query: { room: room.room } })
    const message = encodeJoinMessage({
      ...(await outsider.challenge),
      hostname: outsider.hostname,
      room: room.room,
      tab: outsider.id,
    })
    const memberProof = toBase64(await outsider.keyring.member.sign('join', message))
    await expect(outsider.join({ ...overrides, memberProof })).rejects.toMatchObject({ code: 'bad-key' })
    await outsider.closed
    expect(outsider.getEvents('statements')).toEqual([])
  }
})

test('rejects a request before the join', async () => {
  const { connectTab } = await startTestTracker()
  const outsider = connectTab()
  await expect(outsider.request('listTabs', {})).rejects.toMatchObject({ code: 'refused' })
  await outsider.closed
})

test('rejects a replayed join request', async () => {
  const { connectTab } = await startTestTracker()
  const recorded = await connectTab().createJoinRequest()
  await expect(connectTab().request('join', recorded)).rejects.toMatchObject({ code: 'bad-key' })
})

test("rejects a join with another tab's id", async () => {
  const { joinDriver, connectTab } = await startTestTracker()
  const existingTab = await joinDriver()
  for (const overrides of [{}, { storePublicKey: toBase64(existingTab.store.publicKey) }]) {
    await expect(connectTab(undefined, { id: existingTab.id }).join(overrides)).rejects.toMatchObject({
      code: 'refused',
    })
  }
  await existingTab.sync()
})

test('a protocol mismatch error names both versions', async () => {
  const { connectTab } = await startTestTracker()
  await expect(connectTab().request('join', { protocol: 99 })).rejects.toThrow(
    /protocol 99 and the tracker 2/,
  )
})

test('a reconnecting tab replaces its stale session and piece locations', async () => {
  const { joinDriver, joinExecutor } = await startTestTracker({ limits: { tabsPerRoom: 2 } })
  const publisher = await joinDriver()
  const { id } = await publisher.publishStatement()
  const staleTab = await joinExecutor()
  await staleTab.report(id, COMPLETE_REPORT)

  const tab = await joinExecutor({ store: staleTab.store, id: staleTab.id })
  expect(await staleTab.closed).toBe('transport close')
  expect(await tab.request('listHolders', { id })).toEqual([])
  expect((await publisher.request('listTabs', {})).tabs).toHaveLength(2)
})

test('lists tabs in pages, and 300 tabs at one address reach no limit', async () => {
  const { joinExecutor } = await startTestTracker()
  const store = createSigner(randomBytes(32))
  const tabs = await Promise.all(Array.from({ length: 300 }, () => joinExecutor({ store })))
  const first = await tabs[0].request('listTabs', {})
  const second = await tabs[0].request('listTabs', { after: first.tabs.at(-1).tab })
  expect([first.more, second.more]).toEqual([true, false])
  expect([...first.tabs, ...second.tabs].map(({ tab }) => tab)).toEqual(tabs.map(({ id }) => id).sort())
})

test('checks the origin of WebSocket upgrades', async () => {
  const { joinExecutor } = await startTestTracker({ origins: ['https://App.example.com:443/'] })
  await joinExecutor({ extraHeaders: { origin: 'https://app.example.com' } })
  await joinExecutor()
  for (const origin of ['https://app.example.com.evil.test', 'http://app.example.com', 'null']) {
    await expect(joinExecutor({ extraHeaders: { origin } })).rejects.toMatchObject({
      description: { message: expect.stringContaining('403') },
    })
  }
})

test('creating a room requires a token and joining it does not, also after a restart', async () => {
  const options = { tokens: ['first', 'second'], dataDirectory: await createTemporaryDirectory() }
  const { connectTab, joinExecutor, tracker, keys } = await startTestTracker(options)
  await expect(joinExecutor()).rejects.toThrow(/token/)
  await expect(connectTab().join({ token: 'third' })).rejects.toThrow(/token/)
  await connectTab().join({ token: 'second' })
  await joinExecutor()
  await tracker.close()

  const restarted = await startTestTracker(options, keys)
  await restarted.joinExecutor()
  await expect(restarted.connectTab(createRoom().driverKey).join()).rejects.toThrow(/token/)
})

test('TURN credentials follow the REST scheme, and are renewed before they expire', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] })
  onTestFinished(() => vi.useRealTimers())
  const turn = { urls: ['turn:127.0.0.1:3478'], secret: 'shared with coturn' }
  const tab = await (await startTestTracker({ stun: ['stun:127.0.0.1:3478'], turn })).joinExecutor()
  const [stun, { username, credential }] = tab.joinResponse.iceServers
  expect(stun).toEqual({ urls: ['stun:127.0.0.1:3478'] })
  expect(credential).toBe(createHmac('sha1', turn.secret).update(username).digest('base64'))
  const ttlMs = Number.parseInt(username, 10) * 1000 - tab.joinResponse.now
  expect(Math.round(ttlMs / 60_000)).toBe(60)

  vi.advanceTimersByTime(ttlMs / 2)
  await tab.sync()
  expect(tab.getEvents('iceServers')).toMatchObject([[stun, { urls: turn.urls }]])
})

test('a join proof is valid only for the host that the tab connected to', async () => {
  const { connectTab } = await startTestTracker({ hostnames: ['Tracker.example.com'] })
  await connectTab().join({ hostname: 'tracker.example.com' })
  await expect(connectTab().join({ hostname: 'other.example.com' })).rejects.toThrow(
    /other.example.com.*hostnames/,
  )

  const tab = connectTab()
  const request = await tab.createJoinRequest('other.example.com')
  await expect(tab.request('join', { ...request, hostname: 'tracker.example.com' })).rejects.toMatchObject({
    code: 'bad-key',
  })
})

test('without hostnames, the signed host must match the name by which a proxy routed', async () => {
  const { connectTab } = await startTestTracker({ trustProxy: true })
  const join = (hostname, extraHeaders) => connectTab(undefined, { extraHeaders }).join({ hostname })
  await join('tracker.example.com', { host: 'tracker.example.com:8443' })
  await join('tracker.example.com', { host: 'upstream_name' })
  await join('tracker.example.com', { host: 'pod.cluster.local', 'x-forwarded-host': 'tracker.example.com' })
  await expect(join('other.example.com', { host: 'tracker.example.com' })).rejects.toMatchObject({
    code: 'refused',
  })
})
