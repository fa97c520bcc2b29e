import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { KiB, MiB } from '#protocol'
import { expect, test } from '../src/fixtures.ts'
import { getStats } from '../src/steps.ts'

test('nested paths, empty files and any Unicode name survive exactly', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const paths = [
    'a/b/c/deep.txt',
    'a/empty',
    'é',
    'e\u0301',
    'É',
    '😀/名 #?%.txt',
    `\ufeff${'x'.repeat(99)}`,
    '__proto__',
  ]
  const files = paths.sort().map((path, index) => {
    return {
      path,
      size: path === 'a/empty' ? 0 : 7 ** (index % 7),
      type: `type/${index}`,
      lastModified: index * 1000,
    }
  })
  const digests = await driver.evaluate(async (files) => {
    const entries = files.map(({ path, size, ...rest }) => [
      path,
      new File([randomBytes(size, size)], 'ignored', rest),
    ])
    await mesh.broadcast(tabcast.folder(entries.toReversed()), { name: 'folder' })
    await mesh.broadcast(tabcast.folder([]), { name: 'empty' })
    return Promise.all(entries.map(async ([path, file]) => [path, file.type, await digest(file)]))
  }, files)

  const actual = await reader.evaluate(async () => {
    const folder = await mesh.latest('folder')
    const listing = await folder.files()
    const streamed = listing.map(async ({ path, type }) => [
      path,
      type,
      await digest(folder.stream({ path })),
    ])
    const fromValue = [...(await folder.value())].map(async ([path, blob]) => [
      path,
      blob.type,
      await digest(blob),
    ])
    const empty = await (await mesh.latest('empty')).value()
    return {
      listing,
      streamed: await Promise.all(streamed),
      fromValue: await Promise.all(fromValue),
      empty: empty.size,
    }
  })
  expect(actual).toEqual({ listing: files, streamed: digests, fromValue: digests, empty: 0 })
})

test('a path that escapes, is absolute or collides is refused by publisher and reader', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  for (const paths of [['../x'], ['a/..\\x'], ['/x'], ['C:\\x'], ['x', 'x'], ['x', 'x/y']]) {
    const failure = await driver.evaluate(
      (paths) =>
        getRejection(
          Promise.try(
            tabcast.folder,
            paths.map((path) => [path, new Blob([])]),
          ),
        ),
      paths,
    )
    expect(failure).toMatchObject({ code: 'bad-path' })
  }

  // A publisher with its own path check disabled.
  await driver.evaluate(async () => {
    const { test } = RegExp.prototype
    RegExp.prototype.test = function (text) {
      return text !== '../x' && test.call(this, text)
    }
    await mesh.broadcast(tabcast.folder([['../x', new Blob(['x'])]]), { name: 'folder' })
  })
  const failures = await reader.evaluate(async () => {
    const folder = await mesh.latest('folder')
    return Promise.all(
      [folder.files(), folder.value(), digest(folder.stream({ path: '../x' }))].map(getRejection),
    )
  })
  expect(failures.map(({ code }) => code)).toEqual(['bad-path', 'bad-path', 'bad-path'])
})

test('a listing and one file are read without fetching the rest', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const expected = await driver.evaluate(async (size) => {
    const entries = [1, 2, 3, 4, 5].map((seed) => [`part ${seed}`, new Blob([randomBytes(size, seed)])])
    await mesh.broadcast(tabcast.folder(entries), { name: 'folder' })
    return digest(entries[2][1])
  }, MiB)
  const getReceivedBytes = async () => {
    const { direct, relayed } = (await getStats(reader)).receivedBytes
    return direct + relayed
  }

  expect(await reader.evaluate(async () => (await (await mesh.latest('folder')).files()).length)).toBe(5)
  expect(await getReceivedBytes()).toBeLessThan(16 * KiB)
  const read = async (path) => digest((await mesh.latest('folder')).stream({ path }))
  expect(await reader.evaluate(read, 'part 3')).toBe(expected)
  expect(await getReceivedBytes()).toBeLessThan(1.1 * MiB)
  const missing = await reader.evaluate(async () =>
    getRejection(digest((await mesh.latest('folder')).stream({ path: 'x' }))),
  )
  expect(missing).toMatchObject({ code: 'not-found' })
})

test('3,000 small files share about as many pieces as one file of their size', async ({ room }) => {
  const [driver, reader] = await Promise.all([room.openDriver(), room.openExecutor()])
  const pieceCounts = await driver.evaluate(async () => {
    const bytes = randomBytes(3000 * 500)
    const entries = Array.from({ length: 3000 }, (_, index) => [
      `${index % 100}/${index}.bin`,
      new Blob([bytes.subarray(index * 500, (index + 1) * 500)]),
    ])
    const folder = await mesh.broadcast(tabcast.folder(entries), { name: 'folder' })
    return [folder.pieceCount, (await mesh.broadcast(bytes)).pieceCount]
  })
  expect(pieceCounts[0]).toBeLessThan(1.25 * pieceCounts[1])

  const { count, wrong } = await reader.evaluate(async () => {
    const files = await (await mesh.latest('folder')).value()
    const bytes = randomBytes(3000 * 500)
    const wrong = []
    for (let index = 0; index < 3000; index += 59) {
      const expected = bytes.subarray(index * 500, (index + 1) * 500)
      if (String(await files.get(`${index % 100}/${index}.bin`).bytes()) !== String(expected))
        wrong.push(index)
    }
    return { count: files.size, wrong }
  })
  expect({ count, wrong }).toEqual({ count: 3000, wrong: [] })
})

test('a file modified after it was selected fails the publish with its path, and nothing stays stored', async ({
  room,
}, info) => {
  const driver = await room.openDriver()
  const directory = info.outputPath('picked')
  await mkdir(directory, { recursive: true })
  await Promise.all(['a', 'b', 'c'].map((name) => writeFile(join(directory, name), Buffer.alloc(MiB, name))))
  await driver.evaluate(() => {
    document.body.innerHTML = '<input type="file" webkitdirectory>'
  })
  await driver.setInputFiles('input', directory)
  await driver.evaluate(() => {
    globalThis.picked = [...document.querySelector('input').files].map((file) => [
      file.webkitRelativePath,
      file,
      file.size,
    ])
  })
  await writeFile(join(directory, 'c'), 'changed')

  const failure = await driver.evaluate(() => getRejection(mesh.broadcast(tabcast.folder(picked))))
  expect(failure).toMatchObject({ code: 'unreadable', message: expect.stringContaining('"picked/c"') })
  expect(await getStats(driver)).toMatchObject({ memoryBytes: 0, diskBytes: 0 })
})
