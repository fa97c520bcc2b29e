import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { fileURLToPath } from 'node:url'
import { expect, test } from '@playwright/test'

const SERVE_PATH = fileURLToPath(new URL('../../examples/src/react-model/serve.ts', import.meta.url))

test('the React example loads its model through the room, and detects faces', async ({ page }) => {
  test.slow()
  const server = spawn(process.execPath, [SERVE_PATH], { stdio: ['ignore', 'pipe', 'inherit'] })
  try {
    const [output] = await once(server.stdout, 'data')
    await page.goto(String(output).match(/http\S+/)[0])
    await expect(page.getByRole('status')).toContainText('Found 3 faces.', { timeout: 120_000 })
    await expect(page.getByRole('status')).toContainText(/the CDN \(5\.\d+ M/, { timeout: 1000 })
  } finally {
    server.kill()
  }
})
