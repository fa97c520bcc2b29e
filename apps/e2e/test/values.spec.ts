import { expect, test } from '../src/fixtures.ts'

test('Blobs, ImageData and errors inside a value, and folder attributes, reach another tab', async ({
  room,
}) => {
  // The first value exceeds this budget, so its Blobs are assembled from the store instead of on the heap.
  const [driver, reader] = await Promise.all([
    room.openDriver(),
    room.openExecutor({ memoryBytes: 1_000_000 }),
  ])
  const photoDigest = await driver.evaluate(async () => {
    const photo = new File([randomBytes(1_500_000)], 'photo.raw', { type: 'image/x-raw', lastModified: 5 })
    const thumbnail = new ImageData(Uint8ClampedArray.of(1, 2, 3, 4), 1, 1, { colorSpace: 'display-p3' })
    await mesh.broadcast(
      { photo, thumbnail, error: new DOMException('late', 'TimeoutError') },
      { name: 'value' },
    )
    const script = Object.assign(new Blob(['ls']), { executable: true })
    const entries = Object.entries({ 'bin/run': script, photo })
    await mesh.broadcast(tabcast.folder(entries, { directories: ['bin', 'logs'] }), { name: 'folder' })
    return digest(photo)
  })

  const received = await reader.evaluate(async () => {
    const { photo, thumbnail, error } = await (await mesh.latest('value')).value()
    const folder = await mesh.latest('folder')
    await folder.prefetch()
    return {
      photo: [photo.name, photo.type, photo.lastModified, await digest(photo)],
      thumbnail: [thumbnail instanceof ImageData, thumbnail.colorSpace, ...thumbnail.data],
      error: [error instanceof DOMException, error.name, error.message],
      executable: (await folder.files()).map((file) => file.executable),
      emptyDirectories: await folder.listEmptyDirectories(),
      reusedBytes: mesh.stats().reusedBytes,
    }
  })

  expect(received).toEqual({
    photo: ['photo.raw', 'image/x-raw', 5, photoDigest],
    thumbnail: [true, 'display-p3', 1, 2, 3, 4],
    error: [true, 'TimeoutError', 'late'],
    executable: [true, undefined],
    emptyDirectories: ['logs'],
    reusedBytes: 1_500_000,
  })
})
