import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { PieceLayout } from '../src/layout.ts'

const createPieceRef = (content) => ({ hash: `hash of ${content}`, length: content.length })

test('the spans of any range, trimmed to it, equal that range of the payload; a repeated piece has one index', async () => {
  const contents = fc.array(fc.constantFrom('a', 'bc', 'def', 'ghijk'), { maxLength: 20 })
  await fc.assert(
    fc.property(contents, fc.nat(60), fc.nat(60), (contents, start, end) => {
      const layout = new PieceLayout([createPieceRef('manifest')], {
        pieces: contents.map(createPieceRef),
        files: [],
        view: null,
      })
      const getContent = (piece) => layout.pieces[piece].hash.slice('hash of '.length)
      const parts = layout
        .getSpansInRange(start, end)
        .map((span) => getContent(span.piece).slice(Math.max(0, start - span.start), end - span.start))

      expect(parts.join('')).toBe(contents.join('').slice(start, end))
      expect(parts).not.toContain('')
      expect(layout.pieces).toHaveLength(1 + new Set(contents).size)
      expect(layout.pieces.reduce((sum, _, piece) => sum + layout.getPayloadBytes(piece), 0)).toBe(
        contents.join('').length,
      )
    }),
    { seed: 1 },
  )
})
