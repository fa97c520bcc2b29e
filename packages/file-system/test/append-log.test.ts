import { readFile, stat, truncate, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { crc32 } from 'node:zlib'
import * as fc from 'fast-check'
import { expect, test } from 'vitest'
import { AppendLog } from '../src/index.ts'
import { createTemporaryDirectory } from './temporary-directory.ts'

const computeChecksum = (json) => String(crc32(json))
const createLog = async (framing) => new AppendLog(join(await createTemporaryDirectory(), 'log'), framing)

test.each([{}, { computeChecksum }, { header: 'log 1', computeChecksum }])(
  'a truncated line affects no other record, with framing %o',
  async (framing) => {
    const log = await createLog(framing)
    const record = fc.array(fc.string({ unit: 'binary' }))
    const property = fc.property(
      fc.array(record),
      record,
      record,
      fc.nat(),
      async (before, torn, after, seed) => {
        const intactBytes = await log.replace(before)
        const fileBytes = await log.append([torn])
        expect(fileBytes).toBe((await stat(log.path)).size)
        await truncate(log.path, intactBytes + (seed % (fileBytes - intactBytes)))
        log.appendSync([after])
        expect((await log.read()).records).toEqual([...before, after])
      },
    )
    await fc.assert(property, { seed: 1, numRuns: 20 })
  },
)

test('a missing file is an empty log, and a line with a wrong checksum is counted', async () => {
  const log = await createLog({ computeChecksum })
  expect(await log.read()).toEqual({ records: [], fileBytes: 0, corruptLineCount: 0 })
  await log.append([['a'], ['b']], { durable: true })
  await writeFile(log.path, (await readFile(log.path, 'utf8')).replace('"a"', '"c"'))
  expect(await log.read()).toMatchObject({ records: [['b']], corruptLineCount: 1 })
})

test('a file with another header is rejected', async () => {
  const log = await createLog({ header: 'log 1' })
  await writeFile(log.path, 'log 2\n[]')
  await expect(log.read()).rejects.toMatchObject({
    code: 'format',
    message: expect.stringContaining('"log 2"'),
  })
})
