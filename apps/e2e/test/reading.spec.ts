import { MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getPeerBytes, publishBytes, readDigest } from '../src/steps.ts'

test('every kind of value round-trips with an equal value and type', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const defineSamples = () => {
    const cycle = { name: 'loop' }
    cycle.self = cycle
    globalThis.samples = {
      null: null,
      undefined: undefined,
      zero: -0,
      text: 'naïve 🌍',
      emptyText: '',
      big: 2n ** 100n,
      date: new Date(1e12),
      map: new Map([[{ key: 1 }, new Set([1, 'two', null])]]),
      nested: { weights: new Float32Array([1.5, -2]), list: [undefined, Number.NaN] },
      cycle,
      bytes: randomBytes(100_000),
      noBytes: new Uint8Array(),
      zeros: new Uint8Array(3_000_000),
      floats: new Float64Array([1, 2, 3]),
      buffer: new Uint8Array([1, 2, 3]).buffer,
      blob: new Blob(['hello'], { type: 'text/plain' }),
      emptyBlob: new Blob([]),
      file: new File([randomBytes(50_000)], 'données.bin', { type: 'x/y', lastModified: 1234 }),
      emptyFile: new File([], 'empty.txt', { lastModified: 1 }),
    }
    globalThis.describeValue = async (value) => {
      const type = value?.constructor.name
      if (value instanceof Blob)
        return [type, value.name, value.type, value.lastModified, await digest(value)]
      if (value instanceof ArrayBuffer || ArrayBuffer.isView(value)) return [type, await digest(value)]
      if (value instanceof Map)
        return [type, [...value].map(([key, set]) => [key, set instanceof Set, [...set]])]
      return [type, value]
    }
  }
  await Promise.all([driver.evaluate(defineSamples), reader.evaluate(defineSamples)])

  const sent = await driver.evaluate(async () => {
    const sent = {}
    for (const [name, value] of Object.entries(samples)) {
      await mesh.broadcast(value, { name, meta: { name, at: new Date(5) } })
      sent[name] = await describeValue(value)
    }
    return sent
  })
  const received = await reader.evaluate(async () => {
    const received = {}
    for (const broadcast of await mesh.list())
      received[broadcast.meta.name] = await describeValue(await broadcast.value())
    return received
  })

  expect(received).toEqual(sent)
  expect(received.cycle[1].self).toBe(received.cycle[1])
})

test('invalid input is rejected with an error that names the cause', async ({ room }) => {
  const [driver, executor] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ stallTimeoutMs: 300 }),
  ])
  const errors = await driver.evaluate(() =>
    Promise.all([
      getRejection(mesh.broadcast({ rows: [{ onClick() {} }] })),
      getRejection(mesh.broadcast(1, { name: 'x'.repeat(1025) })),
      getRejection(mesh.broadcast(1, { meta: 'x'.repeat(10_000) })),
      getRejection(mesh.broadcast(1, { pieceSize: 3 })),
      getRejection(mesh.broadcast(1, { strategy: 'fast' })),
      getRejection(mesh.broadcast({}, { mirror: 'http://localhost/value' })),
      getRejection(
        mesh.broadcast(new Blob(Array(300).fill(new Blob([new Uint8Array(2 ** 20)]))), { pieceSize: 1024 }),
      ),
      getRejection(tabcast.deleteStore('default')),
      getRejection(tabcast.connect({ tracker: 'localhost:4700', key: tabcast.createRoom().driverKey })),
      getRejection(
        tabcast.connect({ tracker: 'http://localhost', key: tabcast.createRoom().driverKey.slice(0, -1) }),
      ),
    ]),
  )

  expect(errors).toMatchObject([
    { code: 'unserializable', message: expect.stringContaining('rows[0].onClick') },
    { code: 'limit', message: expect.stringContaining('1024') },
    { code: 'limit', message: expect.stringContaining('8 KiB') },
    { code: 'bad-argument', message: expect.stringContaining('pieceSize') },
    { code: 'bad-argument', message: expect.stringContaining('"mesh"') },
    { code: 'bad-argument', message: expect.stringContaining('mirror') },
    { code: 'limit', message: expect.stringContaining('262144') },
    { code: 'bad-argument', message: expect.stringContaining('{ name, room }') },
    { code: 'bad-argument', message: expect.stringContaining('http://') },
    { code: 'bad-key' },
  ])
  expect(await driver.evaluate(() => mesh.list())).toEqual([])
  expect(await executor.evaluate(() => getRejection(mesh.broadcast(1)))).toMatchObject({ code: 'not-driver' })
  expect(await executor.evaluate(() => getRejection(mesh.latest('none')))).toMatchObject({
    code: 'not-found',
  })
})

test('a tab that has the record of a broadcast and does not read it fetches nothing', async ({ room }) => {
  const [driver, reader, idleTab] = await Promise.all([
    room.openDriver(),
    room.openExecutor(),
    room.openExecutor({ label: 'idle' }),
  ])
  const { id, sha256 } = await publishBytes(driver, MiB)
  await idleTab.evaluate(async (id) => (await mesh.get(id)).stream(), id)

  expect(await readDigest(reader, id)).toBe(sha256)
  const observed = await idleTab.evaluate(async (id) => {
    const broadcast = await mesh.get(id)
    await broadcast.delivered()
    return {
      size: broadcast.size,
      status: await broadcast.status(),
      stats: mesh.stats(),
      tabs: await mesh.tabs(),
    }
  }, id)

  expect(observed.size).toBe(MiB)
  expect(observed.status.holders.map(({ whole }) => whole)).toEqual([true, true])
  expect(observed.stats).toMatchObject({
    receivedBytes: { direct: 0, relayed: 0 },
    memoryBytes: 0,
    links: { direct: 0, relayed: 0 },
  })
  expect(observed.tabs.map(({ label }) => label).sort()).toEqual(['', '', 'idle'])
})

test('ten readers in a tab share one fetch and one instance, and one abort does not affect the others', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 2 * MiB }),
    room.openExecutor(),
  ])
  const { id, sha256 } = await publishBytes(driver, 2 * MiB)

  const result = await reader.evaluate(async (id) => {
    const controller = new AbortController()
    const progress = []
    const read = async (options) => (await mesh.get(id)).value(options)
    const aborted = getRejection(
      read({ signal: controller.signal, onProgress: ({ bytes }) => bytes > 0 && controller.abort() }),
    )
    const values = await Promise.all([
      read({ onProgress: ({ bytes }) => progress.push(bytes) }),
      ...Array.from({ length: 8 }, () => read()),
    ])
    return {
      aborted: (await aborted).name,
      instances: new Set([...values, await read()]).size,
      copyIsPrivate: (await read({ copy: true })) !== values[0],
      sha256: await digest(values[0]),
      progress,
    }
  }, id)

  expect(result).toMatchObject({ aborted: 'AbortError', instances: 1, copyIsPrivate: true, sha256 })
  expect(result.progress).toEqual(result.progress.toSorted((a, b) => a - b))
  expect(result.progress.at(-1)).toBe(2 * MiB)
  expect(await getPeerBytes(reader)).toBeLessThan(2.2 * MiB)
})

test('a slow broadcast never blocks another', async ({ room }) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: 100_000 }),
    room.openExecutor(),
  ])
  const slow = await publishBytes(driver, 16 * MiB)
  const small = await publishBytes(driver, 20_000)
  await reader.evaluate(async (id) => {
    const broadcast = await mesh.get(id)
    await new Promise((resolve) => {
      broadcast.value({ onProgress: ({ bytes }) => bytes > 0 && resolve() })
    })
  }, slow.id)

  expect(await readDigest(reader, small.id)).toBe(small.sha256)
  expect(await getPeerBytes(reader)).toBeLessThan(4 * MiB)
})

test('a value that was collected, or whose buffer was transferred, is rebuilt from local pieces', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const { id, sha256 } = await publishBytes(driver, MiB)
  await driver.evaluate(() => mesh.broadcast({ layers: [new Float32Array([1, 2])] }, { name: 'model' }))
  await reader.evaluate(async (id) => {
    globalThis.first = new WeakRef(await (await mesh.get(id)).value())
    await mesh.latest('model')
  }, id)
  await driver.close()

  await expect
    .poll(async () => {
      await reader.requestGC()
      return reader.evaluate(() => first.deref() === undefined)
    })
    .toBe(true)
  expect(await readDigest(reader, id)).toBe(sha256)

  const rebuilt = await reader.evaluate(async (id) => {
    const [bytes, model] = [await mesh.get(id), await mesh.latest('model')]
    globalThis.values = [await bytes.value(), await model.value()]
    structuredClone(null, { transfer: [values[0].buffer, values[1].layers[0].buffer] })
    return [await digest(await bytes.value()), [...(await model.value()).layers[0]]]
  }, id)
  expect(rebuilt).toEqual([sha256, [1, 2]])
})

test('changing the source after broadcast() is called changes nothing, and neither does changing a copy', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  await driver.evaluate(async () => {
    const [table, bytes] = [{ rows: [1, 2] }, new Uint8Array(5000).fill(7)]
    const published = [mesh.broadcast(table, { name: 'table' }), mesh.broadcast(bytes, { name: 'bytes' })]
    table.rows.push(3)
    bytes.fill(0)
    const [, broadcast] = await Promise.all(published)
    ;(await broadcast.value({ copy: true })).fill(1)
    for await (const chunk of broadcast.stream()) chunk.fill(2)
  })

  const read = async () => [
    await (await mesh.latest('table')).value(),
    [...new Set(await (await mesh.latest('bytes')).value())],
  ]
  expect(await reader.evaluate(read)).toEqual([{ rows: [1, 2] }, [7]])
  expect(await driver.evaluate(read)).toEqual([{ rows: [1, 2] }, [7]])
})

test('versions of a name follow the order of the calls', async ({ room }) => {
  const driver = await room.openDriver()
  const latest = await driver.evaluate(async () => {
    await Promise.all([
      mesh.broadcast(randomBytes(8 << 20), { name: 'n' }),
      mesh.broadcast('second', { name: 'n' }),
    ])
    return (await mesh.latest('n')).value()
  })
  expect(latest).toBe('second')
})

test('a read with no holder left reports the cause, keeps its pieces, and resumes when a holder returns', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([
    room.openDriver({ uploadBytesPerSecond: MiB }),
    room.openExecutor({ stallTimeoutMs: 3000 }),
  ])
  const { id, sha256 } = await publishBytes(driver, 4 * MiB)
  await reader.evaluate(async (id) => {
    const broadcast = await mesh.get(id)
    await new Promise((resolve) => {
      const onProgress = (progress) => {
        globalThis.lastProgress = progress
        if (progress.bytes > 2 ** 20) resolve()
      }
      globalThis.reading = getRejection(broadcast.value({ onProgress }))
    })
  }, id)
  await driver.evaluate(() => mesh.close())

  expect(await reader.evaluate(() => reading)).toMatchObject({
    code: 'unavailable',
    message: expect.stringContaining('publisher'),
  })
  expect(await reader.evaluate(() => lastProgress.waiting)).toBeDefined()
  await room.connect(driver, { uploadBytesPerSecond: Number.POSITIVE_INFINITY })
  expect(await readDigest(reader, id)).toBe(sha256)
  expect(await getPeerBytes(reader)).toBeLessThan(4.5 * MiB)
})

for (const strategy of ['spark', 'central']) {
  test(`the '${strategy}' strategy delivers in real tabs`, async ({ room }) => {
    const [driver, readers] = await Promise.all([room.openDriver(), room.openExecutors(3)])
    const { id, sha256 } = await publishBytes(driver, MiB, { strategy })

    expect(await readDigest(readers[0], id)).toBe(sha256)
    await driver.evaluate(async (id) => (await mesh.get(id)).delivered(), id)
    expect(await Promise.all(readers.map((tab) => readDigest(tab, id)))).toEqual([sha256, sha256, sha256])
    const sentByFirst = await readers[0].evaluate(() => mesh.stats().sentBytes)
    expect(sentByFirst > 0).toBe(strategy === 'spark')
  })
}

test('pieceSize sets the mean length of a piece, and compress whether pieces are deflated', async ({
  room,
}) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const measureTransfer = async (options) => {
    const before = await getPeerBytes(reader)
    const id = await driver.evaluate(async (options) => {
      const text = Array.from({ length: 100_000 }, (_, row) => `${JSON.stringify(options)} ${row}\n`).join('')
      return (await mesh.broadcast(new Blob([text]), options)).id
    }, options)
    const { size, pieceCount } = await reader.evaluate(async (id) => {
      const broadcast = await mesh.get(id)
      await broadcast.prefetch()
      return { ...broadcast }
    }, id)
    return { meanPieceBytes: size / pieceCount, wireRatio: ((await getPeerBytes(reader)) - before) / size }
  }

  const [plain, deflated] = [
    await measureTransfer({ pieceSize: 8192, compress: false }),
    await measureTransfer({ pieceSize: 65_536 }),
  ]

  expect(plain.meanPieceBytes / 8192).toBeCloseTo(1, 0)
  expect(deflated.meanPieceBytes / 65_536).toBeCloseTo(1, 0)
  expect(plain.wireRatio).toBeGreaterThanOrEqual(1)
  expect(deflated.wireRatio).toBeLessThan(0.3)
})
