import { tmpdir } from 'node:os'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { resolveOutputTarget } from '../src/get/output-target.ts'

const splitText = (text, cuts) => {
  const offsets = [0, ...cuts.map((cut) => cut % (text.length + 1)).sort((a, b) => a - b), text.length]
  return offsets.slice(1).map((end, index) => text.slice(offsets[index], end))
}

/** Each piece's text stands in for its hash. */
function createMockFolder([payload, fileCuts, pieceCuts]) {
  const contents = splitText(payload, fileCuts)
  const pieces = splitText(payload, pieceCuts).filter(Boolean)
  const broadcast = {
    kind: 'folder',
    files: async () => contents.map(({ length }, index) => ({ path: String(index), size: length })),
    pieces: async () => pieces.map((hash) => ({ hash, length: hash.length })),
    listEmptyDirectories: async () => [],
  }
  return { broadcast, contents }
}

test('files with the same contentId have the same content, across versions', async () => {
  const cuts = fc.array(fc.nat(20), { maxLength: 5 })
  const version = fc.tuple(fc.stringMatching(/^[ab]{0,10}$/), cuts, cuts)
  const contentById = new Map()
  const property = fc.property(version, async (parts) => {
    const { broadcast, contents } = createMockFolder(parts)
    const { files } = await resolveOutputTarget(broadcast, tmpdir(), true)
    for (const [index, { contentId }] of files.entries()) {
      expect(contentById.getOrInsert(contentId, contents[index])).toBe(contents[index])
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 2000 })
})
