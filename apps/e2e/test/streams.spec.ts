import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getPeerBytes, getStats, publishBytes } from '../src/steps.ts'

/** Waits until `tab` has received nothing for 500 ms, and returns its received bytes. */
async function waitUntilIdle(tab) {
  for (let previousBytes = -1; ; await tab.waitForTimeout(500)) {
    const currentBytes = await getPeerBytes(tab)
    if (currentBytes === previousBytes) return currentBytes
    previousBytes = currentBytes
  }
}

test('a stream yields its bytes in order while the rest still arrives', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 2 * MiB }),
    room.openExecutor(),
  ])
  const { id, sha256 } = await publishBytes(driver, 3 * MiB)
  const result = await reader.evaluate(async (id) => {
    const chunks = []
    let [position, maxReadAheadBytes] = [0, 0]
    for await (const chunk of (await mesh.get(id)).stream()) {
      const { direct, relayed } = mesh.stats().receivedBytes
      maxReadAheadBytes = Math.max(maxReadAheadBytes, direct + relayed - position)
      position += chunk.length
      chunks.push(chunk)
    }
    return { maxReadAheadBytes, sha256: await digest(new Blob(chunks)) }
  }, id)
  expect(result.sha256).toBe(sha256)
  expect(result.maxReadAheadBytes).toBeLessThan(2.5 * MiB)
})

test('a range yields exactly its bytes, and fetches only the pieces that overlap it', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const size = 2 * MiB
  const { id } = await publishBytes(driver, size)
  const ranges = [[0, 1], [5, 5], [MiB - 1, MiB + 50_000], [size - 3], [size - 3, size + 99], [size + 1]]
  const matches = await reader.evaluate(
    async ({ id, size, ranges }) => {
      const [broadcast, bytes] = [await mesh.get(id), randomBytes(size, size)]
      const matchRange = async ([start, end]) =>
        (await digest(broadcast.stream({ start, end }))) === (await digest(bytes.subarray(start, end)))
      return Promise.all(ranges.map(matchRange))
    },
    { id, size, ranges },
  )
  expect(matches).toEqual(ranges.map(() => true))
  expect(await getPeerBytes(reader)).toBeLessThan(200 * KiB)

  const getRangeError = async ([id, range]) => getRejection(digest((await mesh.get(id)).stream(range)))
  for (const range of [{ start: -1 }, { start: 2, end: 1 }, { end: 0.5 }]) {
    expect(await reader.evaluate(getRangeError, [id, range])).toMatchObject({ code: 'bad-argument' })
  }
})

test('a stream under backpressure stops fetching, does not time out, and resumes', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ memoryBytes: 4 * MiB, stallTimeoutMs: 2500 }),
  ])
  const { id, sha256 } = await publishBytes(driver, 6 * MiB)
  await reader.evaluate(async (id) => {
    globalThis.chunks = (await mesh.get(id)).stream().values()
    globalThis.first = (await chunks.next()).value
  }, id)
  await reader.waitForTimeout(3000)
  expect(await getPeerBytes(reader)).toBeLessThan(2 * MiB)
  expect(
    await reader.evaluate(async () => digest(new Blob([first, ...(await Array.fromAsync(chunks))]))),
  ).toBe(sha256)
})

test('cancelling or aborting a stream stops its fetch', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 256 * KiB }),
    room.openExecutor(),
  ])
  const { id } = await publishBytes(driver, 6 * MiB)
  const failure = await reader.evaluate(async (id) => {
    const broadcast = await mesh.get(id)
    const controller = new AbortController()
    const cancelled = broadcast.stream().getReader()
    const aborted = broadcast.stream({ start: 3_000_000, signal: controller.signal }).getReader()
    await Promise.all([cancelled.read(), aborted.read()])
    await cancelled.cancel()
    controller.abort()
    return getRejection(aborted.read())
  }, id)
  expect(failure).toMatchObject({ name: 'AbortError' })
  expect(await waitUntilIdle(reader)).toBeLessThan(2 * MiB)
})

test('eight tabs that all stream from the start cost the publisher under 1.5 copies', {
  tag: '@crowd',
}, async ({ room }) => {
  const limit = { uploadBytesPerSecond: 256 * KiB }
  const [driver, readers] = await Promise.all([room.openDriver(limit), room.openExecutors(8, limit)])
  const { id, sha256 } = await publishBytes(driver, 2 * MiB)
  const digests = await Promise.all(
    readers.map((tab) => tab.evaluate(async (id) => digest((await mesh.get(id)).stream()), id)),
  )
  expect(digests).toEqual(readers.map(() => sha256))
  expect((await getStats(driver)).sentBytes).toBeLessThan(1.5 * 2 * MiB)
})
