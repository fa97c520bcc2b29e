import { type BrowserContext, type BrowserServer, test as base, expect } from '@playwright/test'
import { TestRoom } from './room.ts'
import { type Site, serveSite } from './site.ts'

export { expect }

/** A separate browser whose processes can all be stopped, as in a system suspend. */
interface SuspendableBrowser {
  context: BrowserContext
  freeze(): void
  thaw(): void
}

export const test = base.extend<
  { room: TestRoom },
  { site: Site; openSuspendableBrowser(): Promise<SuspendableBrowser> }
>({
  site: [
    // Playwright reads a fixture's dependencies from this pattern.
    async ({ browserName: _ }, use) => {
      const site = await serveSite()
      await use(site)
      await site.close()
    },
    { scope: 'worker' },
  ],

  openSuspendableBrowser: [
    async ({ playwright, launchOptions }, use) => {
      const servers: BrowserServer[] = []
      await use(async () => {
        base.skip(process.platform === 'win32', 'Suspending a browser requires SIGSTOP.')
        const server = await playwright.chromium.launchServer(launchOptions)
        servers.push(server)
        const browser = await playwright.chromium.connect(server.wsEndpoint())
        const processGroup = -Number(server.process().pid)
        return {
          context: await browser.newContext(),
          freeze: () => process.kill(processGroup, 'SIGSTOP'),
          thaw: () => process.kill(processGroup, 'SIGCONT'),
        }
      })
      await Promise.all(servers.map((server) => server.kill()))
    },
    { scope: 'worker' },
  ],

  async room({ context, site }, use) {
    const room = new TestRoom(context, `http://localhost:${site.port}`)
    await room.startTracker()
    await use(room)
    await room.stopTracker()
    expect(room.pageErrors).toEqual([])
  },
})
