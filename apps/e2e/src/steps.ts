/** Common operations on a test tab. */
import type { Page } from '@playwright/test'
import type { BroadcastOptions, Stats } from 'tabcast'

declare global {
  function digest(data: unknown): Promise<string>
  function randomBytes(length: number, seed?: number): Uint8Array
}

/** Publishes incompressible bytes, seeded by `size` so that different sizes share no piece. */
export function publishBytes(
  driver: Page,
  size: number,
  options: BroadcastOptions = {},
): Promise<{ id: string; sha256: string }> {
  return driver.evaluate(
    async ({ size, options }) => {
      const bytes = randomBytes(size, size)
      return { id: (await mesh.broadcast(bytes, options)).id, sha256: await digest(bytes) }
    },
    { size, options },
  )
}

/** Reads a broadcast of bytes, a Blob or a File, and returns its SHA-256. */
export function readDigest(tab: Page, id: string): Promise<string> {
  return tab.evaluate(async (id) => digest(await (await mesh.get(id)).value()), id)
}

/** Returns the piece bytes that `tab` has received from peers, on either route. */
export async function getPeerBytes(tab: Page): Promise<number> {
  const { direct, relayed } = (await getStats(tab)).receivedBytes
  return direct + relayed
}

export function getStats(tab: Page): Promise<Stats> {
  return tab.evaluate(() => mesh.stats())
}
