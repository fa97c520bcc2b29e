import * as fc from 'fast-check'
import * as v from 'valibot'
import { expect, test } from 'vitest'
import { inflateAndVerifyPiece } from '#pieces'
import { decodeMessagePack, encodeMessagePack } from '#protocol'
import {
  distortObjects,
  FUZZ_TEST_OPTIONS,
  getFuzzParameters,
  mutateBytes,
} from '../../protocol/test/fuzzing.ts'
import { HEADER_KEY } from '../src/entries.ts'
import { FakeStorage } from './fake-storage.ts'
import { createPieces, openTab } from './test-store.ts'

const PIECES = createPieces(0, 3, 64)

/** Generates the entry with an arbitrary value in one field. For a list of rows, the field is in the first row. */
function distortEntry(bytes) {
  const entry = decodeMessagePack(v.unknown(), bytes)
  if (!Array.isArray(entry)) return distortObjects(entry).map(encodeMessagePack)
  return distortObjects(entry[0]).map((row) => encodeMessagePack([Object.values(row), ...entry.slice(1)]))
}

test(
  'a store with a corrupt entry or pack returns correct bytes or none, and recovers',
  FUZZ_TEST_OPTIONS,
  async () => {
    const intact = new FakeStorage()
    const first = await openTab(intact)
    await first.open('a').fill(PIECES)
    await first.blockManager.close()

    const corruptions = fc.oneof(
      ...[...intact.entries].map(([key, bytes]) =>
        fc.tuple(fc.constant('entries'), fc.constant(key), fc.oneof(mutateBytes(bytes), distortEntry(bytes))),
      ),
      ...[...intact.packs].map(([key, bytes]) =>
        fc.tuple(fc.constant('packs'), fc.constant(key), mutateBytes(bytes)),
      ),
    )
    const property = fc.property(corruptions, async ([table, key, bytes]) => {
      const storage = Object.assign(new FakeStorage(), {
        entries: new Map(intact.entries),
        packs: new Map(intact.packs),
      })
      storage[table].set(key, bytes)
      const tab = await openTab(storage, { verifyPiece: inflateAndVerifyPiece }).catch((error) => {
        expect([key, error.code]).toEqual([HEADER_KEY, 'format'])
      })
      if (!tab) return
      const stored = tab.open('a')
      await stored.lookUpTiers(PIECES)
      for (const piece of PIECES) expect((await stored.get(piece)) ?? piece).toMatchObject(piece)
      await stored.fill(PIECES)
      for (const piece of PIECES) expect(await stored.get(piece)).toMatchObject(piece)
      const { diskBytes } = tab.blockManager.getUsage()
      expect(Number.isInteger(diskBytes) && diskBytes >= 0).toBe(true)
      await tab.blockManager.close()
    })
    await fc.assert(property, getFuzzParameters(300))
  },
)
