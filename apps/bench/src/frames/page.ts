import type { RoomEvent } from 'tabcast'
import { TabcastVisualizer } from 'tabcast/visualizer'
import { formatTabId, PIECE_COUNT, REPORT_INTERVAL_MS, SyntheticTab, TAB_COUNT } from './synthetic-tab.ts'

declare global {
  /** Returns the duration of each frame that is drawn within `durationMs`. */
  var measureFrames: (durationMs: number) => Promise<number[]>
}

const tabs = Array.from({ length: TAB_COUNT }, (_, index) => new SyntheticTab(index))
let emitEvents: (events: RoomEvent[]) => void = () => {}

const mesh = {
  tabId: formatTabId(1),
  on(event: string, listener: typeof emitEvents) {
    if (event === 'room') emitEvents = listener
    return () => {}
  },
}
const broadcast = { id: 'frames', pieceCount: PIECE_COUNT, publisher: formatTabId(0).split('.')[0] }
const visualizer = document.body.appendChild(Object.assign(new TabcastVisualizer(), { mesh, broadcast }))

void visualizer.updateComplete.then(() => {
  emitEvents(tabs.flatMap((tab) => tab.createSnapshot(performance.now())))
  setInterval(
    () => emitEvents(tabs.flatMap((tab) => tab.createReport(performance.now()))),
    REPORT_INTERVAL_MS,
  )
})

globalThis.measureFrames = async (durationMs) => {
  const framesMs: number[] = []
  const requestFrame = requestAnimationFrame
  window.requestAnimationFrame = (draw) =>
    requestFrame((time) => {
      const startMs = performance.now()
      draw(time)
      // This runs once the browser has painted, so layout and rasterizing are counted too.
      void scheduler.postTask(() => framesMs.push(performance.now() - startMs), {
        priority: 'user-blocking',
      })
    })
  await new Promise((resolve) => setTimeout(resolve, durationMs))
  window.requestAnimationFrame = requestFrame
  return framesMs
}
