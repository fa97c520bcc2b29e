/** An executor: a tab that passes the driver's tasks to its workers in turn. */
import { connect } from 'tabcast'
import { exposeMesh } from 'tabcast/worker'

const WORKER_COUNT = 2

const {
  tracker = '',
  key = '',
  driverId = '',
} = Object.fromEntries(new URLSearchParams(location.hash.slice(1)))
const mesh = await connect({ tracker, key })

const workers = Array.from({ length: WORKER_COUNT }, (_, index) => {
  const worker = new Worker(new URL('./worker.ts', import.meta.url), { type: 'module' })
  exposeMesh(mesh, worker)
  worker.onmessage = ({ data }) => document.querySelector('pre')?.append(`Worker ${index}: ${data}\n`)
  return worker
})

let taskCount = 0
mesh.on('message', ({ from, value }) => {
  if (from.isDriver) workers[taskCount++ % WORKER_COUNT]?.postMessage(value)
})
await mesh.sendMessage(driverId, 'ready')
