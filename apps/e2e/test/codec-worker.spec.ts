import { expect, test } from '../src/fixtures.ts'
import { getStats, readDigest } from '../src/steps.ts'

for (const [policy, workers] of [
  ['worker-src blob:', 1],
  ["worker-src 'none'", 0],
]) {
  test(`under "${policy}" a file is chunked and deflated with ${workers} workers, and close() terminates them`, async ({
    room,
  }) => {
    const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
    const { id, sha256 } = await driver.evaluate(async (content) => {
      document.head.append(
        Object.assign(document.createElement('meta'), { httpEquiv: 'Content-Security-Policy', content }),
      )
      const blob = new Blob([randomBytes(1_000_000).map((byte) => byte & 3)])
      return { id: (await mesh.broadcast(blob)).id, sha256: await digest(blob) }
    }, policy)

    expect(await readDigest(reader, id)).toBe(sha256)
    expect((await getStats(reader)).receivedBytes.direct).toBeLessThan(500_000)
    expect([driver.workers().length, reader.workers().length]).toEqual([workers, 0])
    await driver.evaluate(() => mesh.close())
    await expect.poll(() => driver.workers().length).toBe(0)
  })
}
