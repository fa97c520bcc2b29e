import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { Bitfield } from '#protocol'

test('a bitfield behaves as a set of the indexes within its capacity, on the wire too', async () => {
  const operations = fc.array(fc.tuple(fc.constantFrom('add', 'delete'), fc.integer({ min: -2, max: 40 })), {
    size: 'medium',
  })
  await fc.assert(
    fc.property(fc.nat(35), operations, (capacity, operations) => {
      const [bitfield, model] = [new Bitfield(capacity), new Set()]
      for (const [operation, piece] of operations) {
        const before = model.size
        if (piece >= 0 && piece < capacity) model[operation](piece)
        expect(bitfield[operation](piece)).toBe(model.size !== before)
      }
      const sorted = [...model].sort((a, b) => a - b)
      expect([[...bitfield], bitfield.size]).toEqual([sorted, model.size])
      expect([...Bitfield.fromBytes(capacity, bitfield.bytes)]).toEqual(sorted)
      expect(Bitfield.fromBytes(capacity, new Uint8Array(9).fill(255)).size).toBe(capacity)
    }),
    { seed: 1 },
  )
})
