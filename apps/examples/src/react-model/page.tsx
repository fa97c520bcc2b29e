/** A React page whose model comes from other visitors when they have it, and from the CDN otherwise. */
import * as faceapi from '@vladmandic/face-api'
import photoUrl from '@vladmandic/face-api/demo/sample1.jpg'
import { Suspense, use } from 'react'
import { createRoot } from 'react-dom/client'
import { connect, formatBytes } from 'tabcast'
import { interceptRequests } from 'tabcast/sw'
import workerUrl from 'tabcast/sw/worker?url'

const { VITE_TRACKER_URL: tracker, VITE_EXECUTOR_KEY: key, VITE_MODELS_URL: baseUrl } = import.meta.env

// Without a store, each tab of one browser acts as a new visitor. A real site omits `store`.
const mesh = await connect({ tracker, key, store: false })

async function detectFaces() {
  // If this fails, as it does on plain HTTP, the model still loads from the CDN.
  await navigator.serviceWorker
    ?.register(workerUrl)
    .then(() => interceptRequests({ mesh, name: 'models', baseUrl }))
    .catch(console.warn)

  // From here on, the code is what it would be without Tabcast.
  await faceapi.nets.ssdMobilenetv1.loadFromUri(baseUrl)
  return faceapi.detectAllFaces(await faceapi.fetchImage(photoUrl)).run()
}

function Result({ detection }: { detection: Promise<faceapi.FaceDetection[]> }) {
  const faces = use(detection)
  const { direct, relayed, mirror } = mesh.stats().receivedBytes
  return (
    <p role="status">
      Found {faces.length} faces. The model came from peers ({formatBytes(direct + relayed)}) and the CDN (
      {formatBytes(mirror)}).
    </p>
  )
}

createRoot(document.getElementById('root') as HTMLElement).render(
  <main>
    <img src={photoUrl} alt="A group of people" width={640} />
    <Suspense fallback={<p>Loading the model…</p>}>
      <Result detection={detectFaces()} />
    </Suspense>
    <a href="/" target="_blank" rel="noreferrer">
      Open another visitor
    </a>
  </main>,
)
