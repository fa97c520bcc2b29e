import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { expect, test } from '../src/fixtures.ts'

test('the map-side join example runs on two tabs of two workers, and equals a single-threaded run', async ({
  context,
}) => {
  const driver = spawn(process.execPath, ['apps/examples/src/map-side-join/driver.ts'], {
    stdio: ['ignore', 'pipe', 'inherit'],
  })
  const exit = once(driver, 'close')
  let output = ''
  driver.stdout.on('data', (chunk) => {
    output += chunk
  })
  try {
    await expect.poll(() => output).toMatch(/http:\S+\n/)
    const pages = [await context.newPage(), await context.newPage()]
    for (const page of pages) await page.goto(output.match(/http:\S+/)[0])
    for (const page of pages) {
      await expect(page.locator('pre')).toHaveText(/^(Worker [01]: Joined \d+ cities\s+){4}$/, {
        timeout: 60_000,
      })
    }
    expect(await exit).toEqual([0, null])
    expect(output).toMatch(/\d{6} cities in \d{4} regions: equal to the single-threaded result/)
  } finally {
    driver.kill()
  }
})
