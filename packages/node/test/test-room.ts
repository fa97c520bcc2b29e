import { onTestFinished } from 'vitest'
import { startTracker } from '#tracker'
import { connect, createRoom } from '../src/index.ts'

/** Starts a tracker on loopback. `openMesh` connects a driver without a disk store. Both close with the test. */
export async function startMemoryRoom() {
  const tracker = await startTracker({ port: 0, host: '127.0.0.1', stun: false })
  onTestFinished(() => tracker.close())
  const { driverKey } = createRoom()
  async function openMesh(options = {}) {
    const mesh = await connect({ tracker: tracker.url, key: driverKey, store: false, ...options })
    onTestFinished(() => mesh.close())
    return mesh
  }
  return { tracker, openMesh }
}
