/** `SOAK_SEED` determines the payloads and the injected faults; `SOAK_ROUNDS` is the number of rounds. */
import { setTimeout as sleep } from 'node:timers/promises'
import * as fc from 'fast-check'
import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { publishBytes, readDigest } from '../src/steps.ts'

const SEED = Number(process.env.SOAK_SEED ?? 1)
const ROUND_COUNT = Number(process.env.SOAK_ROUNDS ?? 100)
const TAB_COUNT = 12
const UPLOAD_BYTES_PER_SECOND = 1 * MiB
const ROUND_TIMEOUT_MS = 60_000

const corruptOnDemand = (link) => ({
  peer: link.peer,
  sendMessage: (id, message) => link.sendMessage(id, message),
  close: () => link.close(),
  send(payload) {
    const { bytes } = payload
    return link.send(globalThis.isCorrupting ? { ...payload, bytes: bytes.with(0, bytes[0] ^ 1) } : payload)
  },
})

const roundArbitrary = fc.record({
  size: fc.integer({ min: 100 * KiB, max: 400 * KiB }),
  corruptTabIndex: fc.option(fc.integer({ min: 1, max: TAB_COUNT - 1 }), { freq: 2 }),
  faults: fc.uniqueArray(
    fc.record({
      type: fc.constantFrom('kill', 'kill', 'reload', 'reload', 'restart', 'restart empty'),
      tabIndex: fc.nat(TAB_COUNT - 1),
      delayMs: fc.nat(400),
    }),
    {
      minLength: 1,
      maxLength: 3,
      selector: ({ type, tabIndex }) => (type.startsWith('restart') ? -1 : tabIndex),
    },
  ),
})

test(`${ROUND_COUNT} rounds of kills, reloads, corruption and tracker restarts, seed ${SEED}`, async ({
  room,
}, testInfo) => {
  const dataDirectory = testInfo.outputPath('data')
  await room.startTracker({ dataDirectory })
  const options = { uploadBytesPerSecond: UPLOAD_BYTES_PER_SECOND, wrapLink: `${corruptOnDemand}` }
  // Tab 0 publishes and always reopens its store, so a complete copy exists and every read must succeed.
  const openTab = (tabIndex) =>
    tabIndex === 0 ? room.openDriver({ ...options, store: 'publisher' }) : room.openExecutor(options)
  const tabs = await Promise.all(Array.from({ length: TAB_COUNT }, (_, tabIndex) => openTab(tabIndex)))

  async function injectFault({ type, tabIndex, delayMs }) {
    await sleep(delayMs)
    if (type === 'reload') return room.reload(tabs[tabIndex])
    if (type !== 'kill') return room.startTracker(type === 'restart' ? { dataDirectory } : {})
    await tabs[tabIndex].close()
    tabs[tabIndex] = await openTab(tabIndex)
  }

  async function runRound({ size, corruptTabIndex, faults }) {
    await tabs[0].waitForFunction(() => mesh.state === 'online')
    const { id, sha256 } = await publishBytes(tabs[0], size, { name: 'soak', keepVersions: 3 })
    await tabs[corruptTabIndex]?.evaluate('globalThis.isCorrupting = true')
    const pendingFaults = new Map(
      faults.map((fault) => [
        fault.type.startsWith('restart') ? 'tracker' : fault.tabIndex,
        injectFault(fault),
      ]),
    )

    async function verifyRead(tabIndex) {
      const firstRead = readDigest(tabs[tabIndex], id)
      if (!pendingFaults.has(tabIndex) && tabIndex !== corruptTabIndex)
        return expect(await firstRead).toBe(sha256)
      // An interrupted read may reject. If it resolves, its digest must match.
      void firstRead.then(
        (digest) => expect.soft(digest).toBe(sha256),
        () => {},
      )
      await pendingFaults.get(tabIndex)
      if (tabIndex !== corruptTabIndex) expect(await readDigest(tabs[tabIndex], id)).toBe(sha256)
    }
    await Promise.all(tabs.map((_, tabIndex) => verifyRead(tabIndex)))
    await Promise.all(pendingFaults.values())

    if (corruptTabIndex === null) return
    // The other tabs have banned it. After a reload it has a new tab id and sends correct pieces.
    await room.reload(tabs[corruptTabIndex])
    expect(await readDigest(tabs[corruptTabIndex], id)).toBe(sha256)
  }

  const plans = await fc.sample(fc.noBias(roundArbitrary), { seed: SEED, numRuns: ROUND_COUNT })
  for (const [round, plan] of plans.entries()) {
    const startMs = Date.now()
    await test.step(JSON.stringify(plan), () => runRound(plan), { timeout: ROUND_TIMEOUT_MS })
    const descriptions = [
      ...plan.faults.map(({ type, tabIndex }) => (type.startsWith('restart') ? type : `${type} ${tabIndex}`)),
      ...(plan.corruptTabIndex ? [`corrupt ${plan.corruptTabIndex}`] : []),
    ]
    console.log(`round ${round + 1}: ${Date.now() - startMs} ms; ${descriptions.join(', ')}`)
  }
})
