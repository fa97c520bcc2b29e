import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { KiB, STORAGE_LEVELS } from '#protocol'
import { FakeStorage } from './fake-storage.ts'
import { createPieces, flushMicrotasks, openTab, RECORD } from './test-store.ts'

const PIECES = createPieces(0, 14)
/** Five broadcasts, of which consecutive ones share pieces. */
const getBroadcastPieces = (broadcast) => PIECES.slice(2 * broadcast, 2 * broadcast + 6)
const ACTIONS = [
  'put',
  'put',
  'fill',
  'fill',
  'get',
  'pin',
  'unpin',
  'clear',
  'close',
  'reopen',
  'publish',
  'corrupt',
]

const step = fc.record({
  action: fc.constantFrom(...ACTIONS),
  tab: fc.nat(1),
  broadcast: fc.nat(4),
  piece: fc.nat(5),
  /** Whether the next step starts before this one is done. */
  overlaps: fc.boolean(),
})

const configuration = fc.record({
  levels: fc.array(fc.constantFrom(...STORAGE_LEVELS), { minLength: 5, maxLength: 5 }),
  memoryBytes: fc.constantFrom(0, 3 * KiB, 8 * KiB, 64 * KiB),
  diskBytes: fc.constantFrom(4 * KiB, 9 * KiB, 64 * KiB),
  quotaBytes: fc.constantFrom(8 * KiB, 64 * KiB, 64 * KiB),
})

const expectQuotaError = (error) => expect(error.code).toBe('quota')

/** Two tabs on one backend, and the pieces that must stay readable. */
class StoreModel {
  storage = new FakeStorage()
  tabs = []
  /** The pieces of committed publishes, by id. */
  publishedPieces = new Map()
  corruptHashes = new Set()
  publishCount = 0

  constructor({ levels, quotaBytes, ...budgets }) {
    Object.assign(this, { levels, budgets })
    this.storage.quotaBytes = quotaBytes
  }

  async open(tabIndex) {
    this.tabs[tabIndex] = { ...(await openTab(this.storage, this.budgets)), broadcasts: new Map() }
  }

  async runStep({ action, tab: tabIndex, broadcast, piece: index }) {
    const tab = this.tabs[tabIndex]
    const id = `broadcast${broadcast}`
    const pieces = getBroadcastPieces(broadcast)
    const piece = pieces[index]
    if (!tab.broadcasts.has(id)) tab.broadcasts.set(id, tab.open(id, this.levels[broadcast]))
    const stored = tab.broadcasts.get(id)
    if (action === 'put') await stored.putPiece(piece).catch(expectQuotaError)
    if (action === 'fill') await stored.fill(pieces).catch(expectQuotaError)
    if (action === 'get') expect((await stored.get(piece)) ?? piece).toMatchObject(piece)
    if (action === 'pin' || action === 'unpin')
      await stored.setPin('app', action === 'pin').catch(expectQuotaError)
    if (action === 'clear') await stored.clear()
    if (action === 'close' && tab.broadcasts.delete(id)) stored.close()
    if (action === 'reopen') await tab.blockManager.close().then(() => this.open(tabIndex))
    if (action === 'publish') await this.publish(tab, pieces.slice(index))
    if (action === 'corrupt') this.corrupt(piece)
  }

  async publish(tab, pieces) {
    const id = `published${this.publishCount++}`
    const transaction = tab.blockManager.beginPublish(id, 'memory-and-disk')
    try {
      await transaction.put(pieces)
      const published = await transaction.commit(RECORD)
      published.close()
      this.publishedPieces.set(id, pieces)
    } catch (error) {
      expectQuotaError(error)
      await transaction.abort()
    }
  }

  corrupt(piece) {
    for (const pack of this.storage.packs.values()) {
      const offset = Buffer.from(pack).indexOf(piece.bytes)
      if (offset >= 0) pack[offset + 9] ^= 1
    }
    this.corruptHashes.add(piece.hash)
  }

  async checkInvariants() {
    await flushMicrotasks()
    expect(this.storage.packBytes).toBeLessThanOrEqual(this.budgets.diskBytes)
    for (const { blockManager, broadcasts } of this.tabs) {
      expect(blockManager.getUsage().memoryBytes).toBeLessThanOrEqual(this.budgets.memoryBytes)
      expect(blockManager.getUsage().diskBytes).toBe(this.storage.packBytes)
      for (const stored of broadcasts.values()) {
        for (const piece of PIECES.filter(({ hash }) => !this.corruptHashes.has(hash))) {
          if (stored.getTiers([piece]) !== 'missing') expect(await stored.get(piece)).toMatchObject(piece)
        }
      }
    }
  }

  /** Checks that all published pieces are readable, and that clearing every broadcast empties the backend. */
  async checkFinalState() {
    for (const { blockManager } of this.tabs) await blockManager.close()
    this.storage.quotaBytes = Number.POSITIVE_INFINITY
    const { blockManager, open } = await openTab(this.storage)
    for (const [id, pieces] of this.publishedPieces) {
      const intact = pieces.filter(({ hash }) => !this.corruptHashes.has(hash))
      const stored = open(id)
      expect(await Promise.all(intact.map((piece) => stored.get(piece)))).toMatchObject(intact)
      stored.close()
    }
    for (const { id, level } of await blockManager.listBroadcasts()) await open(id, level).clear()
    expect(blockManager.getUsage()).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
    expect([...this.storage.entries.keys(), ...this.storage.packs.keys()]).toEqual(['header'])
    await blockManager.close()
  }
}

test('any operations by two tabs keep the budgets and the published pieces, and leak nothing', async () => {
  await fc.assert(
    fc.property(
      configuration,
      fc.array(step, { maxLength: 40, size: 'max' }),
      async (configuration, steps) => {
        const model = new StoreModel(configuration)
        await Promise.all([model.open(0), model.open(1)])
        const running = []
        for (const step of steps) {
          if (step.action === 'reopen') await Promise.all(running.splice(0))
          running.push(model.runStep(step))
          if (step.overlaps && step.action !== 'reopen') continue
          await Promise.all(running.splice(0))
          await model.checkInvariants()
        }
        await Promise.all(running)
        await model.checkFinalState()
      },
    ),
    { seed: 3, numRuns: 150 },
  )
})
