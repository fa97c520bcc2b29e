import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { NOTIFICATION_SCHEMAS, REQUEST_SCHEMAS, TabcastError } from '#protocol'
import { distortObjects, FUZZ_TEST_OPTIONS, getFuzzParameters } from '../../protocol/test/fuzzing.ts'
import { ALL_PIECES, COMPLETE_REPORT, startTestTracker } from './test-tracker.ts'

/** Starts a tracker with one well-behaved tab. `assertHealthy` fails after an unexpected error or a leak. */
async function startFuzzTarget() {
  const unexpectedErrors = []
  const recordError = ({ err }) => err && !(err instanceof TabcastError) && unexpectedErrors.push(err)
  const logger = { debug() {}, info() {}, warn: recordError, error: recordError }
  const { joinDriver, connectTab, getMetric } = await startTestTracker({
    logger,
    limits: { connectionsPerAddress: Number.POSITIVE_INFINITY },
  })
  const validTab = await joinDriver()
  const statement = await validTab.publishStatement()
  await validTab.report(statement.id, COMPLETE_REPORT)
  // A mirror lease outlives its tab, but a piece has at most one, so measure with every piece leased.
  const getStateBytes = async () => {
    await validTab.request('locatePieces', { id: statement.id, pieces: ALL_PIECES, lease: true })
    return getMetric('state_bytes')
  }
  const baselineBytes = await getStateBytes()
  return {
    validTab,
    statement,
    connectTab: () => connectTab(validTab.keyring, { store: validTab.store }),
    async assertHealthy() {
      expect(unexpectedErrors).toEqual([])
      await expect.poll(() => getMetric('connections'), { timeout: 10_000 }).toBe(1)
      await expect.poll(() => getMetric('tabs')).toBe(1)
      expect(await validTab.request('listHolders', { id: statement.id })).toMatchObject([
        { tab: validTab.id, complete: true },
      ])
      expect(await getStateBytes()).toBe(baselineBytes)
    },
  }
}

test('every malformed message gets a response and leaks no state', FUZZ_TEST_OPTIONS, async () => {
  const { validTab, statement, connectTab, assertHealthy } = await startFuzzTarget()
  const { id } = statement
  const samples = {
    join: { protocol: 2 },
    ping: { unexpected: true },
    addStatements: { statements: [statement.text] },
    getPeers: { id, count: 4, exclude: [validTab.id] },
    locatePieces: { id, pieces: [0, 15, 16], lease: true },
    listHolders: { id },
    listTabs: { after: validTab.id },
    putManifestPart: { id: 'unknown_____', part: 0, ciphertext: 'AAAA' },
    getManifestPart: { id, part: 0 },
    report: { id, gained: [1, 99], lost: 'AAAA', reading: true, complete: false, epoch: 0 },
    subscribeStatus: { id, enabled: true },
    signal: { to: validTab.id, ciphertext: 'AAAA' },
    relay: { to: validTab.id, ciphertext: new Uint8Array(4) },
    subscribeTelemetry: { enabled: true },
    telemetry: { ciphertext: 'AAAA' },
  }
  expect(Object.keys(samples).sort()).toEqual(
    Object.keys({ ...REQUEST_SCHEMAS, ...NOTIFICATION_SCHEMAS }).sort(),
  )
  const names = fc.constantFrom(...Object.keys(samples), '__proto__', 'constructor', 'toString', 'challenge')
  const message = fc.oneof(
    ...Object.entries(samples).map(([name, sample]) => fc.tuple(fc.constant(name), distortObjects(sample))),
    fc.tuple(names, fc.jsonValue()),
  )
  const property = fc.property(fc.array(message, { minLength: 30, maxLength: 60 }), async (messages) => {
    const tab = await connectTab().join()
    const responses = await Promise.all(messages.map(([name, body]) => tab.socket.emitWithAck(name, body)))
    tab.close()
    validTab.receivedEvents.length = 0
    for (const { error } of responses) expect(error?.message ?? '').not.toContain('could not handle')
  })
  await fc.assert(property, getFuzzParameters(30))
  await assertHealthy()
})

test(
  'a mutated join request is rejected unless its authenticated fields are unchanged',
  FUZZ_TEST_OPTIONS,
  async () => {
    const { connectTab, assertHealthy } = await startFuzzTarget()
    const property = fc.property(fc.gen(), async (generate) => {
      const tab = connectTab()
      const request = await tab.createJoinRequest()
      const distorted = generate(distortObjects, request)
      const response = await tab.socket.emitWithAck('join', distorted)
      tab.close()
      if (response.ok) expect(distorted).toMatchObject({ ...request, label: expect.any(String) })
    })
    await fc.assert(property, getFuzzParameters(30))
    await assertHealthy()
  },
)

test('no socket.io packet crashes the tracker, before or after the join', FUZZ_TEST_OPTIONS, async () => {
  const { connectTab, assertHealthy } = await startFuzzTarget()
  const head = fc.stringMatching(/^[0-7]([0-9]{1,2}-)?(\/[a-z]{0,2},)?[0-9]{0,3}$/)
  const name = fc.constantFrom(
    'error',
    'disconnect',
    'newListener',
    'relay',
    'report',
    'addStatements',
    'join',
    7,
    {},
    null,
  )
  const argument = fc.oneof(
    fc.jsonValue(),
    fc.record({ _placeholder: fc.constant(true), num: fc.constantFrom(0, 9, -1, 'length', 'splice') }),
  )
  const body = fc.oneof(
    fc
      .tuple(name, fc.array(argument, { maxLength: 2 }))
      .map(([first, rest]) => JSON.stringify([first, ...rest])),
    fc.json(),
    fc.constant(`["report",${'['.repeat(7000)}${']'.repeat(7000)}]`),
  )
  const packet = fc.oneof(
    fc.tuple(fc.oneof(head, fc.constantFrom('2', '21', '51-')), body).map((parts) => `4${parts.join('')}`),
    fc.stringMatching(/^[0-9b].{0,6}$/),
    fc.uint8Array(),
  )
  const property = fc.property(fc.boolean(), fc.array(packet, { minLength: 1 }), async (joins, packets) => {
    const tab = connectTab()
    await (joins ? tab.join() : tab.challenge)
    const { ws } = tab.socket.io.engine.transport
    for (const data of packets) ws.send(data)
    ws.close()
    await tab.closed
  })
  await fc.assert(property, getFuzzParameters(60))
  await assertHealthy()
})
