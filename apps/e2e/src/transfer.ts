/** Helpers for tests that interrupt a read in progress and inspect its links. */
import type { Page } from '@playwright/test'
import type { Stats } from 'tabcast'

export interface Transfer {
  /** Resolves once `fraction` of the bytes has been received. */
  waitForProgress(fraction: number): Promise<void>
  /** The SHA-256 of what was read. */
  getDigest(): Promise<string>
}

export async function startReading(tab: Page, id: string): Promise<Transfer> {
  const read = await tab.evaluateHandle(async (id) => {
    const broadcast = await mesh.get(id)
    const progress = { fraction: 0 }
    const value = broadcast.value({ onProgress: ({ bytes }) => (progress.fraction = bytes / broadcast.size) })
    value.catch(() => {})
    return { progress, value }
  }, id)
  return {
    async waitForProgress(fraction) {
      await tab.waitForFunction(
        ({ read, fraction }) => read.progress.fraction >= fraction,
        { read, fraction },
        { polling: 20 },
      )
    },
    getDigest: () => read.evaluate(async ({ value }) => digest(await value)),
  }
}

export function getLinkCounts(tab: Page): Promise<Stats['links']> {
  return tab.evaluate(() => mesh.stats().links)
}

export function limitUploads(tab: Page, bytesPerSecond: number): Promise<void> {
  return tab.evaluate((rate) => {
    mesh.uploadBytesPerSecond = rate
  }, bytesPerSecond)
}

/** Records the configuration of each `RTCPeerConnection` that `tab` creates. Call it before the tab connects. */
export async function watchConnections(tab: Page): Promise<() => Promise<RTCConfiguration[]>> {
  const configurations = await tab.evaluateHandle(() => {
    const configurations: RTCConfiguration[] = []
    globalThis.RTCPeerConnection = class extends RTCPeerConnection {
      constructor(configuration: RTCConfiguration = {}) {
        super(configuration)
        configurations.push(configuration)
      }
    }
    return configurations
  })
  return () => configurations.jsonValue()
}
