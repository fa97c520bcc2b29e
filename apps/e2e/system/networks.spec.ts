/** Each tab runs in its own network namespace, and the kernel's firewall filters the traffic between them. */
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { connect } from 'node:net'
import { BRIDGE_ADDRESS, Host } from '#harness'
import { KiB, MiB } from '#protocol'
import { test as base, expect } from '../src/fixtures.ts'
import { getStats, publishBytes, readDigest } from '../src/steps.ts'
import { getLinkCounts, limitUploads, startReading, watchConnections } from '../src/transfer.ts'

const DIRECT = { direct: 1, relayed: 0 }
const RELAYED = { direct: 0, relayed: 1 }
const TURN_SECRET = 'shared by the tracker and coturn'

const test = base.extend({
  async network({ room, site }, use) {
    const hosts = []
    const createHost = async (options) => hosts[hosts.push(await Host.create(options)) - 1]
    const createHostPair = () => Promise.all([createHost(), createHost()])
    const openPage = async (host) =>
      room.openPage({ context: await host.launchChromium(), origin: `http://${BRIDGE_ADDRESS}:${site.port}` })
    const openExecutor = async (host, options) => {
      const page = await openPage(host)
      await room.connect(page, options)
      return page
    }
    const openDriver = (host, options) => openExecutor(host, { key: room.keys.driverKey, ...options })
    const openDriverAndReader = ([driverHost, readerHost], options) =>
      Promise.all([openDriver(driverHost, options), openExecutor(readerHost, options)])
    await use({ createHost, createHostPair, openPage, openExecutor, openDriver, openDriverAndReader })
    for (const host of hosts.reverse()) await host.kill()
  },

  /** The address of a STUN and TURN server. */
  async coturn({ network }, use, testInfo) {
    const { address, enter } = await network.createHost()
    const [nsenter, ...flags] = enter
    const server = spawn(
      nsenter,
      [
        ...[...flags, 'turnserver', '-n', '--realm=test', '--log-file=stdout', '--pidfile='],
        ...['--no-cli', '--no-tls', '--no-dtls', `--listening-ip=${address}`, `--relay-ip=${address}`],
        ...['--use-auth-secret', `--static-auth-secret=${TURN_SECRET}`, `--db=${testInfo.outputPath('db')}`],
      ],
      { stdio: 'ignore' },
    )
    await expect(async () => {
      const socket = connect(3478, address)
      await once(socket, 'connect')
      socket.destroy()
    }).toPass()
    await use(address)
    if (server.kill('SIGKILL')) await once(server, 'exit')
  },
})

/** Drops the packets that match the nftables expressions. Returns the function that removes the rules. */
async function dropPackets(host, incomingMatch, outgoingMatch = incomingMatch) {
  await host.run(
    'nft',
    `table inet firewall {
      chain in { type filter hook input priority 0; ${incomingMatch} drop; }
      chain out { type filter hook output priority 0; ${outgoingMatch} drop; }
    }`,
  )
  return () => host.run('nft', 'delete table inet firewall')
}

/** With the flag `fully-random` the NAT is symmetric, which STUN cannot traverse. */
async function createHostBehindNat(network, masqueradeFlags = '') {
  const router = await network.createHost()
  await router.run(
    'nft',
    `table ip router {
      chain translate { type nat hook postrouting priority 100; oifname eth0 masquerade ${masqueradeFlags}; }
      chain input { type filter hook input priority 0; iifname eth0 drop; }
    }`,
  )
  return network.createHost({ behind: router })
}

async function expectTransfer([driver, reader], expectedLinks, size = MiB) {
  const { id, sha256 } = await publishBytes(driver, size)
  expect(await readDigest(reader, id)).toBe(sha256)
  expect([await getLinkCounts(driver), await getLinkCounts(reader)]).toEqual([expectedLinks, expectedLinks])
  const { direct, relayed } = (await getStats(reader)).receivedBytes
  if (expectedLinks === DIRECT) expect(relayed).toBeLessThan(256 * KiB)
  else expect(direct).toBe(0)
}

/** Returns a read of 3 MiB on a direct link, 30% complete. */
async function startDirectTransfer(network, hosts) {
  const [driver, reader] = await network.openDriverAndReader(hosts, { uploadBytesPerSecond: MiB / 2 })
  const { id, sha256 } = await publishBytes(driver, 3 * MiB)
  const transfer = await startReading(reader, id)
  await transfer.waitForProgress(0.3)
  expect(await getLinkCounts(reader)).toEqual(DIRECT)
  return { reader, transfer, sha256 }
}

test('with UDP blocked, tabs relay through the tracker within its rate limit', async ({ room, network }) => {
  await room.startTracker({ limits: { relayBytesPerSecond: MiB } })
  const hosts = await network.createHostPair()
  await dropPackets(hosts[1], 'meta l4proto udp')
  const tabs = await network.openDriverAndReader(hosts)
  await expectTransfer(tabs, RELAYED, 20 * KiB)
  await expectTransfer(tabs, RELAYED, MiB)

  const startedAtMs = performance.now()
  await expectTransfer(tabs, RELAYED, 4 * MiB)
  // The tracker allows a short burst. A slow machine only lengthens the transfer.
  expect(performance.now() - startedAtMs).toBeGreaterThan(2500)
})

test('a tab without RTCPeerConnection reads through the relay', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openPage()])
  await reader.evaluate(() => {
    for (const name of ['RTCPeerConnection', 'RTCSessionDescription', 'RTCIceCandidate'])
      delete globalThis[name]
  })
  await room.connect(reader)
  await expectTransfer([driver, reader], RELAYED)
})

test('with mDNS blocked, tabs connect directly by default', async ({ network }) => {
  const hosts = await network.createHostPair()
  for (const host of hosts) await dropPackets(host, 'udp dport 5353')
  await expectTransfer(await network.openDriverAndReader(hosts), DIRECT)
})

test('behind separate NATs, tabs connect directly by default', async ({ network }) => {
  const hosts = [await createHostBehindNat(network), await createHostBehindNat(network)]
  await expectTransfer(await network.openDriverAndReader(hosts), DIRECT)
})

test('isolated clients relay, and change to the direct route in mid-transfer', async ({ network }) => {
  const hosts = await network.createHostPair()
  // mDNS names resolve, so each tab has the other's address but cannot reach it.
  const removeRules = await dropPackets(hosts[1], 'udp dport != 5353')
  const [driver, reader] = await network.openDriverAndReader(hosts, { uploadBytesPerSecond: 128 * KiB })
  const { id, sha256 } = await publishBytes(driver, 8 * MiB)
  const transfer = await startReading(reader, id)
  await transfer.waitForProgress(0.04)
  expect(await getLinkCounts(reader)).toEqual(RELAYED)

  await removeRules()
  await expect.poll(() => getLinkCounts(driver), { timeout: 45_000 }).toEqual(DIRECT)
  await limitUploads(driver, Infinity)

  expect(await transfer.getDigest()).toBe(sha256)
  const { direct, relayed } = (await getStats(reader)).receivedBytes
  expect(direct).toBeGreaterThan(relayed)
})

for (const [fault, match] of [
  ['drops all UDP', 'meta l4proto udp'],
  ['drops UDP packets over 1,232 bytes', 'meta l4proto udp meta length > 1232'],
]) {
  test(`a link whose path ${fault} from 30% of a transfer moves to the relay`, async ({ network }) => {
    const hosts = await network.createHostPair()
    const { reader, transfer, sha256 } = await startDirectTransfer(network, hosts)
    await dropPackets(hosts[1], match)

    expect(await transfer.getDigest()).toBe(sha256)
    expect(await getLinkCounts(reader)).toEqual(RELAYED)
    expect((await getStats(reader)).receivedBytes.relayed).toBeLessThan(2.5 * MiB)
  })
}

test('a reader whose address changes in mid-transfer resumes', async ({ network }) => {
  // The driver's NAT drops packets from the new address, so ICE cannot recover without the tracker.
  const hosts = [await createHostBehindNat(network), await network.createHost()]
  const { transfer, sha256 } = await startDirectTransfer(network, hosts)
  const { address } = hosts[1]
  await hosts[1].shell(`
    ip address del ${address}/24 dev eth0
    ip address add ${address.replace(/\d+$/, '250')}/24 dev eth0
    ip route replace default via ${BRIDGE_ADDRESS}`)
  expect(await transfer.getDigest()).toBe(sha256)
})

test('behind symmetric NATs, tabs connect through TURN with credentials that expire', async ({
  room,
  network,
  coturn,
}) => {
  await room.startTracker({ turn: { urls: [`turn:${coturn}`], secret: TURN_SECRET } })
  const hosts = [
    await createHostBehindNat(network, 'fully-random'),
    await createHostBehindNat(network, 'fully-random'),
  ]
  const [driver, reader] = await Promise.all([network.openDriver(hosts[0]), network.openPage(hosts[1])])
  const getConfigurations = await watchConnections(reader)
  await room.connect(reader)
  await expectTransfer([driver, reader], DIRECT)

  const [{ iceServers }] = await getConfigurations()
  expect(JSON.stringify(iceServers)).not.toContain(TURN_SECRET)
  const expiresAtMs = 1000 * Number.parseInt(iceServers.find(({ username }) => username).username, 10)
  expect(expiresAtMs).toBeLessThan(Date.now() + 3_600_000)
})

/** Reads a broadcast in a Node process on `host` until it arrives on a direct link. Returns the link counts. */
async function readInNode(host, id, options) {
  // The relay may carry a complete read if the connection is slow to open.
  const script = `
    import { connect } from 'tabcast/node'
    const [id, options] = process.argv.slice(1)
    const mesh = await connect({ ...JSON.parse(options), store: false })
    const broadcast = await mesh.get(id)
    do await broadcast.evict().then(() => broadcast.prefetch())
    while (mesh.stats().receivedBytes.direct === 0)
    console.log(JSON.stringify(mesh.stats().links))
    await mesh.close()`
  const args = ['--input-type=module', '-e', script, '--', id, JSON.stringify(options)]
  return JSON.parse(await host.run(process.execPath, ...args))
}

test('Node behind a symmetric NAT reaches a tab through TURN', async ({ room, network, coturn }) => {
  await room.startTracker({ turn: { urls: [`turn:${coturn}`], secret: TURN_SECRET } })
  const hosts = [
    await createHostBehindNat(network, 'fully-random'),
    await createHostBehindNat(network, 'fully-random'),
  ]
  // The tab has no TURN server, so only Node's can connect them.
  const driver = await network.openDriver(hosts[0], { iceServers: [{ urls: `stun:${coturn}` }] })
  const { id } = await publishBytes(driver, MiB)
  expect(await readInNode(hosts[1], id, { tracker: room.trackerUrl, key: room.keys.executorKey })).toEqual(
    DIRECT,
  )
})

test('ICE servers that never respond, or that a platform rejects, delay no link', async ({
  room,
  network,
}) => {
  const [silentHost, hosts] = await Promise.all([network.createHost(), network.createHostPair()])
  await dropPackets(silentHost, 'meta l4proto { udp, tcp }')
  const { address } = silentHost
  const iceServers = [
    { urls: [`stun:${address}:3478?transport=udp`, `stuns:${address}`] },
    { urls: [`turn:${address}?transport=tcp`, `turns:${address}`], username: 'tab', credential: 'secret' },
  ]
  // Browsers wait about 40 s for such a server, which is longer than the ICE timeout.
  const tabs = await network.openDriverAndReader(hosts, { iceServers })
  await expectTransfer(tabs, DIRECT)
  const { id } = await publishBytes(tabs[0], MiB)
  await tabs[1].close()
  const options = { tracker: room.trackerUrl, key: room.keys.executorKey, iceServers }
  expect(await readInNode(hosts[1], id, options)).toEqual(DIRECT)
})

test('a lossy link is striped over several connections, and a saturated one is not', async ({
  room,
  network,
}) => {
  const reader = await network.openExecutor(await network.createHost())
  const countConnections = async (hostOptions, size) => {
    const driver = await network.openPage(await network.createHost(hostOptions))
    const getConfigurations = await watchConnections(driver)
    await room.connect(driver, { key: room.keys.driverKey })
    const { id, sha256 } = await publishBytes(driver, size)
    expect(await readDigest(reader, id)).toBe(sha256)
    return (await getConfigurations()).length
  }
  expect(await countConnections({ impairment: { delayMs: 20, lossPercent: 0.5 } }, 6 * MiB)).toBeGreaterThan(
    1,
  )
  expect(await countConnections({ uplinkMbps: 8 }, 2 * MiB)).toBe(1)
})

test('a hidden tab keeps a data channel open only while it holds the only copy', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openPage()])
  const { id } = await publishBytes(driver, 20 * KiB)
  await reader.evaluate(() => {
    Object.defineProperty(document, 'hidden', { value: true, configurable: true })
    const { setInterval } = globalThis
    globalThis.setInterval = (task, intervalMs) => {
      if (intervalMs === 60_000) globalThis.minuteTasks = [...(globalThis.minuteTasks ?? []), task]
      return setInterval(task, intervalMs)
    }
    const { createDataChannel } = RTCPeerConnection.prototype
    globalThis.channels = []
    RTCPeerConnection.prototype.createDataChannel = function (...args) {
      return channels[channels.push(createDataChannel.apply(this, args)) - 1]
    }
  })
  await room.connect(reader)
  await readDigest(reader, id)
  const advanceOneMinute = () => reader.evaluate(() => Promise.all(minuteTasks.map((task) => task())))
  const getChannelStates = () => reader.evaluate(() => channels.map(({ readyState }) => readyState))
  await reader.evaluate(() => void channels.splice(0))

  await advanceOneMinute()
  expect(await getChannelStates()).toEqual([])
  await driver.close()
  await expect.poll(() => reader.evaluate(async () => (await mesh.tabs()).length)).toBe(1)
  await advanceOneMinute()
  await expect.poll(getChannelStates).toContain('open')
  await reader.evaluate(() => void delete document.hidden)
  await advanceOneMinute()
  await expect.poll(getChannelStates).not.toContain('open')
})
