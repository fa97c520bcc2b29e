import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { onTestFinished } from 'vitest'
import { TestTab } from '#harness'
import { createRoom } from '#protocol'
import { startTracker } from '#tracker'

export const ALL_PIECES = [...Array(16).keys()]
export const COMPLETE_REPORT = { gained: ALL_PIECES, complete: true }

/** Starts a tracker on loopback, with functions that connect tabs to one room. All close when the test ends. */
export async function startTestTracker(options = {}, keys = createRoom()) {
  const tracker = await startTracker({ port: 0, metrics: true, ...options })
  onTestFinished(() => tracker.close())
  const connectTab = (key = keys.executorKey, tabOptions = {}) => {
    const tab = new TestTab(tracker.url, key, tabOptions)
    onTestFinished(() => tab.close())
    return tab
  }
  return {
    tracker,
    keys,
    connectTab,
    joinDriver: (tabOptions) => connectTab(keys.driverKey, tabOptions).join(),
    joinExecutor: (tabOptions) => connectTab(keys.executorKey, tabOptions).join(),
    async getMetric(name) {
      const lines = (await (await fetch(`${tracker.url}/metrics`)).text()).split('\n')
      return Number(lines.find((line) => line.startsWith(`tabcast_${name} `))?.split(' ')[1] ?? 0)
    },
  }
}

export async function createTemporaryDirectory() {
  const directory = await mkdtemp(join(tmpdir(), 'tabcast-tracker-'))
  onTestFinished(() => rm(directory, { recursive: true }))
  return directory
}

/** Simulates a frozen tab: the connection stays open, and the tab reads nothing from it. */
export function stopReading(tab) {
  tab.socket.io.engine.transport.ws.pause()
}
