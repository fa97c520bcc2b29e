import { render } from 'lit'
import 'tabcast/visualizer'
import { DemoApp } from './app.ts'
import { describeError } from './tasks/describe-error.ts'
import { Feedback } from './tasks/feedback.ts'
import { listenForDropsAndPastes } from './views/drop-and-paste.ts'
import { ignoreRepeatedClicks, preserveFocus } from './views/input-guards.ts'
import { renderPage, renderStartup } from './views/page.ts'

/** Progress is reported for every piece, so renders are throttled. */
const RENDER_INTERVAL_MS = 100

let app: DemoApp | undefined
let isRenderScheduled = false
let lastRenderAtMs = 0

function scheduleRender(): void {
  if (isRenderScheduled) return
  isRenderScheduled = true
  setTimeout(renderApp, lastRenderAtMs + RENDER_INTERVAL_MS - performance.now())
}

function renderApp(): void {
  isRenderScheduled = false
  lastRenderAtMs = performance.now()
  if (!app) return
  const page = renderPage(app)
  document.title = `${app.session.name} · Tabcast`
  preserveFocus(() => render(page, document.body))
}

async function startApp(): Promise<void> {
  const feedback = new Feedback(scheduleRender)
  const started = await DemoApp.start(feedback)
  if (!started) return
  app = started
  listenForDropsAndPastes(started)
  addEventListener('hashchange', () => feedback.reportFailure(started.handleAddressChange()))
  addEventListener('beforeunload', (event) => started.session.isUnsafeToClose && event.preventDefault())
  // A link that was opened during startup fired its event before the listener existed.
  feedback.reportFailure(started.handleAddressChange())
}

ignoreRepeatedClicks()
// A page that returns from the back/forward cache has released its slot.
addEventListener('pageshow', ({ persisted }) => persisted && location.reload())
// Without a service worker, as on plain HTTP, saves go through a Blob.
navigator.serviceWorker?.register('tabcast-sw.js').catch(() => {})
render(renderStartup(), document.body)
startApp().catch((error) => {
  render(renderStartup(describeError(error)), document.body)
  addEventListener('hashchange', () => location.reload())
})
